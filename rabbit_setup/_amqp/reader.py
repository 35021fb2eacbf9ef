"""Read a known number of messages from the head of a queue, in constant memory."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Self

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._amqp.subscription import MAX_PREFETCH, Subscription
from rabbit_setup._model.text import quoted

WINDOW = 1_000
_INBOX_BYTES = 4 * 2**20
_OVERHEAD_BYTES = 1_000  # a rough size of a message without its body
_QUIET_SECONDS = 1.0
_GLANCE_SECONDS = 0.02
_ACK_GRACE_SECONDS = 0.25


class QueueReader:
    """One consumer, which keeps the order, on a connection of its own. For one thread.

    With a `window`, every message must be acked for more to come, and the broker is never allowed to send
    more than `count`: a message that was sent and returned would be charged against its delivery limit.
    With `window=None`, messages may stay unacked until the end, so at most MAX_PREFETCH can be read.
    """

    def __init__(
        self,
        like: Connection,
        queue: str,
        count: int,
        *,
        window: int | None = WINDOW,
        goes_first: bool = False,
    ) -> None:
        self._unread = count if window else min(count, MAX_PREFETCH)
        prefetch = min(window or MAX_PREFETCH, count)
        self._acks_allowed = count - prefetch if window else count
        self._held_acks: list[int] = []
        self._has_acked = False
        self._waited = 0.0
        self._inbox: deque[Delivery] = deque()
        self._inbox_bytes = 0
        self._is_closing = False
        self._changed = threading.Condition()
        self._connection = Connection(like.endpoint, name=f"{like.name} reader", timeout=like.timeout)
        self._subscription = Subscription(self._connection, queue, prefetch, self._receive)
        try:
            if count:
                self._subscription.start(goes_first=goes_first)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close()
        if error_type is None:
            self._subscription.ended.result()  # raises if acks may have been lost

    def __iter__(self) -> Iterator[Delivery]:
        while not self.is_finished:
            yield from self.take(WINDOW)

    @property
    def is_finished(self) -> bool:
        return not self._unread

    def take(self, most: int, *, wait: bool = True) -> list[Delivery]:
        """The next messages. None, after waiting, means that the queue ran out early."""
        if wait:
            self._wait_for_messages()
        with self._changed:
            taken = [self._inbox.popleft() for _ in range(min(most, len(self._inbox), self._unread))]
            self._inbox_bytes -= sum(len(delivery.body) + _OVERHEAD_BYTES for delivery in taken)
            self._changed.notify()
        self._unread -= len(taken)
        return taken

    def ack(self, tags: Iterable[int]) -> None:
        """Remove messages from the queue. The last acks wait for `close`, as each would bring one more."""
        for tag in tags:
            if self._acks_allowed:
                self._acks_allowed -= 1
                self._has_acked = True
                self._subscription.ack(tag)
            else:
                self._held_acks.append(tag)

    def close(self) -> None:
        """What was not acked returns to the queue."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        with self._connection:
            if self._held_acks:
                self._connection.wait(self._subscription.cancel())
                for tag in self._held_acks:
                    self._subscription.ack(tag)
            elif self._has_acked and not self._subscription.ended.done():
                # A busy quorum queue's channel saves up acks. Closing forgets them, and a cancel sends them.
                # The pause lets the messages that they invite arrive first, which keeps the order.
                time.sleep(_ACK_GRACE_SECONDS)
                self._connection.wait(self._subscription.cancel())
            self._subscription.close()

    def _receive(self, delivery: Delivery) -> None:
        with self._changed:
            # Holding up the I/O thread leaves the rest in the broker.
            while self._inbox_bytes > _INBOX_BYTES and not self._is_closing:
                self._changed.wait()
            if not self._is_closing:
                self._inbox.append(delivery)
                self._inbox_bytes += len(delivery.body) + _OVERHEAD_BYTES
                self._changed.notify()

    def _wait_for_messages(self) -> None:
        deadline = time.monotonic() + self._connection.timeout
        while self._unread and not self._has_messages_soon():
            if self._subscription.ended.done():
                self._subscription.ended.result()
            ready = self._subscription.count_ready()
            while not (ready.done() or self._has_messages_within(0.01) or time.monotonic() > deadline):
                pass  # a full inbox would hold up the answer, so messages end this wait too
            if self._inbox:
                return
            if not self._connection.wait(ready) and not self._inbox:
                self._unread = 0  # they expired, or another consumer took them
            elif time.monotonic() > deadline:
                queue = quoted(self._subscription.queue)
                raise DeniedError(f"{queue} holds messages but delivers none. Is another consumer active?")

    def _has_messages_soon(self) -> bool:
        """All waits share one allowance, so that messages which only trickle in cannot keep us here."""
        started = time.monotonic()
        has_messages = self._has_messages_within(max(_GLANCE_SECONDS, _QUIET_SECONDS - self._waited))
        self._waited += time.monotonic() - started
        return has_messages

    def _has_messages_within(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._inbox), seconds)
