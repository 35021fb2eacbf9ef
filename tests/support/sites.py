"""A vhost with its topology file in the current folder, and the commands that operate it."""

import json
import textwrap
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import pika

import rabbit_setup
from rabbit_setup._cli import run
from tests.support.brokers import eventually


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def failed(queue, exception, ago=60, headers=None, **properties):
    """The properties of a message that a worker parked."""
    ours = {
        "rabbit-setup-queue": queue,
        "rabbit-setup-failures": 3,
        "rabbit-setup-exception": exception,
        "rabbit-setup-failed-at": datetime.now(UTC) - timedelta(seconds=ago),
        "rabbit-setup-exchange": "uploads",
    }
    return pika.BasicProperties(delivery_mode=2, headers=ours | (headers or {}), **properties)


class Site:
    def __init__(self, broker, vhost, capsys):
        self.broker = broker
        self.vhost = vhost
        self._capsys = capsys

    def write(self, text, root=""):
        body = textwrap.indent(textwrap.dedent(text), "    ")
        Path("rabbit-setup.yml").write_text(f"{root}\nvhosts:\n  {self.vhost}:\n{body}\n")

    def apply(self):
        with rabbit_setup.Broker(self.broker.url) as broker:
            broker.apply(broker.plan(rabbit_setup.load()))

    def run(self, line, *words, then=()):
        """`line` is split at spaces. `then` goes after `--`."""
        address = ["--url", self.broker.url] if self.broker else []
        self._capsys.readouterr()
        code = run([*line.split(), *map(str, words), *address, *(["--", *then] if then else [])])
        return Result(code, *self._capsys.readouterr())

    def send(self, exchange, messages):
        """Publish (routing key, body, properties), and return once the queues have them."""
        with pika.BlockingConnection(pika.URLParameters(self.broker.amqp_url(self.vhost))) as connection:
            channel = connection.channel()
            channel.tx_select()
            for key, body, properties in messages:
                channel.basic_publish(exchange, key, body, properties)
            channel.tx_commit()

    def reject(self, queue, count):
        with self.broker.channel(self.vhost) as channel:
            for _ in range(count):
                method = eventually(lambda: channel.basic_get(queue)[0])
                channel.basic_reject(method.delivery_tag, requeue=False)

    def counts(self, queue):
        """Ready messages and consumers."""
        with self.broker.channel(self.vhost) as channel:
            reply = channel.queue_declare(queue, passive=True).method
            return reply.message_count, reply.consumer_count

    def await_ready(self, queue, count):
        eventually(lambda: self.counts(queue) == (count, 0))

    def take(self, queue):
        eventually(lambda: self.counts(queue)[1] == 0)
        return self.broker.take_all(self.vhost, queue)

    def bodies(self, queue):
        return [body for _, _, body in self.take(queue)]
