"""Durations and sizes as people write them."""

import re
from fractions import Fraction
from functools import lru_cache

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_BINARY_BYTES = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_DECIMAL_BYTES = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1}
_BYTES = {unit.lower(): size for unit, size in (_BINARY_BYTES | _DECIMAL_BYTES).items()}
_DURATION_WORDS = {
    "d": ("d", "day", "days"),
    "h": ("h", "hr", "hour", "hours"),
    "m": ("m", "min", "mins", "minute", "minutes"),
    "s": ("s", "sec", "secs", "second", "seconds"),
    "ms": ("ms",),
}
_DURATION_UNITS = {word: _MILLISECONDS[unit] for unit, words in _DURATION_WORDS.items() for word in words}
_AMOUNT = r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s?([A-Za-z]{1,7})\s?"


def _total(text: str, units: dict[str, int]) -> int | None:
    if not re.fullmatch(f"(?:{_AMOUNT}){{1,5}}", text):
        return None
    amounts = re.findall(_AMOUNT, text)
    if any(unit not in units for _, unit in amounts):
        return None
    total = sum(Fraction(number) * units[unit] for number, unit in amounts)
    return int(total) if total == int(total) else None


@lru_cache
def parse_duration(text: str) -> int | None:
    """Milliseconds in `90s`, `1.5h` or `1h30m`. None without a unit. `M` is refused: it can mean months."""
    return _total(text.strip(), _DURATION_UNITS)


def parse_size(text: str) -> int | None:
    """Bytes in `10MiB` or `2 GB`. None without a unit."""
    return _total(text.strip().lower(), _BYTES)


def format_duration(milliseconds: int) -> str:
    """The duration in the largest unit that divides it. Wait queues are named with this."""
    for unit, size in _MILLISECONDS.items():
        if milliseconds and milliseconds % size == 0:
            return f"{milliseconds // size}{unit}"
    return "0ms"


def format_age(seconds: float) -> str:
    """The two largest units, such as `3d 4h` or `45s`."""
    rest = int(seconds) * 1_000
    parts: list[str] = []
    for unit, size in _MILLISECONDS.items():
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "0s"


def format_size(count: int) -> str:
    """The size in the unit that gives the smallest whole number."""
    units = _BINARY_BYTES | _DECIMAL_BYTES
    size, unit = max((size, unit) for unit, size in units.items() if count % size == 0)
    return f"{count // size}{unit}" if count else "0B"
