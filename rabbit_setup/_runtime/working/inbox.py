"""The messages that a worker has received and not yet begun, in strict order of their queues."""

import threading
from collections import deque
from functools import partial

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import AccessRefusedError
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._amqp.requests import queue_counts
from rabbit_setup._amqp.subscription import Subscription
from rabbit_setup._runtime.options import log


class Inbox:
    """One thread at a time takes from it."""

    def __init__(self, connection: Connection, queues: list[str], prefetch: int) -> None:
        self._connection = connection
        self._arrived = threading.Event()
        self._buffers: list[deque[Delivery]] = [deque() for _ in queues]
        self._can_count = _can_count(connection, queues[:-1])
        self.end: BaseException | None = None
        """Why a subscription has ended."""
        self._subscriptions = [
            Subscription(connection, queue, prefetch, partial(self._receive, buffer))
            for queue, buffer in zip(queues, self._buffers, strict=True)
        ]
        for subscription in self._subscriptions:
            subscription.ended.add_done_callback(lambda ended: self._end_with(ended.exception()))
            subscription.start()

    def take_first(self) -> tuple[Subscription, Delivery] | None:
        """A message of the first queue, if one is here. It never waits."""
        return (self._subscriptions[0], self._buffers[0].popleft()) if self._buffers[0] else None

    def take(self, seconds: float) -> tuple[Subscription, Delivery] | None:
        """A message of the earliest queue that has any. Else wait for news, at most that long."""
        self._arrived.clear()
        for rank, buffer in enumerate(self._buffers):
            if buffer:
                if not self._is_work_before(rank):
                    return self._subscriptions[rank], buffer.popleft()
                break
        if not self.end:
            self._arrived.wait(seconds)
        return None

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()

    def _is_work_before(self, rank: int) -> bool:
        """An empty buffer proves nothing: the next message may still be in the broker, or on its way."""
        counts = [earlier.count_ready() for earlier in self._subscriptions[:rank] if self._can_count]
        return any(map(self._connection.wait, counts)) or any(self._buffers[:rank])

    def _receive(self, buffer: deque[Delivery], delivery: Delivery) -> None:
        buffer.append(delivery)
        if not self._arrived.is_set():
            self._arrived.set()

    def _end_with(self, error: BaseException | None) -> None:
        self.end = self.end or error
        self._arrived.set()


def _can_count(connection: Connection, queues: list[str]) -> bool:
    try:
        for queue in queues:
            queue_counts(connection, queue)
    except AccessRefusedError as error:
        log.warning("Priority between the queues is approximate, since they cannot be counted. %s", error)
        return False
    return True
