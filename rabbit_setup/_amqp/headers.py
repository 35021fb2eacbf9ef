"""A message's headers, kept as they were on the wire.

Decoding and encoding again changes some values (32-bit floats, text that is not UTF-8, timestamps in
milliseconds) and fails on others. So a value is decoded only for reading, and a copy reuses its bytes.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pika.data
import pika.exceptions

from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import quoted

_LENGTH = struct.Struct(">I")
_FIXED_SIZES = {
    kind: size
    for kinds, size in {b"V": 0, b"tbB": 1, b"Uus": 2, b"Iif": 4, b"D": 5, b"LldT": 8}.items()
    for kind in kinds
}
_CODEC_ERRORS = (pika.exceptions.AMQPError, struct.error, ValueError, TypeError, IndexError)


def short_string(text: str) -> bytes:
    """AMQP's form of a name. Bytes that were not UTF-8 when `read_short_string` met them come back."""
    encoded = text.encode("utf-8", "surrogateescape")
    if len(encoded) > 255:
        raise UsageError(f"{quoted(text[:40])}… is {len(encoded):,} bytes long, and AMQP allows 255.")
    return len(encoded).to_bytes() + encoded


def read_short_string(data: bytes, start: int) -> tuple[str, int]:
    end = start + 1 + data[start]
    return data[start + 1 : end].decode("utf-8", "surrogateescape"), end


class Headers(Mapping[str, Any]):
    """Read-only. A value that cannot be decoded reads as its bytes."""

    __slots__ = ("_encoded", "_fields")

    def __init__(self, fields: dict[str, bytes]) -> None:
        self._fields = fields
        self._encoded = b""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Headers":
        if isinstance(values, Headers):
            return values
        return cls({name: _encode_value(name, value) for name, value in values.items()})

    @classmethod
    def read(cls, data: bytes, start: int) -> tuple["Headers", int]:
        """The table at `start`, and where it ends. A malformed table gives the fields before the fault."""
        position = start + 4
        end = position + int.from_bytes(data[start:position])
        limit = min(end, len(data))
        fields: dict[str, bytes] = {}
        while position < limit:
            name, position = read_short_string(data, position)
            if position >= limit:
                break
            size = _FIXED_SIZES.get(data[position])
            if size is None:
                size = 4 + int.from_bytes(data[position + 1 : position + 5])
            if position + 1 + size <= limit:
                fields.setdefault(name, data[position : position + 1 + size])
            position += 1 + size
        return cls(fields), end

    def encode(self) -> bytes:
        if not self._encoded:  # the messages of a batch share their headers
            table = b"".join([short_string(name) + value for name, value in self._fields.items()])
            self._encoded = _LENGTH.pack(len(table)) + table
        return self._encoded

    def encoded_fields(self) -> frozenset[tuple[str, bytes]]:
        """For comparing. The order is left out, since the broker may sort the fields when it adds one."""
        return frozenset(self._fields.items())

    def adding(self, values: Mapping[str, Any]) -> "Headers":
        return Headers(self._fields | Headers.of(values)._fields)

    def without(self, names: Iterable[str]) -> "Headers":
        fields = self._fields.copy()
        for name in names:
            fields.pop(name, None)
        return Headers(fields)

    def renaming(self, old: str, new: str) -> "Headers":
        if old not in self._fields:
            return self
        fields = self._fields.copy()
        fields[new] = fields.pop(old)
        return Headers(fields)

    def table(self, name: str) -> "Headers":
        """The nested table under this name, with its values as they were on the wire."""
        encoded = self._fields.get(name, b"")
        return Headers.read(encoded, 1)[0] if encoded[:1] == b"F" else NO_HEADERS

    def __getitem__(self, name: str) -> Any:
        encoded = self._fields[name]
        try:
            return pika.data.decode_value(encoded, 0)[0]
        except _CODEC_ERRORS:
            return encoded

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._fields else default

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(dict(self))


NO_HEADERS = Headers({})


def _encode_value(name: str, value: Any) -> bytes:
    if not isinstance(name, str):
        raise UsageError(f"A header's name must be text, not {type(name).__name__}.")
    if isinstance(value, str):
        text = value.encode("utf-8", "surrogateescape")
        return b"S" + _LENGTH.pack(len(text)) + text
    pieces: list[bytes] = []
    try:
        pika.data.encode_value(pieces, value)
    except _CODEC_ERRORS:
        raise UsageError(
            f"The header {quoted(name)} holds a value that AMQP cannot carry ({type(value).__name__}). Use "
            "text, bytes, finite 64-bit numbers, booleans, datetimes, None, and lists and dicts of these."
        ) from None
    return b"".join(pieces)
