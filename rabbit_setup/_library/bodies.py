"""Bodies as bytes, text or JSON, with or without the envelope."""

import json
import sys
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

JSON = "application/json"

_ENVELOPE_HEADERS = {"date", "exchange", "routingkey"}


def is_model(kind: type) -> bool:
    """Whether it is a pydantic model. A program that has one has imported pydantic; others need not."""
    pydantic = sys.modules.get("pydantic.main")
    return issubclass(kind, getattr(pydantic, "BaseModel", ()))


def _fields_of_model(value: Any) -> Any:
    if not is_model(type(value)):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    fields = value.model_dump(mode="json", by_alias=True)
    _refuse_masked(value.model_dump(by_alias=True), fields, type(value).__name__)
    return fields


def _refuse_masked(value: Any, written: object, place: str) -> None:
    if isinstance(value, dict) and isinstance(written, dict):
        for inner, (name, text) in zip(value.values(), written.items(), strict=False):
            _refuse_masked(inner, text, f"{place}.{name}")
    elif isinstance(value, Collection) and isinstance(written, list):
        for inner, text in zip(value, written, strict=False):
            _refuse_masked(inner, text, f"{place}[…]")
    elif hasattr(value, "get_secret_value") and written and written in ("*" * 10, str(value)):
        raise TypeError(f"{place} is a secret, which would arrive as asterisks. Give it a serializer.")


_ENCODER = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_fields_of_model
)


def encode_body(body: object) -> tuple[bytes, str]:
    """The bytes and their content type. Raises ValueError for what has no such form."""
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body), "application/octet-stream"
    if isinstance(body, str):
        return body.encode(), "text/plain"
    try:
        return _ENCODER.encode(body).encode(), JSON
    except (TypeError, RecursionError) as error:
        raise ValueError(error) from None


def in_envelope(body: object, exchange: str, routing_key: str) -> object:
    """Only JSON is wrapped."""
    if isinstance(body, bytes | bytearray | memoryview | str):
        return body
    return envelope_of(body, exchange, routing_key)


def envelope_of(body: object, exchange: str, routing_key: str) -> object:
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return {"headers": {"date": date, "exchange": exchange, "routingkey": routing_key}, "body": body}


def out_of_envelope(document: Any) -> Any:
    match document:
        case {"headers": dict(headers), "body": body} if headers.keys() >= _ENVELOPE_HEADERS:
            return body
    return document
