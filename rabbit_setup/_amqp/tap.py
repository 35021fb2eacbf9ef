"""Take a few messages ahead of a queue's own consumers, on a connection that others use too."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._amqp.subscription import Subscription
from rabbit_setup._model.errors import BrokerError

_LATE_SECONDS = 1
_FEW_CONSUMERS = 16
"""A quorum queue's channel sends the acks of about 32 consumers at once, and saves up the rest."""


class Tap:
    """The mover can read from it. What is not acknowledged returns to the queue when it closes."""

    def __init__(self, connection: Connection, queue: str) -> None:
        self.held: deque[Delivery] = deque()
        """Received, and not yet read."""
        self.lends = False
        """Whether `ack` only notes a message, for `settle`."""
        self.lent: list[int] = []
        self._read: dict[int, Delivery] = {}
        self._unread = 0
        self._connection = connection
        self._subscription = Subscription(connection, queue, 0, self.held.append)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def has_ended(self) -> bool:
        return self._subscription.ended.done()

    def start(self, prefetch: int) -> None:
        """Other consumers now get a message only while we hold this many."""
        self._subscription.start(goes_first=True, prefetch=prefetch)

    def stop(self) -> None:
        self._connection.wait(self._subscription.cancel())

    def catch_up(self) -> int:
        """The queue's ready messages. What it has sent us until now is in `held`."""
        return self._connection.wait(self._subscription.count_ready())

    def fetch(self, count: int) -> None:
        """Hold this many, unless the queue runs out, and then take no more."""
        if (lacking := count - len(self.held)) > 0:
            self.start(lacking)
            deadline = time.monotonic() + _LATE_SECONDS
            while len(self.held) < count and self.catch_up() and time.monotonic() < deadline:
                pass
            self.stop()

    def begin_reading(self, most: int) -> None:
        self._unread = min(most, len(self.held))

    def end_reading(self) -> None:
        """What was read and not acknowledged is the first to be read again."""
        self.held.extendleft(reversed(self._read.values()))
        self._read.clear()

    @property
    def is_finished(self) -> bool:
        return not self._unread

    def take(self, most: int, *, wait: bool = True) -> list[Delivery]:
        taken = [self.held.popleft() for _ in range(min(most, self._unread))]
        self._unread -= len(taken)
        self._read |= {delivery.tag: delivery for delivery in taken}
        return taken

    def ack(self, tags: Iterable[int]) -> None:
        for tag in tags:
            del self._read[tag]
            self.lent.append(tag) if self.lends else self._subscription.ack(tag)

    def settle(self) -> None:
        for tag in self.lent:
            self._subscription.ack(tag)
        self.lent.clear()
        # Closing forgets what is saved up. Each `fetch` counts as a consumer until its acks have arrived.
        deadline = time.monotonic() + _LATE_SECONDS
        with suppress(BrokerError):
            while time.monotonic() < deadline:
                if sure_counts(self._connection, self._subscription.queue).consumers <= _FEW_CONSUMERS:
                    break

    def close(self) -> None:
        with suppress(BrokerError):
            self._subscription.close()
