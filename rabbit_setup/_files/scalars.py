"""One scalar's text, read as the type that its place needs."""

import math
import re
from collections.abc import Callable
from decimal import Decimal

from rabbit_setup._files.problems import BadValueError
from rabbit_setup._model.text import quoted
from rabbit_setup._model.units import parse_duration, parse_size
from rabbit_setup._model.version import parse_version

_TRUE, _FALSE = ("true", "yes", "on", "y", "1"), ("false", "no", "off", "n", "0")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_PREFIXED = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_AMBIGUOUS = re.compile(r"yes|no|on|off|[-+]?0[0-9]+", re.IGNORECASE)
_MAX_NUMBER_LENGTH = 64
_LARGEST_INTEGER = 2**63 - 1


def _shown(text: str) -> str:
    return quoted(text if len(text) <= 60 else f"{text[:60]}…")


def _number(text: str) -> Decimal | None:
    text = text.strip()
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    if _PREFIXED.fullmatch(text):
        return Decimal(int(text, 0))
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _in_range(value: int, text: str) -> int:
    if not -_LARGEST_INTEGER - 1 <= value <= _LARGEST_INTEGER:
        raise BadValueError(
            f"{_shown(text)} is too large a number.", "Use a smaller one, or quote it if it is text."
        )
    return value


def flag(text: str) -> bool:
    word = text.strip().lower()
    if word not in _TRUE + _FALSE:
        raise BadValueError(f"{_shown(text)} is neither true nor false.", "Write true or false.")
    return word in _TRUE


def integer(text: str) -> int:
    value = _number(text)
    if value is None or value != int(value):
        raise BadValueError(f"{_shown(text)} is not a whole number.", "Write digits alone, such as 10000.")
    if re.fullmatch(r"[1-9][0-9]{0,2}\.000", text.strip()):
        raise BadValueError(f"{_shown(text)} can be read as two numbers.", "Write it without the point.")
    return _in_range(int(value), text)


def number(text: str) -> float:
    value = _number(text)
    if value is None:
        raise BadValueError(f"{_shown(text)} is not a number.", "Write one such as 2 or 1.5.")
    return float(value)


def _with_unit(text: str, parse: Callable[[str], int | None], what: str, cure: str) -> int:
    if _number(text) is not None:
        return integer(text)
    value = parse(text)
    if value is None:
        raise BadValueError(f"{_shown(text)} is not a {what}.", cure)
    return _in_range(value, text)


def duration(text: str) -> int:
    cure = "Write milliseconds, or a number with ms, s, m, h or d, such as 30s."
    return _with_unit(text, parse_duration, "duration", cure)


def size(text: str) -> int:
    return _with_unit(text, parse_size, "size", "Write bytes, or a number with a unit, such as 10MiB or 2GB.")


def delay(text: str) -> int:
    """A duration of our own, where nobody can guess what a bare number means."""
    if _number(text) is not None:
        bare = text.strip()
        raise BadValueError(f"{_shown(text)} has no unit.", f"Write {bare}ms, {bare}s, {bare}m or {bare}h.")
    milliseconds = parse_duration(text)
    if not milliseconds:
        cure = "Write a number above zero with ms, s, m, h or d, such as 30s."
        raise BadValueError(f"{_shown(text)} is not a delay.", cure)
    return milliseconds


def age(text: str) -> str:
    """A stream's retention, in the broker's own spelling."""
    if re.fullmatch(r"[0-9]+[YMDhms]", text):
        return text
    milliseconds = parse_duration(text)
    if not milliseconds or milliseconds % 1000:
        raise BadValueError(
            f"{_shown(text)} is not an age.", "Write a number with Y, M, D, h, m or s, such as 7D."
        )
    days, rest = divmod(milliseconds, 86_400_000)
    return f"{milliseconds // 1000}s" if rest else f"{days}D"


def version(text: str) -> str:
    if parse_version(text) is None:
        raise BadValueError(f"{_shown(text)} is not a RabbitMQ version.", 'Write one such as "4.2".')
    return text


def off(text: str) -> bool:
    if text.strip().lower() not in _FALSE:
        raise BadValueError(
            f"{_shown(text)} is not a list of delays.", "Write one such as [1s, 5s, 30s], or false."
        )
    return False


def everything(text: str) -> str:
    if text != "all":
        raise BadValueError(
            f"{_shown(text)} is not a scope.", 'Write all, or globs such as {queues: ["orders.*"]}.'
        )
    return text


def is_ambiguous(text: str) -> bool:
    """YAML 1.1 and 1.2 give these unquoted words different types."""
    return bool(_AMBIGUOUS.fullmatch(text))


def untyped(text: str) -> bool | int | float | str:
    """An unquoted value in a place whose type nobody knows, such as a custom argument."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    value = _number(text)
    if value is None or is_ambiguous(text):
        return text
    if _PREFIXED.fullmatch(text) or not re.search("[.eE]", text):
        return _in_range(int(value), text)
    return float(value) if math.isfinite(float(value)) else text


def flag_or_text(text: str) -> bool | str:
    try:
        return flag(text)
    except BadValueError:
        return text


READERS: dict[str, Callable[[str], object]] = {
    "text": str,
    "routing_key": str,
    "flag": flag,
    "flag_or_text": flag_or_text,
    "integer": integer,
    "number": number,
    "duration": duration,
    "size": size,
    "delay": delay,
    "age": age,
    "version": version,
    "off": off,
    "all": everything,
}
