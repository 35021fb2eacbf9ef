"""From what the caller gives to messages that are ready to send."""

import math
import os
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self, TypedDict, Unpack

from rabbit_setup._amqp import copies, header_names
from rabbit_setup._amqp.headers import NO_HEADERS, Headers, short_string
from rabbit_setup._amqp.messages import PERSISTENT, Outgoing, Properties
from rabbit_setup._library.bodies import encode_body, in_envelope
from rabbit_setup._library.errors import PublishError
from rabbit_setup._library.events import Event, declaration_of, fields_of
from rabbit_setup._library.publishing.delays import checked_delay
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.names import FIRST_STEP_HEADER


class MessageOptions(TypedDict, total=False):
    headers: Mapping[str, Any] | None
    message_id: str | None
    correlation_id: str | None
    reply_to: str | None
    type: str | None
    content_type: str | None
    content_encoding: str | None
    priority: int | None
    expiration: float | None
    delay: timedelta | float | None


_TEXT_OPTIONS = ("message_id", "correlation_id", "reply_to", "type", "content_type", "content_encoding")


class MessageBuilder:
    """An address and options, checked once, for any number of bodies."""

    def __init__(self, exchange: str, routing_key: str, options: MessageOptions) -> None:
        if unknown := options.keys() - MessageOptions.__optional_keys__:
            raise UsageError(f"{min(unknown)} is no option. Use {', '.join(MessageOptions.__annotations__)}.")
        _check_text("exchange", exchange)
        _check_text("routing_key", routing_key)
        for name, value in options.items():
            if name in _TEXT_OPTIONS and value is not None:
                _check_text(name, value)
        priority, expiration = options.get("priority"), options.get("expiration")
        if priority is not None and not (isinstance(priority, int) and 0 <= priority <= 255):
            raise UsageError("priority must be a whole number from 0 to 255.")
        if expiration is not None and not (isinstance(expiration, int | float) and 0 <= expiration < 2**32):
            raise UsageError("expiration must be a number of seconds.")
        headers = options.get("headers")
        self._exchange = exchange
        self._routing_key = routing_key
        self._options = options
        self._headers = Headers.of(headers) if headers else NO_HEADERS
        self._expiration = None if expiration is None else str(round(expiration * 1000))
        if headers:
            self._headers.encode()  # checks the names
        self._first_exchange, self._due = exchange, (0, NO_HEADERS)
        self._delay = checked_delay(options.get("delay"), exchange, priority)
        # The caller may pass on the headers of an earlier delay, which only we give a due time.
        has_waited = FIRST_STEP_HEADER in self._headers and "x-death" in self._headers
        if self._delay or has_waited or header_names.DUE in self._headers:
            self._prepare_delay()

    def _prepare_delay(self) -> None:
        properties = Properties(
            headers=self._headers.without([header_names.DUE]), expiration=self._expiration
        )
        sample = copies.delayed(Outgoing("", "", properties, b""), self._exchange, self._delay)
        _check_text("exchange", sample.exchange)
        self._first_exchange = sample.exchange
        self._headers, self._expiration = sample.properties.headers, sample.properties.expiration

    def _headers_due(self, now: float) -> Headers:
        """The messages of one millisecond share them."""
        due, (last, headers) = math.ceil(now * 1000) + self._delay * 1000, self._due
        if due != last:
            headers = self._headers.adding({header_names.DUE: due})
            self._due = due, headers
        return headers

    def message(self, body: object, *, envelope: bool) -> Outgoing:
        """Its id and timestamp are set here, so that every try sends the same."""
        if envelope:
            body = in_envelope(body, self._exchange, self._routing_key)
        try:
            encoded, content_type = encode_body(body)
        except ValueError as error:
            raise PublishError(f"The body is not bytes, text or JSON: {error}", "invalid") from None
        options, now = self._options, time.time()
        properties = Properties(
            content_type=options.get("content_type") or content_type,
            content_encoding=options.get("content_encoding"),
            headers=self._headers_due(now) if self._delay else self._headers,
            delivery_mode=PERSISTENT,
            priority=options.get("priority"),
            correlation_id=options.get("correlation_id"),
            reply_to=options.get("reply_to"),
            expiration=self._expiration,
            message_id=options.get("message_id") or os.urandom(16).hex(),
            timestamp=int(now),
            type=options.get("type"),
        )
        return Outgoing(self._first_exchange, self._routing_key, properties, encoded)


class Publication:
    """One message for `publish_batch`, with the arguments of `publish`."""

    __slots__ = ("_body", "_builder")

    def __init__(
        self, exchange: str, routing_key: str, body: object, **options: Unpack[MessageOptions]
    ) -> None:
        self._builder = MessageBuilder(exchange, routing_key, options)
        self._body = body

    @classmethod
    def of(cls, event: Event, *, routing_key: str | None = None, **options: Unpack[MessageOptions]) -> Self:
        """A typed message, with the arguments of `send`."""
        exchange, routing_key, body, options = event_arguments(event, routing_key, options)
        return cls(exchange, routing_key, body, **options)


def event_arguments(
    event: Event, routing_key: str | None, options: MessageOptions
) -> tuple[str, str, object, MessageOptions]:
    """The exchange, routing key, body and options with which to publish a typed message."""
    declared = declaration_of(type(event))
    headers = {**(options.get("headers") or {}), header_names.VERSION: declared.version}
    typed: MessageOptions = {**options, "type": declared.type, "headers": headers}
    key = declared.routing_key if routing_key is None else routing_key
    return declared.exchange, key, fields_of(event), typed


def _check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise UsageError(f"{name} must be text, not {type(value).__name__}.")
    short_string(value)
