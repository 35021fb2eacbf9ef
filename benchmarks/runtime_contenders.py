"""One timed run of one client, in a process of its own. benchmarks/runtime.py starts these.

Every client publishes persistent, mandatory, confirmed messages, and consumes with acks and one prefetch.
A publisher's clock starts once it is connected, and a consumer's at its first message.
"""

import asyncio
import json
import os
import resource
import sys
import time
import warnings

import pika

import rabbit_setup

QUEUE = "bench"
PREFETCH = 200
IN_FLIGHT = 1_000
# In Dramatiq's format, so that every consumer reads the same bytes.
BODY = json.dumps(
    {
        "queue_name": QUEUE,
        "actor_name": "handle",
        "args": ["x" * 60],
        "kwargs": {},
        "options": {},
        "message_id": "0" * 32,
        "message_timestamp": 0,
    }
).encode()


class Clock:
    def __init__(self, count):
        self.count = count
        self.seen = 0

    def start(self):
        self.began = time.perf_counter(), time.process_time()

    def stop(self, **more):
        seconds, cpu = time.perf_counter() - self.began[0], time.process_time() - self.began[1]
        print(json.dumps({"rate": self.count / seconds, "cpu": cpu / self.count, **more}), flush=True)
        os._exit(0)  # how a client shuts down is not measured

    def tick(self, *_):
        self.seen += 1
        if self.seen == 1:
            self.start()
        elif self.seen == self.count:
            self.stop()


def persistent():
    """What our publisher also sets."""
    return pika.BasicProperties(delivery_mode=2, message_id=os.urandom(16).hex(), timestamp=int(time.time()))


def publish_pika(url, clock):
    channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
    channel.confirm_delivery()
    clock.start()
    for _ in range(clock.count):
        channel.basic_publish("", QUEUE, BODY, persistent(), mandatory=True)
    clock.stop()


def publish_ours(url, clock):
    publisher = rabbit_setup.Publisher(url, timeout=60)
    publisher.publish("", QUEUE, BODY)
    clock.start()
    for _ in range(clock.count):
        publisher.publish("", QUEUE, BODY)
    clock.stop()


def pipeline_pika(url, clock):
    sent = 0

    def send_up_to(channel, last):
        nonlocal sent
        while sent < min(last, clock.count):
            channel.basic_publish("", QUEUE, BODY, persistent(), mandatory=True)
            sent += 1

    def on_channel(channel):
        def on_confirm(frame):
            if frame.method.delivery_tag == clock.count:
                clock.stop()
            send_up_to(channel, frame.method.delivery_tag + IN_FLIGHT)

        channel.confirm_delivery(on_confirm)
        clock.start()
        send_up_to(channel, IN_FLIGHT)

    pika.SelectConnection(
        pika.URLParameters(url), lambda c: c.channel(on_open_callback=on_channel)
    ).ioloop.start()


def pipeline_ours(url, clock):
    publisher = rabbit_setup.Publisher(url, timeout=60)
    publisher.publish("", QUEUE, BODY)
    clock.start()
    publisher.publish_many("", QUEUE, [BODY] * clock.count)
    clock.stop()


async def _in_flight(publish, clock):
    await publish()
    clock.start()
    for _ in range(clock.count // IN_FLIGHT):
        await asyncio.gather(*(publish() for _ in range(IN_FLIGHT)))
    clock.stop()


async def pipeline_ours_async(url, clock):
    publisher = rabbit_setup.AsyncPublisher(url, timeout=60)
    await _in_flight(lambda: publisher.publish("", QUEUE, BODY), clock)


async def pipeline_aio_pika(url, clock):
    import aio_pika

    exchange = (await (await aio_pika.connect(url)).channel()).default_exchange
    await _in_flight(lambda: exchange.publish(aio_pika.Message(BODY, delivery_mode=2), QUEUE), clock)


def consume_pika(url, clock):
    def on_message(channel, method, *_):
        clock.tick()
        channel.basic_ack(method.delivery_tag)

    channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
    channel.basic_qos(prefetch_count=PREFETCH)
    channel.basic_consume(QUEUE, on_message)
    channel.start_consuming()


def consume_ours(url, clock):
    rabbit_setup.Worker(url, QUEUE, clock.tick, prefetch=PREFETCH).run()


async def consume_ours_async(url, clock):
    async def handle(_):
        clock.tick()

    await rabbit_setup.AsyncWorker(url, QUEUE, handle, prefetch=PREFETCH).run()


async def consume_aio_pika(url, clock):
    import aio_pika

    async def handle(message):
        clock.tick()
        await message.ack()

    channel = await (await aio_pika.connect(url)).channel()
    await channel.set_qos(PREFETCH)
    await (await channel.get_queue(QUEUE)).consume(handle)
    await asyncio.Future()


def consume_dramatiq(url, clock):
    os.environ["dramatiq_queue_prefetch"] = str(PREFETCH)  # noqa: SIM112 - Dramatiq's spelling
    import dramatiq
    from dramatiq.brokers.rabbitmq import RabbitmqBroker

    class DeclaresNothing(RabbitmqBroker):
        """Its own declarations would clash with the queue that every client shares."""

        def _ensure_queue(self, _):
            pass

    broker = DeclaresNothing(url=url)
    dramatiq.actor(clock.tick, actor_name="handle", queue_name=QUEUE, broker=broker)
    dramatiq.Worker(broker, worker_threads=1).start()
    time.sleep(600)


async def consume_faststream(url, clock):
    from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

    broker = RabbitBroker(url, logger=None, default_channel=Channel(prefetch_count=PREFETCH))

    @broker.subscriber(RabbitQueue(QUEUE, declare=False))
    async def handle():
        clock.tick()

    await broker.start()
    await asyncio.Future()


def memory_ours(url, clock):
    """Publish and consume in one process, noting its peak size at each tenth of the messages."""
    publisher = rabbit_setup.Publisher(url, timeout=60)
    sizes = []

    def handle(_):
        clock.seen += 1
        if clock.seen % IN_FLIGHT == 0:
            publisher.publish_many("", QUEUE, [BODY] * IN_FLIGHT)
        if clock.seen % (clock.count // 10) == 0:
            sizes.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        if clock.seen == clock.count:
            clock.stop(growth=sizes[-1] / sizes[0])

    publisher.publish_many("", QUEUE, [BODY] * 2 * IN_FLIGHT)
    clock.start()
    rabbit_setup.Worker(url, QUEUE, handle, prefetch=PREFETCH).run()


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)
    name, url, count = sys.argv[1:]
    if coroutine := globals()[name](url, Clock(int(count))):
        asyncio.run(coroutine)
