"""A message as it arrives and as it leaves, and the wire form of its properties."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from rabbit_setup._amqp.header_names import DUE
from rabbit_setup._amqp.headers import NO_HEADERS, Headers, read_short_string, short_string
from rabbit_setup._model.names import ChainNames

PERSISTENT = 2
DELIVERY_COUNTERS = ("x-delivery-count", "x-acquired-count")
_GUESSED_HEADER_BYTES = 100
_GATE_SUFFIX = ChainNames("").gate


class Properties(NamedTuple):
    """AMQP's basic properties, in their order on the wire."""

    content_type: str | None = None
    content_encoding: str | None = None
    headers: Headers = NO_HEADERS
    delivery_mode: int | None = None
    priority: int | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    expiration: str | None = None
    message_id: str | None = None
    timestamp: int | None = None
    type: str | None = None
    user_id: str | None = None
    app_id: str | None = None
    cluster_id: str | None = None


_FLAGS = [1 << 15 - index for index in range(len(Properties._fields))]
_HEADERS = Properties._fields.index("headers")
_NUMBER_SIZES = [{"delivery_mode": 1, "priority": 1, "timestamp": 8}.get(f, 0) for f in Properties._fields]
_ABSENT = Properties()


def encode_properties(properties: Properties) -> bytes:
    flags = 0
    pieces = []
    for value, flag, size in zip(properties, _FLAGS, _NUMBER_SIZES, strict=True):
        if value is None or value is NO_HEADERS:
            continue
        flags |= flag
        if isinstance(value, str):
            pieces.append(short_string(value))
        elif isinstance(value, int):
            pieces.append(value.to_bytes(size))
        else:
            pieces.append(value.encode())
    return flags.to_bytes(2) + b"".join(pieces)


def decode_properties(data: bytes) -> Properties:
    values: list[Any] = list(_ABSENT)
    position = 2
    for index, size in _present(data[:2]):
        if size:
            values[index] = int.from_bytes(data[position : position + size])
            position += size
        elif index == _HEADERS:
            values[index], position = Headers.read(data, position)
        elif position < len(data):
            values[index], position = read_short_string(data, position)
    return Properties._make(values)


@cache
def _present(flags: bytes) -> list[tuple[int, int]]:
    bits = int.from_bytes(flags)
    return [(index, _NUMBER_SIZES[index]) for index, flag in enumerate(_FLAGS) if bits & flag]


class Outgoing(NamedTuple):
    exchange: str
    routing_key: str
    properties: Properties
    body: bytes

    @property
    def is_delayed(self) -> bool:
        return self.exchange.endswith(_GATE_SUFFIX) and DUE in self.properties.headers

    @property
    def destination(self) -> str:
        """The exchange that the user named. A delayed message goes to that exchange's chain first."""
        return self.exchange.removesuffix(_GATE_SUFFIX) if self.is_delayed else self.exchange

    def size_with_properties(self) -> int:
        """The most that a queue can count for it: the broker either measures the properties or guesses."""
        guess = _GUESSED_HEADER_BYTES * len(self.properties.headers)
        return len(self.body) + max(len(encode_properties(self.properties)), guess)


@dataclass(slots=True)
class Delivery:
    exchange: str
    routing_key: str
    properties: Properties
    body: bytes
    tag: int = 0
    redelivered: bool = False

    @property
    def headers(self) -> Headers:
        return self.properties.headers

    def fingerprint(self) -> int:
        """The same each time that this message is delivered, within one process."""
        headers = self.headers.without(DELIVERY_COUNTERS).encoded_fields()
        others = tuple(value for value in self.properties if not isinstance(value, Headers))
        return hash((self.exchange, self.routing_key, headers, others, self.body))
