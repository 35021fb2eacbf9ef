"""Read an export back, with whatever people have changed in it."""

import base64
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from rabbit_setup._amqp.headers import Headers
from rabbit_setup._amqp.history import is_name
from rabbit_setup._amqp.messages import Delivery, Properties, decode_properties, encode_properties
from rabbit_setup._errors.export_record import EXPORT_FORMAT, as_json, json_name
from rabbit_setup._errors.parked import WAITING
from rabbit_setup._model.errors import RabbitSetupError
from rabbit_setup._model.text import closest, printable, quoted

_NAMES = ("vhost", "queue", "exchange", "routing_key")
_NEEDED = {
    **dict.fromkeys((*_NAMES, "wire_properties", "body_encoding", "body"), str),
    **dict.fromkeys(("properties", "headers"), dict),
}
_KEYS = (
    *_NEEDED,
    "format",
    "type",
    "failed_queue",
    "cause",
    "exception_text",
    "failures",
    "parked_at",
    "deaths",
)
_PROPERTIES = [name for name in Properties._fields if name != "headers"]
_NUMBERS = {"delivery_mode": 2**8, "priority": 2**8, "timestamp": 2**64}


class ExportLine(NamedTuple):
    number: int
    vhost: str
    queue: str
    failed_queue: str | None
    delivery: Delivery
    """With the edits."""
    edited_headers: list[str]
    edited_properties: list[str]
    is_backup: bool
    """It was exported from a work queue."""


class LineError(RabbitSetupError):
    """What is wrong with one line, and its cure."""


@contextmanager
def at_line(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except RabbitSetupError as error:
        raise RabbitSetupError(f"{printable(str(path))}:{number}: {error} Nothing was sent.") from None


def read_lines(path: Path) -> Iterator[ExportLine]:
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        with at_line(path, error.object.count(b"\n", 0, error.start) + 1):
            raise LineError("This is not UTF-8. Save the file as UTF-8.") from None
    if not text.strip():
        raise RabbitSetupError(f"{printable(str(path))} is empty, so there is nothing to replay.")
    # Not splitlines: a body may hold other characters that end a line.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line.strip():
            with at_line(path, number):
                try:
                    found = _line(number, _record(line))
                except RecursionError:
                    raise LineError("It is nested too deeply.") from None
                except UnicodeEncodeError:
                    raise LineError("It holds a \\u escape that is half of a character. Remove it.") from None
            yield found


def _record(line: str) -> dict[str, Any]:
    if line.lstrip().startswith("["):
        raise LineError("This is an array. Write one message a line, as `jq -c '.[]'` does.")
    try:
        record = json.loads(
            line, object_pairs_hook=_each_key_once, parse_float=_finite, parse_constant=_finite
        )
    except ValueError as error:
        fault = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise LineError(f"This is not JSON: {fault}. Each message must be on one line.") from None
    if not isinstance(record, dict) or "format" not in record:
        raise LineError("This is no message from `errors export`, which writes one object a line.")
    if record["format"] != EXPORT_FORMAT:
        raise LineError(
            f'"format" is not the number {EXPORT_FORMAT}. Put it back, or use the release that wrote it.'
        )
    _refuse_unknown(record, _KEYS, "key")
    for key, kind in _NEEDED.items():
        if not isinstance(record.get(key), kind):
            raise LineError(f"{quoted(key)} must be there, as {'a string' if kind is str else 'an object'}.")
    for key in (*_NAMES, *(["failed_queue"] if record.get("failed_queue") is not None else [])):
        if not is_name(record[key]):
            raise LineError(f"{quoted(key)} must be a string of at most 255 bytes.")
        record[key].encode()
    return record


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise LineError(f"{quoted(key)} is there twice. Remove one.")
        found[key] = value
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise LineError("AMQP takes only finite numbers.")
    return number


def _refuse_unknown(given: Mapping[str, Any], known: tuple[str, ...] | list[str], noun: str) -> None:
    for name in given:
        if name not in known:
            cure = f"Did you mean {quoted(near)}?" if (near := closest(name.lower(), known)) else "Remove it."
            raise LineError(f"There is no {noun} {quoted(name[:60])}. {cure}")


def _line(number: int, record: dict[str, Any]) -> ExportLine:
    wire = _bytes(record["wire_properties"], "wire_properties")
    exact = decode_properties(wire)
    try:
        is_intact = encode_properties(exact) == wire
    except RabbitSetupError:
        is_intact = False
    if not is_intact:
        raise LineError('"wire_properties" is damaged. Put it back, and edit "headers" or "properties".')
    headers, edited_headers = _headers(exact.headers, record["headers"])
    changes = _property_changes(exact, record["properties"])
    properties = exact._replace(headers=headers, **changes)
    encode_properties(properties)  # a name that AMQP cannot carry fails here, and not half way through
    delivery = Delivery(record["exchange"], record["routing_key"], properties, _body(record))
    place = record["vhost"], record["queue"], record.get("failed_queue")
    return ExportLine(number, *place, delivery, edited_headers, list(changes), record.get("cause") == WAITING)


def _body(record: dict[str, Any]) -> bytes:
    if record["body_encoding"] not in ("utf-8", "base64"):
        raise LineError('"body_encoding" must be "utf-8" or "base64".')
    body: str = record["body"]
    return body.encode() if record["body_encoding"] == "utf-8" else _bytes(body, "body")


def _bytes(text: Any, key: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (ValueError, TypeError):
        cure = ' For text, set "body_encoding" to "utf-8".' if key == "body" else ""
        raise LineError(f"{quoted(key)} is not base64.{cure}") from None


def _property_changes(exact: Properties, written: dict[str, Any]) -> dict[str, Any]:
    _refuse_unknown(written, _PROPERTIES, "property")
    changes = {
        n: written.get(n) for n in _PROPERTIES if not _same(as_json(getattr(exact, n)), written.get(n))
    }
    for name, value in changes.items():
        if value is None:
            continue
        if name in _NUMBERS and not (type(value) is int and 0 <= value < _NUMBERS[name]):
            raise LineError(f"The property {name} must be a whole number from 0 to {_NUMBERS[name] - 1}.")
        if name not in _NUMBERS and not is_name(value):
            raise LineError(f"The property {name} must be a string of at most 255 bytes.")
    return changes


def _headers(exact: Headers, written: dict[str, Any]) -> tuple[Headers, list[str]]:
    """Those that were not edited keep their bytes."""
    names = {json_name(name): name for name in exact}
    removed = [name for shown, name in names.items() if shown not in written]
    changed = {
        names.get(shown, shown): value
        for shown, value in written.items()
        if shown not in names or not _same(as_json(exact[names[shown]]), value)
    }
    values = {name: _value(value, exact.get(name), name) for name, value in changed.items()}
    # Some tools spell every time anew, which is no edit.
    values = {
        name: value for name, value in values.items() if name not in exact or not _same(value, exact[name])
    }
    return (exact.without(removed).adding(values) if removed or values else exact), [*removed, *values]


def _value(written: Any, before: Any, header: str) -> Any:
    """JSON has no bytes and no timestamps. What was a timestamp stays one."""
    if _same(as_json(before), written):
        return before
    if isinstance(written, dict) and written.keys() == {"base64"}:
        return _bytes(written["base64"], header)
    if isinstance(written, dict):
        earlier = before if isinstance(before, dict) else {}
        return {name: _value(item, earlier.get(name), header) for name, item in written.items()}
    if isinstance(written, list):
        items = dict(enumerate(before)) if isinstance(before, list) else {}
        return [_value(item, items.get(index), header) for index, item in enumerate(written)]
    if isinstance(before, datetime) and isinstance(written, str):
        try:
            return datetime.fromisoformat(written)
        except ValueError:
            raise LineError(f"The header {quoted(header)} is a timestamp. Write it as ISO 8601.") from None
    return written


def _same(left: Any, right: Any) -> bool:
    """Tools such as jq write 1.0 as 1, so those are the same. 1 and true are not."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)
