"""Tell a void argument of a binding from the text "undefined". The management API lists both as that text.

Only the binding's `properties_key` differs. It ends in Erlang's `phash2` of the arguments, which is the same
in every release. So we work out what it would be for the text.
"""

import base64
import struct

from rabbit_setup._model.resource import Attributes

_LISTED_VOID = "undefined"
_GOLDEN = 0x9E3779B9
_MASK = 2**32 - 1
_SHIFTS = ((13, 8, 13), (12, 16, 5), (3, 10, 15))


def with_voids(arguments: Attributes, properties_key: str | None) -> Attributes:
    """The listed arguments, with None for each void."""
    if _LISTED_VOID not in arguments.values() or (properties_key or "").endswith(_digest(arguments)):
        return arguments
    return {name: None if value == _LISTED_VOID else value for name, value in arguments.items()}


def _digest(arguments: Attributes) -> str:
    """Of the sorted list of {Name, Type, Value}. It is right for text, booleans and small whole numbers."""
    state = 0
    for name, value in sorted(arguments.items()):
        state = _bytes(name.encode(), _number(3, 9, state))
        if isinstance(value, bool):
            state = _atom(str(value).lower(), _atom("bool", state))
        elif isinstance(value, int):
            state = _number(value, 1, _atom("long", state))
        else:
            state = _bytes(str(value).encode(), _atom("longstr", state))
    return base64.urlsafe_b64encode(_number(2, 2, state).to_bytes(4)).decode().rstrip("=")


def _number(value: int, tag: int, state: int) -> int:
    return _mix(tag * _GOLDEN + value, tag * _GOLDEN, state)[2]


def _atom(name: str, state: int) -> int:
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value >> 28 << 4)) & (2**28 - 1)
    return _number(value, 3, state)


def _bytes(data: bytes, state: int) -> int:
    a, b, c = _GOLDEN, _GOLDEN, (13 * _GOLDEN + state) & _MASK
    if not data:
        return c
    *blocks, last = struct.iter_unpack("<III", data + bytes(12 - len(data) % 12))
    for x, y, z in [*blocks, (last[0], last[1], (last[2] << 8) + len(data))]:
        a, b, c = _mix(a + x, b + y, c + z)
    return c


def _mix(a: int, b: int, c: int) -> tuple[int, int, int]:
    c &= _MASK
    for first, second, third in _SHIFTS:
        a = ((a - b - c) ^ (c >> first)) & _MASK
        b = ((b - c - a) ^ (a << second)) & _MASK
        c = ((c - a - b) ^ (b >> third)) & _MASK
    return a, b, c
