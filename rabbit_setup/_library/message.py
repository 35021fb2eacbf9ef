"""A message as a handler sees it."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from rabbit_setup._amqp import header_names, history
from rabbit_setup._amqp.headers import Headers
from rabbit_setup._amqp.messages import Delivery, Properties
from rabbit_setup._library.bodies import encode_body, out_of_envelope
from rabbit_setup._library.errors import Park
from rabbit_setup._library.events import E, Event, declaration_of, event_from, fields_of
from rabbit_setup._model.names import FIRST_STEP_HEADER, step_header


class Message:
    """A worker makes these. To test a handler, make one from bytes, text, JSON values or an `Event`."""

    __slots__ = ("_delivery", "attempt", "queue")

    attempt: int
    """From 1. It counts failures in this queue; a redelivery after a crash is the same attempt."""
    queue: str

    def __init__(
        self,
        body: object = b"",
        *,
        id: str | None = None,
        headers: Mapping[str, Any] | None = None,
        exchange: str = "",
        routing_key: str = "",
        type: str | None = None,
        correlation_id: str | None = None,
        reply_to: str | None = None,
        queue: str = "",
        attempt: int = 1,
        redelivered: bool = False,
    ) -> None:
        if isinstance(body, Event):
            declared = declaration_of(body.__class__)
            exchange, routing_key = exchange or declared.exchange, routing_key or declared.routing_key
            type = type or declared.type
            headers = {header_names.VERSION: declared.version, **(headers or {})}
            body = fields_of(body)
        encoded, content_type = encode_body(body)
        properties = Properties(
            content_type=content_type,
            headers=Headers.of(headers or {}),
            correlation_id=correlation_id,
            reply_to=reply_to,
            message_id=id or os.urandom(16).hex(),
            timestamp=int(datetime.now(UTC).timestamp()),
            type=type,
        )
        self._delivery = Delivery(exchange, routing_key, properties, encoded, redelivered=redelivered)
        self.queue = queue
        self.attempt = attempt

    @classmethod
    def _received(cls, delivery: Delivery, queue: str, attempt: int) -> Self:
        message = cls.__new__(cls)
        message._delivery, message.queue, message.attempt = delivery, queue, attempt
        return message

    def __repr__(self) -> str:
        return f"Message(id={self.id!r}, queue={self.queue!r}, attempt={self.attempt})"

    @property
    def body(self) -> bytes:
        return self._delivery.body

    def json(self) -> Any:
        """The body as JSON values. One that is not JSON raises Park, since no retry would change it."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise Park(f"The body is not JSON: {error}") from None

    @property
    def id(self) -> str | None:
        return self._delivery.properties.message_id

    @property
    def headers(self) -> Mapping[str, Any]:
        return self._delivery.headers

    @property
    def exchange(self) -> str:
        """Where it was first published, however it came back."""
        return history.original_exchange(self._delivery)

    @property
    def routing_key(self) -> str:
        """The same at every attempt."""
        return history.arrival_routing_key(self._delivery, self.queue)

    @property
    def type(self) -> str | None:
        return self._delivery.properties.type

    @property
    def content_type(self) -> str | None:
        return self._delivery.properties.content_type

    @property
    def content_encoding(self) -> str | None:
        return self._delivery.properties.content_encoding

    @property
    def correlation_id(self) -> str | None:
        return self._delivery.properties.correlation_id

    @property
    def reply_to(self) -> str | None:
        return self._delivery.properties.reply_to

    @property
    def timestamp(self) -> int | None:
        """As the publisher set it: by the standard, seconds since 1970."""
        return self._delivery.properties.timestamp

    @property
    def delay(self) -> timedelta | None:
        """The wait that the broker was asked for. After a spool, that is what was left of `delay`."""
        headers, steps = self.headers, [2**bit for bit in range(32)]
        first = headers.get(FIRST_STEP_HEADER)
        taken = [step for step in steps if first == str(step) or step_header(step).keys() <= headers.keys()]
        return timedelta(seconds=sum(taken)) if taken else None

    @property
    def redelivered(self) -> bool:
        """Whether this very attempt was handed out before, and may have been partly done."""
        return self._delivery.redelivered


def event_in(message: Message, kind: type[E]) -> E:
    return event_from(kind, out_of_envelope(message.json()), message.headers.get(header_names.VERSION, 1))


def log_fields(message: Message) -> dict[str, object]:
    return {
        "queue": message.queue,
        "message_id": message.id,
        "message_type": message.type,
        "routing_key": message.routing_key,
        "attempt": message.attempt,
    }
