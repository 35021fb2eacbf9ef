"""One message, as `errors show` prints it."""

import textwrap
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from rabbit_setup._amqp import header_names, history
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._errors.contents import masked_text, readable_body, value_text
from rabbit_setup._errors.export_record import record
from rabbit_setup._errors.parked import WAITING, Parked
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import counted, printable, quoted
from rabbit_setup._model.units import format_age

_BODY_BYTES = 1_000
_VALUE_CHARACTERS = 200
_SHOWN_AS_HISTORY = ("x-death", header_names.DEATHS)


def message_json(source: ParkingQueue, message: Parked) -> dict[str, Any]:
    body = readable_body(message.delivery)
    unpacked = {"unpacked_body": value_text(body.data)} if body.was_packed else {}
    return {**record(source, message), "type": message.type, **unpacked}


def message_text(source: ParkingQueue, message: Parked, now: datetime) -> str:
    """With its cause, its history, its headers and the start of its body."""
    lines = []
    for label, text in _facts(message, now):
        shown = "\n".join(printable(redact(line)) for line in text.splitlines() or [""])
        lines.append(f"  {label:<12}{textwrap.indent(shown, ' ' * 14).lstrip()}")
    identity = message.delivery.properties.message_id
    return "\n".join([f"Message {quoted(identity) if identity else 'with no id'} in {source}", *lines])


def _facts(message: Parked, now: datetime) -> Iterator[tuple[str, str]]:
    delivery = message.delivery
    yield "cause", f"{message.cause}: {message.exception_text}" if message.exception_text else message.cause
    if message.failed_queue and message.cause != WAITING:
        times = f", {counted(message.failures, 'time')}" if message.failures else ""
        yield "failed in", f"{quoted(message.failed_queue)}{times}"
    if (age := message.age(now)) is not None:
        yield "parked", f"{message.parked_at:%Y-%m-%d %H:%M:%S} UTC, {format_age(age)} ago"
    yield "sent to", f"exchange {quoted(message.exchange)} with key {quoted(message.routing_key)}"
    if message_type := message.type:
        yield "type", message_type
    if deaths := history.deaths(delivery.headers):
        yield "history", "\n".join(map(_death, deaths))
    if message.traceback:
        yield "traceback", message.traceback
    properties = delivery.properties._asdict().items()
    if listing := _listing({n: value for n, value in properties if n != "headers" and value is not None}):
        yield "properties", listing
    if listing := _listing({n: value for n, value in delivery.headers.items() if n not in _SHOWN_AS_HISTORY}):
        yield "headers", listing
    yield "body", _body(delivery)


def _listing(values: Mapping[str, Any]) -> str:
    def shown(name: str) -> str:
        text = masked_text(name, values[name])
        return text if len(text) <= _VALUE_CHARACTERS else f"{text[:_VALUE_CHARACTERS]}…"

    return "\n".join(printable(f"{name}: {shown(name)}") for name in values)


def _death(death: history.Death) -> str:
    when = f", from {death.time:%Y-%m-%d %H:%M:%S} UTC" if death.time else ""
    return f"{death.reason} in {quoted(death.queue)}, {counted(death.times, 'time')}{when}"


def _body(delivery: Delivery) -> str:
    body = readable_body(delivery)
    start = body.data[:_BODY_BYTES].decode(errors="backslashreplace")
    size = f"{'' if body.is_whole else 'at least '}{len(body.data):,} bytes"
    if body.was_packed:
        size += f", unpacked from {len(delivery.body):,}"
    if len(body.data) > _BODY_BYTES:
        return f"{start}… ({size})"
    return f"{start} ({size})" if body.was_packed else start
