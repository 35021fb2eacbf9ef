"""A consumer on a channel of its own, so that its acks can never reach another channel or connection."""

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import NoSuchObjectError
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._model.text import quoted

_log = logging.getLogger(__name__)

MAX_PREFETCH = 65_535
_FIRST = {"x-priority": 2**31 - 1}


class Subscription:
    """`receive` runs on the I/O thread. Any thread may call the methods."""

    def __init__(
        self, connection: Connection, queue: str, prefetch: int, receive: Callable[[Delivery], None]
    ) -> None:
        self.queue = queue
        self._connection = connection
        self._prefetch = prefetch
        self._receive = receive
        self._unsettled: dict[int, float] = {}  # when each tag came, oldest first
        self._acks: deque[int] = deque()
        self._is_flush_due = False
        self._cancellation: NoSuchObjectError | None = None
        self.timed_out_after: float | None = None
        """If a consumer timeout may have ended it: how long we had held the oldest message by then."""
        self._channel = Channel(connection, self._on_delivery)
        self.ended: Future[None] = Future()
        """Done once no ack can reach the broker any more. Its exception says why, unless we closed."""
        self._channel.closed.add_done_callback(self._on_close)

    def start(self, *, goes_first: bool = False, prefetch: int | None = None) -> None:
        """With `goes_first`, other consumers get a message only while this one's prefetch is full."""
        self._prefetch = prefetch or self._prefetch
        self._connection.wait(self._channel.opened)
        self._connection.call_soon(lambda: self._channel.raw.add_on_cancel_callback(self._on_cancel))
        self._channel.call("basic_qos", prefetch_count=self._prefetch)
        # Messages come through the transport, never through pika's callback.
        reply = self._channel.call(
            "basic_consume",
            queue=self.queue,
            on_message_callback=lambda *_: None,
            arguments=_FIRST if goes_first else None,
        )
        self._consumer_tag: str = reply.consumer_tag

    def change_prefetch(self, prefetch: int) -> None:
        """Returns at once. A consumer keeps the prefetch that it began with, so this replaces it."""
        old, self._consumer_tag, self._prefetch = self._consumer_tag, f"{self._consumer_tag}+", prefetch
        self._channel.request("basic_cancel", consumer_tag=old)
        self.round_trip()
        self._channel.request(
            "basic_consume",
            queue=self.queue,
            consumer_tag=self._consumer_tag,
            on_message_callback=lambda *_: None,
        )

    def round_trip(self) -> Future[Any]:
        """A request that only repeats the prefetch."""
        return self._channel.request("basic_qos", prefetch_count=self._prefetch)

    def ack(self, tag: int) -> None:
        """Acks that gather while the I/O thread is busy leave as one frame."""
        self._acks.append(tag)
        if not self._is_flush_due:
            self._is_flush_due = True
            self._connection.call_soon(self._flush_acks)

    def reject(self, tag: int) -> None:
        """Dead-letter the message. The broker drops it if the queue has no dead-letter exchange."""

        def send() -> None:
            if self._channel.raw.is_open:
                _log.debug("AMQP basic.reject")
                del self._unsettled[tag]
                self._channel.raw.basic_reject(tag, requeue=False)

        self._connection.call_soon(send)

    def count_ready(self) -> Future[int]:
        """The queue's ready messages. What it had already sent us has been received by then."""
        count: Future[int] = self._connection.promise()
        declared = self._channel.request("queue_declare", queue=self.queue, passive=True)

        def finish(_: Future[Any]) -> None:
            if isinstance(error := declared.exception(), Exception):
                self._connection.keep(count, error)
                return
            # We are a consumer, so "none" is the broker's answer for a quorum queue that was too slow.
            reply = declared.result()
            self._connection.keep(count, reply.message_count if reply.consumer_count else 1)

        # The reply can overtake a delivery that waits in the broker's channel. A second one cannot.
        declared.add_done_callback(lambda _: self.round_trip().add_done_callback(finish))
        return count

    def cancel(self) -> Future[Any]:
        """Ask for no more messages. Those received can still be settled."""
        return self._channel.request("basic_cancel", consumer_tag=self._consumer_tag)

    def close(self) -> None:
        """Send the last acks. Whatever is unsettled returns to the queue."""
        self._connection.call_soon(self._flush_acks)
        self._channel.close()
        wait([self.ended], self._connection.timeout)

    def _on_delivery(self, delivery: Delivery) -> None:
        self._unsettled[delivery.tag] = time.monotonic()
        self._receive(delivery)

    def _flush_acks(self) -> None:
        self._is_flush_due = False
        tags = {self._acks.popleft() for _ in range(len(self._acks))}
        if not self._channel.raw.is_open:
            return
        if tags:
            _log.debug("AMQP basic.ack of %d", len(tags))
        run = []
        for tag in self._unsettled:
            if tag not in tags:
                break
            run.append(tag)
        if run:
            self._channel.raw.basic_ack(run[-1], multiple=len(run) > 1)
        for tag in sorted(tags.difference(run)):
            self._channel.raw.basic_ack(tag)
        for tag in tags:
            del self._unsettled[tag]

    def _on_cancel(self, _: object) -> None:
        self._note_timeout()  # RabbitMQ 4.3 cancels, where earlier versions close the channel
        self._cancellation = NoSuchObjectError(
            f"The broker cancelled the consumer of {quoted(self.queue)}. "
            "The queue may have been deleted, or a message held past the consumer timeout."
        )
        self._connection.call_soon(self._flush_acks)
        self._channel.close_soon()

    def _note_timeout(self) -> None:
        if self._unsettled:
            self.timed_out_after = time.monotonic() - next(iter(self._unsettled.values()))

    def _on_close(self, closed: Future[None]) -> None:
        if "delivery acknowledgement on channel" in str(closed.exception()):
            self._note_timeout()
        if error := closed.exception() or self._cancellation:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)
