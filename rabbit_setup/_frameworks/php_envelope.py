"""Read the start of a Messenger envelope in PHP's serialized form, as data only."""

import base64
import re
from dataclasses import dataclass
from typing import Any

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100

_CLASS = rb"Symfony\\Component\\Messenger\\Envelope"
_START = b'O:36:\\"' + _CLASS
_START_IN_BASE64 = base64.b64encode(_START)[:56]
_SCALAR = re.compile(rb"N;|[bidrR]:[^;]{1,400};")
_SIZED = re.compile(rb'([sEOC]):([0-9]{1,9}):"')
_OPENING = re.compile(rb"a?:([0-9]{1,9}):\{")
_END = re.compile(rb"\}")


class UnreadableError(ValueError):
    pass


def is_envelope(body: bytes) -> bool:
    """Messenger uses base64 where the text would not be UTF-8."""
    return body.startswith((_START, _START_IN_BASE64))


def _add_slashes(data: bytes) -> bytes:
    return data.replace(b"\\", b"\\\\").replace(b"'", b"\\'").replace(b'"', b'\\"').replace(b"\0", b"\\0")


def _strip_slashes(slashed: bytes) -> bytes:
    """Not with `re.sub`, which takes over 100 bytes of memory for each slash."""
    kept = "\u0100"  # no byte decodes to this
    text = slashed.decode("latin-1").replace("\\\\", kept).replace("\\0", "\0").replace("\\", "")
    return text.replace(kept, "\\").encode("latin-1")


class _Reader:
    """Arrays and objects become dicts, and strings text. All else, references included, becomes None."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def expect(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        if not (match := pattern.match(self._data, self.position)):
            raise UnreadableError("it is damaged")
        self.position = match.end()
        return match

    def sized(self) -> tuple[bytes, str]:
        """A string, or the class with which an object starts, after the letter that says which."""
        kind, length = self.expect(_SIZED).groups()
        start, end = self.position, self.position + int(length)
        self.position = end + (2 if kind in b"sE" else 1)
        return kind, self._data[start:end].decode(errors="replace")

    def count(self) -> int:
        return int(self.expect(_OPENING)[1])

    def value(self, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise UnreadableError(f"it is nested more than {MAX_DEPTH} deep")
        if scalar := _SCALAR.match(self._data, self.position):
            self.position = scalar.end()
            return None
        kind, text = (b"a", "") if self._data.startswith(b"a", self.position) else self.sized()
        if kind in b"sE":
            return text
        count = self.count()
        if kind == b"C":  # that many bytes, in a form of the class's own
            self.position, count = self.position + count, 0
        entries = {}
        for index in range(count):
            key = self.value(depth + 1)
            # The name of a private property starts with its class, between NULs.
            entries[key.rpartition("\0")[2] if isinstance(key, str) else index] = self.value(depth + 1)
        self.expect(_END)
        return entries


@dataclass(frozen=True)
class Envelope:
    message_class: str
    stamps: dict[str, list[Any]]
    """By class."""
    _data: bytes
    _key_ends: dict[str, int]
    _is_base64: bool

    def body_without(self, classes: tuple[str, ...]) -> bytes:
        """PHP refers back to values by their position, so the stamps stay, under a key that nobody reads."""
        data = bytearray(self._data)
        for name in self._key_ends.keys() & classes:
            data[self._key_ends[name]] = ord("_")
        slashed = _add_slashes(bytes(data))
        return base64.b64encode(slashed) if self._is_base64 else slashed


def read_envelope(body: bytes) -> Envelope:
    """The stamps come first. Of the message that follows, only the class is read."""
    if len(body) > MAX_BYTES:
        raise UnreadableError(f"it is larger than {MAX_BYTES // 2**20} MiB")
    is_base64 = not body.startswith(_START)
    try:
        slashed = base64.b64decode(body) if is_base64 else body
    except ValueError:
        raise UnreadableError("it is damaged") from None
    data = _strip_slashes(slashed)
    reader, stamps, key_ends = _Reader(data), {}, {}
    reader.sized()
    reader.count()
    if not reader.sized()[1].endswith("\0stamps"):
        raise UnreadableError("it does not start with its stamps")
    for _ in range(reader.count()):
        name = reader.sized()[1]
        key_ends[name] = reader.position - len(b'x";')
        found = reader.value()
        stamps[name] = list(found.values()) if isinstance(found, dict) else []
    reader.expect(_END)
    reader.sized()
    # An enum is written as `Class:Case`.
    return Envelope(reader.sized()[1].partition(":")[0], stamps, data, key_ends, is_base64)
