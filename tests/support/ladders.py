"""Bare pika clients for tests of ladders and replacements."""

import threading
import time
from contextlib import contextmanager, suppress

import pika

from tests.support.brokers import eventually


def rejections(properties, queue):
    deaths = (properties.headers or {}).get("x-death", ())
    return sum(death["count"] for death in deaths if (death["queue"], death["reason"]) == (queue, "rejected"))


def reject(project, queue, times):
    """Reject that many deliveries. Returns (time, method, properties, body) for each."""
    seen = []
    with project.broker.channel(project.vhost) as channel:
        for _ in range(times):
            method, properties, body = eventually(
                lambda: (got := channel.basic_get(queue))[0] and got, interval=0.02
            )
            seen.append((time.monotonic(), method, properties, body))
            channel.basic_reject(method.delivery_tag, requeue=False)
    return seen


def await_count(project, queue, count):
    eventually(lambda: project.ready(queue) == count)


class PublishingThread(threading.Thread):
    """Its block begins once a message is confirmed, and it runs until the block ends."""

    def __init__(self):
        super().__init__(daemon=True)
        self.confirmed = []
        self.stopping = threading.Event()

    def __enter__(self):
        self.start()
        eventually(lambda: self.confirmed)
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.join()


class LivePublisher(PublishingThread):
    """Publishes numbered messages until the block ends, through broker restarts."""

    def __init__(self, project, exchange, routing_key, pause=0.02):
        super().__init__()
        self.open_channel = lambda: project.broker.channel(project.vhost)
        self.route = exchange, routing_key
        self.pause = pause
        self.returned = 0

    def run(self):
        number = 0
        while not self.stopping.wait(0.1):
            try:
                with self.open_channel() as channel:
                    while not self.stopping.wait(self.pause):
                        body = f"live-{(number := number + 1)}".encode()
                        channel.basic_publish(
                            *self.route, body, pika.BasicProperties(delivery_mode=2), mandatory=True
                        )
                        self.confirmed.append(body)
            except pika.exceptions.UnroutableError:
                self.returned += 1
            except (pika.exceptions.AMQPError, OSError):
                pass


class LiveConsumer(threading.Thread):
    """Consumes until the block ends, and connects again whenever it is cancelled or thrown out."""

    def __init__(
        self, project, queue, pause=0.0, setup=lambda channel: None, is_deaf=False, only_once=False, **options
    ):
        """`setup` runs on each new channel. One that `is_deaf` takes no notice of a cancel."""
        super().__init__(daemon=True)
        self.only_once = only_once
        self.open_channel = lambda: project.broker.channel(project.vhost)
        self.queue, self.pause, self.setup, self.is_deaf, self.options = queue, pause, setup, is_deaf, options
        self.bodies = []
        self.subscriptions = 0
        self.stopping = threading.Event()

    def __enter__(self):
        self.start()
        eventually(lambda: self.subscriptions)
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.join()

    @contextmanager
    def trying(self):
        """As a `with` block, for a queue that may not be there yet."""
        self.start()
        try:
            yield self
        finally:
            self.__exit__()

    def handle(self, channel, method, _, body):
        self.stopping.wait(self.pause)
        self.bodies.append(body)
        channel.basic_ack(method.delivery_tag)

    def run(self):
        while not self.stopping.wait(0.2) and not (self.only_once and self.subscriptions):
            with suppress(pika.exceptions.AMQPError, OSError), self.open_channel() as channel:
                channel.basic_qos(prefetch_count=3)
                self.setup(channel)
                channel.basic_consume(self.queue, self.handle, **self.options)
                self.subscriptions += 1
                while (channel.consumer_tags or self.is_deaf) and not self.stopping.is_set():
                    channel.connection.process_data_events(0.1)


class TransactionalPublisher(LivePublisher):
    """Commits each message `pause` seconds after it has published it."""

    def __init__(self, project, exchange, routing_key, pause=0.02):
        super().__init__(project, exchange, routing_key, pause)
        self.parameters = pika.URLParameters(project.broker.amqp_url(project.vhost))
        self.parameters.client_properties = {"connection_name": "ledger"}

    def run(self):
        number = 0
        while not self.stopping.wait(0.1):
            with (
                suppress(pika.exceptions.AMQPError, OSError),
                pika.BlockingConnection(self.parameters) as link,
            ):
                channel = link.channel()
                channel.tx_select()
                while not self.stopping.is_set():
                    body = f"live-{(number := number + 1)}".encode()
                    channel.basic_publish(*self.route, body, pika.BasicProperties(delivery_mode=2))
                    self.stopping.wait(self.pause)
                    channel.tx_commit()
                    self.confirmed.append(body)


class DispatchingConsumer(LiveConsumer):
    """Knows the exchange `x` and the default one. It dies on a message that comes through any other."""

    def handle(self, channel, method, properties, body):
        if method.exchange not in ("x", ""):
            raise OSError(f"no handler for {method.exchange}")
        super().handle(channel, method, properties, body)


class PollingConsumer(LiveConsumer):
    def run(self):
        while not self.stopping.wait(0.2):
            with suppress(pika.exceptions.AMQPError, OSError), self.open_channel() as channel:
                while not self.stopping.is_set():
                    method, properties, body = channel.basic_get(self.queue)
                    self.subscriptions = 1
                    self.handle(channel, method, properties, body) if method else self.stopping.wait(0.1)


def preload(project, exchange, routing_key, count):
    """Numbered persistent messages, in one transaction because that is quick."""
    bodies = [f"old-{number}".encode() for number in range(count)]
    with pika.BlockingConnection(pika.URLParameters(project.broker.amqp_url(project.vhost))) as connection:
        channel = connection.channel()
        channel.tx_select()
        for body in bodies:
            channel.basic_publish(exchange, routing_key, body, pika.BasicProperties(delivery_mode=2))
        channel.tx_commit()
    return bodies
