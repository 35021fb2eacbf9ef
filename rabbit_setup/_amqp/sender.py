"""Mandatory, confirmed, pipelined publishing, with an outcome for each message."""

import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import (
    DeniedError,
    NackedError,
    TooLargeError,
    UnavailableError,
    UnroutableError,
)
from rabbit_setup._amqp.frames import Payloads, publish_payloads
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.text import printable, quoted

_log = logging.getLogger(__name__)

SendOutcome = BrokerError | None
"""None: confirmed. A DeniedError: not taken. An UnavailableError: unknown."""


class Batch:
    """Messages that were sent together."""

    def __init__(self, connection: Connection, size: int) -> None:
        self._connection = connection
        self._size = size
        self._outcomes: dict[int, SendOutcome] = {}
        self.settled: Future[None] = connection.promise()

    def record(self, index: int, outcome: SendOutcome) -> None:
        self._outcomes[index] = outcome
        if len(self._outcomes) == self._size:
            self._connection.keep(self.settled, None)

    def outcomes(self, timeout: float | None = None) -> list[SendOutcome]:
        """Wait, and give an outcome for each message, in order."""
        if self._size:
            with suppress(UnavailableError):
                self._connection.wait(self.settled, timeout)
        unknown = None if len(self._outcomes) == self._size else self._connection.error()
        return [self._outcomes.get(index, unknown) for index in range(self._size)]


class _Publish(NamedTuple):
    message: Outgoing
    payloads: Payloads
    batch: Batch
    place: int


class Sender:
    """One confirming channel. Any thread may send; the rest runs in the I/O thread's turn.

    The broker refuses a message by closing the channel, without saying which message it was. The sender
    then opens another and sends the others again, so those may arrive twice.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._channel: Channel | None = None
        self._is_ready = False
        self._last_tag = 0
        self._waiting: deque[_Publish] = deque()
        self._unconfirmed: dict[int, _Publish] = {}
        self._returned: set[int] = set()
        self._suspects = 0
        """How many at the head of `_waiting` go one at a time, to find which of them closed the channel."""

    def send(self, messages: Sequence[Outgoing]) -> Batch:
        """Returns at once. Raises UsageError, having sent nothing, if a message cannot be encoded."""
        batch = Batch(self.connection, len(messages))
        publishes = []
        for place, message in enumerate(messages):
            try:
                payloads = publish_payloads(message, self.connection.frame_max)
            except TooLargeError as error:
                batch.record(place, error)
            else:
                publishes.append(_Publish(message, payloads, batch, place))
        if not messages:
            self.connection.keep(batch.settled, None)
        is_quick = len(publishes) == 1 and self._is_ready
        (self.connection.call_now if is_quick else self.connection.call_soon)(
            lambda: self._enqueue(publishes)
        )
        return batch

    def close(self) -> None:
        """Give the channel back. Call it once every batch has settled."""
        self.connection.call_soon(lambda: self._channel.close_soon() if self._channel else None)

    def _enqueue(self, publishes: list[_Publish]) -> None:
        self._waiting += publishes
        self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        if self._channel is None:
            self._open()
        elif self._is_ready and not (self._suspects and self._unconfirmed):
            publishes = [self._waiting.popleft() for _ in range(1 if self._suspects else len(self._waiting))]
            self._unconfirmed.update(enumerate(publishes, self._last_tag + 1))
            self._last_tag += len(publishes)
            _log.debug("AMQP basic.publish of %d, then waiting for confirms", len(publishes))
            number = self._channel.raw.channel_number
            self.connection.transport.write(number, [publish.payloads for publish in publishes])

    def _open(self) -> None:
        def on_open(opened: Future[None]) -> None:
            if not opened.exception():
                self.connection.transport.confirmers[channel.raw.channel_number] = self._on_confirm
                channel.raw.confirm_delivery(self._on_nack)
                self._is_ready = True
                self._flush()

        channel = self._channel = Channel(self.connection, self._on_return)
        channel.opened.add_done_callback(on_open)
        channel.closed.add_done_callback(self._on_close)

    def _on_return(self, returned: Delivery) -> None:
        # A return has no tag, so every equal message counts as returned. That risks a duplicate, not a loss.
        identity = _identity(returned)
        self._returned.update(tag for tag, p in self._unconfirmed.items() if _identity(p.message) == identity)

    def _on_nack(self, frame: Any) -> None:
        self._on_confirm(frame.method.delivery_tag, frame.method.multiple, is_nack=True)

    def _on_confirm(self, last: int, multiple: bool, *, is_nack: bool = False) -> None:
        tags = list(takewhile(last.__ge__, self._unconfirmed)) if multiple else [last]
        for tag in tags:
            publish = self._unconfirmed.pop(tag)
            outcome: SendOutcome = None
            if tag in self._returned:
                self._returned.remove(tag)
                outcome = UnroutableError(f"No queue is bound for {_address(publish.message)}.")
            elif is_nack:
                outcome = NackedError(
                    f"A queue behind {_address(publish.message)} is full or unavailable. "
                    "Other queues may have got the message."
                )
            publish.batch.record(publish.place, outcome)
        if self._suspects:
            self._suspects -= 1
        self._flush()

    def _on_close(self, closed: Future[None]) -> None:
        error = closed.exception()
        if isinstance(error, UnavailableError):
            return
        unconfirmed = list(self._unconfirmed.values())
        self._channel, self._is_ready, self._last_tag = None, False, 0
        self._unconfirmed, self._returned = {}, set()
        others = []
        for publish in unconfirmed:
            if isinstance(error, DeniedError) and (len(unconfirmed) == 1 or _blames(error, publish.message)):
                publish.batch.record(publish.place, error)
            else:
                others.append(publish)
        is_explained = len(others) < len(unconfirmed)
        self._suspects = max(self._suspects - 1, 0) if is_explained else len(others)
        self._waiting.extendleft(reversed(others))
        self._flush()


def _identity(message: Outgoing | Delivery) -> tuple[object, ...]:
    return message.properties.message_id, message.routing_key, message.exchange, message.body


def _address(message: Outgoing) -> str:
    return f"routing key {quoted(message.routing_key)} on exchange {quoted(message.exchange)}"


def _blames(error: DeniedError, message: Outgoing) -> bool:
    """Whether the error is about the message's exchange as a whole."""
    name = printable(message.exchange or "amq.default")
    return any(f"{words} exchange '{name}' in vhost" in str(error) for words in ("- no", "access to"))
