"""A queue's counts, for those who act on a zero."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident

from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._amqp.requests import QueueCounts
from rabbit_setup._model.text import quoted

# The broker waits this long for a quorum queue, and then answers "no messages, no consumers" in its place.
_BROKERS_PATIENCE_SECONDS = 0.25


def sure_counts(connection: Connection, queue: str) -> QueueCounts:
    """As `queue_counts`, but a zero is believed only if it came too soon to be a timeout."""
    with Channel(connection) as channel:
        return sure_counts_on(channel, queue)


@contextmanager
def counting(connection: Connection) -> Iterator[Callable[[str], QueueCounts]]:
    """`sure_counts` for many queues. Each thread keeps its channel, which costs more than several counts."""
    channels: dict[int, Channel] = {}

    def count(queue: str) -> QueueCounts:
        channel = channels.get(get_ident())
        if channel is None or channel.closed.done():  # the broker closes it with each refusal
            channel = channels[get_ident()] = Channel(connection)
            connection.wait(channel.opened)
        return sure_counts_on(channel, queue)

    try:
        yield count
    finally:
        for channel in channels.values():
            channel.close()


def sure_counts_on(channel: Channel, queue: str) -> QueueCounts:
    round_trip = channel.connection.timeout
    deadline = time.monotonic() + round_trip
    while time.monotonic() < deadline:
        start = time.monotonic()
        reply = channel.call("queue_declare", queue=queue, passive=True)
        answered = time.monotonic()
        counts = QueueCounts(reply.message_count, reply.consumer_count)
        if any(counts) or answered - start < _BROKERS_PATIENCE_SECONDS:
            return counts
        channel.call("basic_qos", prefetch_count=0)
        round_trip = min(round_trip, time.monotonic() - answered)
        if answered - start < 1.5 * round_trip:  # the network alone explains it
            return counts
    raise DeniedError(f"{quoted(queue)} is too busy to say how many messages it holds. Try again.")
