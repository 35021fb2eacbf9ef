"""A queue's counts, for those who act on a zero."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._amqp.requests import QueueCounts
from rabbit_setup._model.text import quoted

PARALLEL_COUNTS = 8
# The broker waits this long for a quorum queue, and then answers "no messages, no consumers" in its place.
_BROKERS_PATIENCE_SECONDS = 0.25


def sure_counts(connection: Connection, queue: str) -> QueueCounts:
    """As `queue_counts`, but a zero is believed only if it came too soon to be a timeout."""
    with Channel(connection) as channel:
        return sure_counts_on(channel, queue)


def prompt_counts(connection: Connection, queues: Sequence[str]) -> Iterator[tuple[str, QueueCounts]]:
    """Many at once, for a fraction of the cost. Ask `sure_counts` about those that are left out.

    They are the zeros that came late, and all that were still to be asked at a refusal.
    """
    with ExitStack() as stack, suppress(DeniedError):
        channels = [Channel(connection) for _ in queues[:PARALLEL_COUNTS]]
        for channel in channels:
            stack.enter_context(channel)
        for first in range(0, len(queues), PARALLEL_COUNTS):
            start = time.monotonic()
            replies = {
                queue: channel.request("queue_declare", queue=queue, passive=True)
                for channel, queue in zip(channels, queues[first : first + PARALLEL_COUNTS], strict=False)
            }
            for queue, promised in replies.items():
                reply = connection.wait(promised)
                counts = QueueCounts(reply.message_count, reply.consumer_count)
                if any(counts) or time.monotonic() - start < _BROKERS_PATIENCE_SECONDS:
                    yield queue, counts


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
