"""A message's body and header values as people read and search them."""

import json
import re
import zlib
from contextlib import suppress
from typing import NamedTuple

from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._errors.export_record import as_json
from rabbit_setup._frameworks import FRAMEWORKS
from rabbit_setup._model.secret import MASK, redact

MAX_UNPACKED_BYTES = 4 * 2**20
_COMPRESSION_HEADERS = [f.compression_header for f in FRAMEWORKS if f.compression_header]
_GZIP_START = b"\x1f\x8b"
_GZIP_OR_ZLIB, _BARE_DEFLATE = 32 + zlib.MAX_WBITS, -zlib.MAX_WBITS
_SECRET_NAME = re.compile("authorization|cookie|password|secret|token|api.?key", re.IGNORECASE)


class Body(NamedTuple):
    data: bytes
    was_packed: bool = False
    is_whole: bool = True


def readable_body(delivery: Delivery) -> Body:
    """Unpacked, if it is gzip or deflate. One that only claims to be stays as it is."""
    # An encoding may come with more, as in `gzip:UTF-8`.
    claims = delivery.properties.content_encoding, *map(delivery.headers.get, _COMPRESSION_HEADERS)
    claim = " ".join(map(str, claims)).lower()
    is_packed = delivery.body.startswith(_GZIP_START) or "gzip" in claim or "deflate" in claim
    for window in (_GZIP_OR_ZLIB, _BARE_DEFLATE) if is_packed else ():
        with suppress(zlib.error):
            unpacker = zlib.decompressobj(window)
            data = unpacker.decompress(delivery.body, MAX_UNPACKED_BYTES)
            if unpacker.eof or len(data) == MAX_UNPACKED_BYTES or (data and window == _GZIP_OR_ZLIB):
                return Body(data, True, unpacker.eof)
    return Body(delivery.body)


def value_text(value: object) -> str:
    """Text and bytes as they are, and all else as JSON writes it."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    plain = as_json(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def masked_text(name: str, value: object) -> str:
    """The value of a header or a property, for a report."""
    return MASK if _SECRET_NAME.search(name) else redact(value_text(value))
