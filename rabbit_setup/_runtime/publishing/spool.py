"""Messages on disk, in a SQLite file that several processes may share."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rabbit_setup._amqp.endpoint import File
from rabbit_setup._amqp.messages import Outgoing, decode_properties, encode_properties
from rabbit_setup._runtime.errors import SpoolError

FILE_NAME = "spool.sqlite3"
FORMAT = 1
DEFAULT_LIMIT = 2**30

_BUSY_SECONDS = 60
_PAGE_BYTES = 4096
_BATCH_SIZE, _BATCH_BYTES = 200, 2 * 2**20
_SCHEMA = (
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        vhost TEXT NOT NULL,
        nacks INTEGER NOT NULL DEFAULT 0,
        due REAL NOT NULL DEFAULT 0,  -- after a nack, when to try again
        refusal TEXT,                 -- why the entry is set aside
        exchange BLOB NOT NULL,
        routing_key BLOB NOT NULL,
        properties BLOB NOT NULL,     -- as on the wire
        body BLOB NOT NULL
    )""",
    "CREATE INDEX waiting ON entries (vhost, id) WHERE refusal IS NULL",
    "CREATE TABLE drains (vhost TEXT PRIMARY KEY, holder TEXT NOT NULL, renewed REAL, seconds REAL)",
    f"PRAGMA user_version = {FORMAT}",
)
_SELECT = "SELECT id, vhost, nacks, refusal, exchange, routing_key, properties, body FROM entries"

# SQLite's file locks go wrong in a child that inherits an open database. So it is opened for one step at
# a time, and a fork waits for that step to end.
_open_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_open_lock.acquire, after_in_parent=_open_lock.release, after_in_child=_open_lock.release
    )


class Entry(NamedTuple):
    id: int
    vhost: str
    nacks: int
    refusal: str | None
    message: Outgoing


class Depth(NamedTuple):
    waiting: int
    set_aside: int


class Spool:
    def __init__(self, folder: File, limit: int = DEFAULT_LIMIT) -> None:
        self.folder = Path(folder).absolute()
        self._limit = limit
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SpoolError(f"Cannot make the spool folder {self.folder}: {error.strerror}") from None
        with self._opened() as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if not version:
                _create(database)
        if version > FORMAT:
            raise SpoolError(f"The spool in {self.folder} is from a later rabbit-setup. Upgrade to use it.")

    def add(self, vhost: str, messages: Sequence[Outgoing]) -> None:
        """All of them are on disk when this returns, or none."""
        rows = [
            (vhost, _bytes(m.exchange), _bytes(m.routing_key), encode_properties(m.properties), m.body)
            for m in messages
        ]
        with self._writing() as database:
            database.execute(f"PRAGMA max_page_count = {max(1, int(self._limit) // _PAGE_BYTES)}")
            columns = "vhost, exchange, routing_key, properties, body"
            database.executemany(f"INSERT INTO entries ({columns}) VALUES (?, ?, ?, ?, ?)", rows)

    def waiting(self, vhost: str, *, after: int, due_by: float) -> list[Entry]:
        """The next batch to send."""
        return self._batch("refusal IS NULL AND vhost = ? AND id > ? AND due <= ?", vhost, after, due_by)

    def has_waiting(self, vhost: str, *, due_by: float) -> bool:
        query = "SELECT 1 FROM entries WHERE refusal IS NULL AND vhost = ? AND due <= ? LIMIT 1"
        with self._opened() as database:
            return bool(database.execute(query, [vhost, due_by]).fetchall())

    def entries(self) -> Iterator[Entry]:
        after = 0
        while batch := self._batch("id > ?", after):
            yield from batch
            after = batch[-1].id

    def depth(self) -> Depth:
        query = "SELECT (SELECT count(*) FROM entries), count(*) FROM entries WHERE refusal IS NULL"
        with self._opened() as database:
            [(total, waiting)] = database.execute(query)
        return Depth(waiting, total - waiting)

    def record(self, *, sent: Iterable[int], postponed: dict[int, float], refused: dict[int, str]) -> None:
        with self._writing() as database:
            database.executemany("DELETE FROM entries WHERE id = ?", zip(sent))
            database.executemany(
                "UPDATE entries SET nacks = nacks + 1, due = ? WHERE id = ?",
                [(due, entry) for entry, due in postponed.items()],
            )
            database.executemany(
                "UPDATE entries SET refusal = ? WHERE id = ?",
                [(why, entry) for entry, why in refused.items()],
            )

    def restore_set_aside(self, vhost: str) -> None:
        change = "UPDATE entries SET refusal = NULL, nacks = 0, due = 0 WHERE refusal NOT NULL AND vhost = ?"
        with self._writing() as database:
            database.execute(change, [vhost])

    def discard_set_aside(self, ids: Iterable[int]) -> None:
        """All of them, or none."""
        with self._writing() as database:
            for entry in ids:
                if not database.execute(
                    "DELETE FROM entries WHERE id = ? AND refusal NOT NULL", [entry]
                ).rowcount:
                    raise SpoolError(f"Entry {entry} is not among those set aside. Nothing was discarded.")

    def claim(self, vhost: str, holder: str, seconds: float) -> bool:
        """Take or renew the turn to drain. A turn lapses, since its holder may have been killed."""
        with self._writing() as database:
            return bool(
                database.execute(
                    """INSERT INTO drains VALUES (:vhost, :holder, :now, :seconds) ON CONFLICT (vhost)
                    DO UPDATE SET holder = :holder, renewed = :now, seconds = :seconds
                    WHERE holder = :holder OR abs(:now - renewed) > seconds""",
                    {"vhost": vhost, "holder": holder, "now": time.time(), "seconds": seconds},
                ).rowcount
            )

    def release(self, holder: str) -> None:
        with self._writing() as database:
            database.execute("DELETE FROM drains WHERE holder = ?", [holder])

    def _batch(self, condition: str, *values: object) -> list[Entry]:
        query = f"{_SELECT} WHERE {condition} ORDER BY id LIMIT {_BATCH_SIZE}"
        batch, size = [], 0
        with self._opened() as database, closing(database.execute(query, values)) as rows:
            for row in rows:
                batch.append(_entry(*row))
                size += len(batch[-1].message.body)
                if size > _BATCH_BYTES:
                    break
        return batch

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        path = self.folder / FILE_NAME
        try:
            with _open_lock, closing(sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None)) as database:
                yield database
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                limit = f"its limit is {self._limit:,} bytes"
                raise SpoolError(f"The spool in {self.folder} or its disk is full ({limit}).") from None
            raise SpoolError(f"Cannot use the spool {path}: {error}") from None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._opened() as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")


def _create(database: sqlite3.Connection) -> None:
    database.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
    database.execute("PRAGMA auto_vacuum = FULL")
    database.execute("BEGIN IMMEDIATE")
    if not database.execute("PRAGMA user_version").fetchone()[0]:  # another process may have been first
        for statement in _SCHEMA:
            database.execute(statement)
    database.execute("COMMIT")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _entry(number: int, vhost: str, nacks: int, refusal: str | None, *message: Any) -> Entry:
    exchange, routing_key = (name.decode(errors="surrogateescape") for name in message[:2])
    outgoing = Outgoing(exchange, routing_key, decode_properties(message[2]), message[3])
    return Entry(number, vhost, nacks, refusal, outgoing)
