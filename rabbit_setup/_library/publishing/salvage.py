"""Save the entries of a damaged spool.

SQLite gives up at a bad header or page, and Python's module lacks its recovery extension. So this reads each
page of rows by itself, as https://www.sqlite.org/fileformat2.html describes them.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from sqlite3 import Connection
from typing import Any, BinaryIO

from rabbit_setup._library.errors import SpoolError
from rabbit_setup._library.publishing.spool import Spool, SpoolEntry, entry_of
from rabbit_setup._library.publishing.spool_file import PAGE_BYTES, DamageError, damaged_files

_TABLE_LEAF = b"\x0d"
_MOST_ON_PAGE, _LEAST_ON_PAGE = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23
_NUMBER_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
_AT_ONCE = 200


def salvage(folder: Path) -> Iterator[tuple[Path, int]]:
    """Add what each damaged file still has to the spool. Yields the file's new name, and that count."""
    spool = Spool(folder, limit=2**42, heals=True)
    spool.file.run(_check)
    for path in damaged_files(spool.folder):
        try:
            with path.open("rb") as file:
                count = _copy(file, spool)
            kept = path.rename(path.with_name(path.name.replace("damaged", "salvaged")))
        except OSError as error:
            raise SpoolError(f"Cannot salvage {path}: {error.strerror}") from None
        yield kept, count


def _check(database: Connection) -> None:
    if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise DamageError("it fails SQLite's check")


def _copy(file: BinaryIO, spool: Spool) -> int:
    places = sorted({entry.id: place for place in _places(file) if (entry := _entry(file, *place))}.items())
    for start in range(0, len(places), _AT_ONCE):
        entries = filter(None, (_entry(file, *place) for _, place in places[start : start + _AT_ONCE]))
        for vhost, group in groupby(entries, lambda entry: entry.vhost):
            spool.add(vhost, [entry.message for entry in group])
    return len(places)


def _page(file: BinaryIO, number: int) -> bytes:
    file.seek((number - 1) * PAGE_BYTES)
    return file.read(PAGE_BYTES)


def _places(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """The page and offset of every row."""
    number = 2
    while page := _page(file, number):
        if page.startswith(_TABLE_LEAF):
            with suppress(struct.error):
                offsets = struct.unpack_from(f">{int.from_bytes(page[3:5])}H", page, 8)
                yield from ((number, offset) for offset in offsets)
        number += 1


def _entry(file: BinaryIO, page_number: int, offset: int) -> SpoolEntry | None:
    """None for a row of another table, or one that is not whole."""
    try:
        page = _page(file, page_number)
        size, offset = _varint(page, offset)
        number, offset = _varint(page, offset)
        _, vhost, nacks, _, *rest = _columns(_payload(file, page[offset:], size))
        return entry_of(number, vhost, nacks, *rest)
    except (DamageError, IndexError, ValueError):
        return None


def _payload(file: BinaryIO, cell: bytes, size: int) -> bytes:
    """What does not fit on a row's page goes on in a chain of others."""
    if size <= _MOST_ON_PAGE:
        return cell[:size]
    here = _LEAST_ON_PAGE + (size - _LEAST_ON_PAGE) % (PAGE_BYTES - 4)
    here = here if here <= _MOST_ON_PAGE else _LEAST_ON_PAGE
    payload, following, seen = bytearray(cell[:here]), int.from_bytes(cell[here : here + 4]), set()
    while following:
        page = _page(file, following)
        if following in seen or not page or len(payload) >= size:
            raise DamageError
        seen.add(following)
        payload += page[4:]
        following = int.from_bytes(page[:4])
    return bytes(payload[:size])


def _columns(payload: bytes) -> list[Any]:
    header_end, position = _varint(payload, 0)
    start, values = header_end, list[Any]()
    while position < header_end:
        kind, position = _varint(payload, position)
        end = start + ((kind - 12) // 2 if kind >= 12 else _NUMBER_SIZES[kind])
        value = payload[start:end]
        values.append(int.from_bytes(value) if kind < 12 else value.decode() if kind % 2 else value)
        start = end
    if start != len(payload):
        raise DamageError
    return values


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for position in range(start, start + 8):
        value = value << 7 | data[position] & 0x7F
        if data[position] < 0x80:
            return value, position + 1
    raise DamageError
