"""Bodies and properties for test messages."""

import struct
from datetime import UTC, datetime, timedelta

import pika


def field(name, encoded_value):
    return bytes([len(name)]) + name + encoded_value


def sized(kind, payload):
    return kind + struct.pack(">I", len(payload)) + payload


def nested(depth):
    value = b"V"
    for _ in range(depth):
        value = sized(b"A", value)
    return value


# Values that a client changes, or fails on, if it decodes and encodes them again.
ODD_FIELDS = [
    field(b"double", b"d" + struct.pack(">d", 0.3)),
    field(b"huge", b"d" + struct.pack(">d", 1e300)),
    field(b"float", b"f" + struct.pack(">f", 1.5)),
    field(b"bytes", sized(b"x", b"\x00\xff")),
    field(b"latin-1", sized(b"S", b"caf\xe9")),
    field(b"key-\xff", b"t\x01"),
    field(b"k" * 200, b"b\x07"),
    field(b"milliseconds", b"T" + struct.pack(">Q", 1_700_000_000_000)),
    field(b"short", b"s" + struct.pack(">h", -2)),
    field(b"decimal", b"D\x02" + struct.pack(">i", 314)),
    field(b"void", b"V"),
    field(b"table", sized(b"F", field(b"inner", b"f" + struct.pack(">f", 0.1)))),
    field(b"deep", nested(40)),
]


class OddProperties(pika.BasicProperties):
    """Persistent, with ODD_FIELDS and a correlation id that is not text."""

    def encode(self):
        flags = self.FLAG_HEADERS | self.FLAG_DELIVERY_MODE | self.FLAG_CORRELATION_ID
        return [struct.pack(">H", flags), sized(b"", b"".join(ODD_FIELDS)), b"\x02", b"\x02\xfe\xff"]


def take_raw_properties(broker, vhost, queue, monkeypatch):
    """Remove one message, and give its properties as they were on the wire."""
    seen = []
    with monkeypatch.context() as patch:
        patch.setattr(pika.BasicProperties, "decode", lambda _, encoded: seen.append(encoded))
        with broker.channel(vhost) as channel:
            channel.basic_get(queue, auto_ack=True)
    return seen[0]


def numbered(count, start=0):
    return [str(number).encode() for number in range(start, start + count)]


def bodies(taken):
    return [body for _, _, body in taken]


def failed(queue, exception, ago=60, headers=None, **properties):
    """The properties of a message that a worker parked."""
    ours = {
        "rabbit-setup-queue": queue,
        "rabbit-setup-failures": 3,
        "rabbit-setup-exception": exception,
        "rabbit-setup-failed-at": datetime.now(UTC) - timedelta(seconds=ago),
        "rabbit-setup-exchange": "uploads",
    }
    return pika.BasicProperties(delivery_mode=2, headers=ours | (headers or {}), **properties)
