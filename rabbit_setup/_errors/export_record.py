"""A parked message as JSON: a line of an export."""

import base64
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rabbit_setup._amqp import history
from rabbit_setup._amqp.messages import encode_properties
from rabbit_setup._errors.parked import Parked
from rabbit_setup._errors.sources import ParkingQueue

EXPORT_FORMAT = 1


def record(source: ParkingQueue, message: Parked) -> dict[str, Any]:
    """`properties` and `headers` are for reading. `wire_properties` and the body are exact."""
    delivery = message.delivery
    properties = {name: value for name, value in delivery.properties._asdict().items() if value is not None}
    del properties["headers"]
    described = {
        "vhost": source.key.vhost,
        "queue": source.key.name,
        "failed_queue": message.failed_queue,
        "exchange": message.exchange,
        "routing_key": message.routing_key,
        "cause": message.cause,
        "exception_text": message.exception_text,
        "failures": message.failures,
        "parked_at": message.parked_at,
        "deaths": [death._asdict() for death in history.deaths(delivery.headers)],
        "properties": properties,
        "headers": delivery.headers,
    }
    wire = _base64(encode_properties(delivery.properties))
    return {**as_json(described), "wire_properties": wire, **_body(delivery.body)}


def as_json(value: Any) -> Any:
    """Whatever AMQP can carry, in values that every JSON parser takes."""
    match value:
        case str():
            return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
        case bytes() | bytearray():
            return {"base64": _base64(value)}
        case datetime():
            return value.isoformat()
        case Mapping():
            return {json_name(name): as_json(item) for name, item in value.items()}
        case list() | tuple():
            return [as_json(item) for item in value]
    is_plain = value is None or (isinstance(value, int | float) and math.isfinite(value))
    return value if is_plain else str(value)


def json_name(name: str | bytes) -> str:
    return str(as_json(name)) if isinstance(name, str) else name.decode(errors="backslashreplace")


def _body(body: bytes) -> dict[str, str]:
    try:
        return {"body_encoding": "utf-8", "body": body.decode()}
    except UnicodeDecodeError:
        return {"body_encoding": "base64", "body": _base64(body)}


def _base64(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode()
