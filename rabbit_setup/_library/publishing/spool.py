"""Messages on disk, in a SQLite file that several processes may share."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from sqlite3 import Connection, OperationalError
from typing import Any, NamedTuple

from rabbit_setup._amqp.endpoint import File
from rabbit_setup._amqp.messages import Outgoing, decode_properties, encode_properties
from rabbit_setup._library.errors import SpoolError
from rabbit_setup._library.publishing.spool_file import PAGE_BYTES, DamageError, SpoolFile

DEFAULT_LIMIT = 2**30
WRONG_VHOST_CURE = "`rabbit-setup spool drain --from-vhost NAME` sends what was spooled for a misspelt vhost."

_BATCH_SIZE, _BATCH_BYTES = 200, 2 * 2**20
_SELECT = "SELECT id, vhost, nacks, refusal, exchange, routing_key, properties, body FROM entries"
_IS_ENTRY = "id = ? AND properties = ?"
# Part of the format: an entry that is set aside with this many `nacks` is not offered again.
_NO_TRIES_LEFT = 9
_IS_CURABLE = f"(refusal NOT NULL AND nacks < {_NO_TRIES_LEFT})"

EntryKey = tuple[int, bytes]
"""An entry's number and its properties. Numbers start again when the file is deleted or replaced."""


class SpoolRefusal(NamedTuple):
    """Why an entry is set aside."""

    text: str
    is_curable: bool
    """A binding, exchange or permission is missing, so the entry is offered again from time to time."""


class SpoolEntry(NamedTuple):
    id: int
    vhost: str
    nacks: int
    refusal: SpoolRefusal | None
    message: Outgoing
    key: EntryKey


class Depth(NamedTuple):
    waiting: int
    set_aside: int


class Spool:
    def __init__(
        self, folder: File, limit: int = DEFAULT_LIMIT, patience: float = 60, *, heals: bool = False
    ) -> None:
        self.folder = Path(folder).absolute()
        self.file = SpoolFile(self.folder, limit, patience, heals=heals)
        self._limit = limit
        self.file.run(lambda _: None, creates=True)

    def add(self, vhost: str, messages: Sequence[Outgoing]) -> None:
        """All of them are on disk when this returns, or none."""
        rows = [
            (vhost, _bytes(m.exchange), _bytes(m.routing_key), encode_properties(m.properties), m.body)
            for m in messages
        ]

        def insert(database: Connection) -> None:
            database.execute(f"PRAGMA max_page_count = {max(1, int(self._limit) // PAGE_BYTES)}")
            columns = "vhost, exchange, routing_key, properties, body"
            database.executemany(f"INSERT INTO entries ({columns}) VALUES (?, ?, ?, ?, ?)", rows)

        self.file.write(insert, creates=True)

    def to_send(self, vhost: str, *, after: int, due_by: float, with_curable: bool) -> list[SpoolEntry]:
        """The next batch. `with_curable` adds what was set aside for want of topology."""
        state = "refusal IS NULL AND due <= ?" + (f" OR {_IS_CURABLE}" if with_curable else "")
        return self._batch(f"({state}) AND vhost = ? AND id > ?", due_by, vhost, after)

    def has_waiting(self, vhost: str, *, due_by: float) -> bool:
        query = "SELECT 1 FROM entries WHERE refusal IS NULL AND vhost = ? AND due <= ? LIMIT 1"
        return bool(self._rows(query, vhost, due_by))

    def refused_since(self, vhost: str, since: float) -> tuple[int, str | None]:
        """How many have been set aside, and the refusal of one that topology can cure."""
        columns = f"count(*), min(CASE WHEN {_IS_CURABLE} THEN refusal END)"
        query = f"SELECT {columns} FROM entries WHERE refusal NOT NULL AND vhost = ? AND due >= ?"
        [(count, curable)] = self._rows(query, vhost, since)
        return count, curable

    def entries(self) -> Iterator[SpoolEntry]:
        after = 0
        while batch := self._batch("id > ?", after):
            yield from batch
            after = batch[-1].id

    def depth(self) -> Depth:
        query = "SELECT (SELECT count(*) FROM entries), count(*) FROM entries WHERE refusal IS NULL"
        [(total, waiting)] = self._rows(query)
        return Depth(waiting, total - waiting)

    def record(
        self,
        sent: Collection[EntryKey],
        postponed: Mapping[EntryKey, float],
        refused: Mapping[EntryKey, SpoolRefusal],
    ) -> None:
        nacks = f"CASE WHEN ? THEN min(nacks, {_NO_TRIES_LEFT - 1}) ELSE {_NO_TRIES_LEFT} END"

        def update(database: Connection) -> None:
            database.executemany(f"DELETE FROM entries WHERE {_IS_ENTRY}", sent)
            database.executemany(
                f"UPDATE entries SET nacks = nacks + 1, refusal = NULL, due = ? WHERE {_IS_ENTRY}",
                [(due, *key) for key, due in postponed.items()],
            )
            database.executemany(
                f"UPDATE entries SET refusal = ?, due = ?, nacks = {nacks} WHERE {_IS_ENTRY}",
                [(why.text, time.time(), why.is_curable, *key) for key, why in refused.items()],
            )

        if sent or postponed or refused:
            self.file.write(update)

    def clear_without_room(self, sent: Collection[EntryKey]) -> bool:
        """Delete these if they are all that there is. With no journal on disk, a crash could ruin others."""

        def clear(database: Connection) -> bool:
            database.execute("PRAGMA journal_mode = MEMORY")
            database.execute("BEGIN IMMEDIATE")
            with closing(database.execute("SELECT id, properties FROM entries")) as keys:
                if not all(key in sent for key in keys):
                    return False
            database.execute("DELETE FROM entries")
            database.execute("DELETE FROM drains")
            database.execute("COMMIT")
            return True

        return self.file.run(clear)

    def restore_set_aside(self, vhost: str) -> None:
        change = "UPDATE entries SET refusal = NULL, nacks = 0, due = 0 WHERE refusal NOT NULL AND vhost = ?"
        self._change(change, [vhost])

    def change_vhost(self, old: str, new: str) -> bool:
        """Whether any entry was for `old`. What that vhost refused, the new one may take."""
        change = "UPDATE entries SET vhost = ?, refusal = NULL, nacks = 0, due = 0 WHERE vhost = ?"
        return self._change(change, [new, old])

    def discard_set_aside(self, ids: Iterable[int]) -> None:
        """All of them, or none."""
        numbers = list(ids)

        def delete(database: Connection) -> None:
            for entry in numbers:
                if not database.execute(
                    "DELETE FROM entries WHERE id = ? AND refusal NOT NULL", [entry]
                ).rowcount:
                    raise SpoolError(
                        f"Entry {entry} is not among those set aside. Nothing was discarded. "
                        f"{WRONG_VHOST_CURE}"
                    )

        self.file.write(delete)

    def claim(self, vhost: str, holder: str, seconds: float) -> bool:
        """Take or renew the turn to drain. A turn lapses, since its holder may have been killed."""
        return self._change(
            """INSERT INTO drains VALUES (:vhost, :holder, :now, :seconds) ON CONFLICT (vhost)
            DO UPDATE SET holder = :holder, renewed = :now, seconds = :seconds
            WHERE holder = :holder OR abs(:now - renewed) > seconds""",
            {"vhost": vhost, "holder": holder, "now": time.time(), "seconds": seconds},
        )

    def release(self, holder: str) -> None:
        self._change("DELETE FROM drains WHERE holder = ?", [holder])

    def _change(self, statement: str, values: Any) -> bool:
        return self.file.write(lambda database: database.execute(statement, values).rowcount > 0)

    def _rows(self, query: str, *values: object) -> list[Any]:
        return self.file.run(lambda database: database.execute(query, values).fetchall())

    def _batch(self, condition: str, *values: object) -> list[SpoolEntry]:
        query = f"{_SELECT} WHERE {condition} ORDER BY id LIMIT {_BATCH_SIZE}"

        def read(database: Connection) -> list[SpoolEntry]:
            batch, size = [], 0
            try:
                with closing(database.execute(query, values)) as rows:
                    for row in rows:
                        batch.append(entry_of(*row))
                        size += len(batch[-1].message.body)
                        if size > _BATCH_BYTES:
                            break
            except OperationalError as error:
                if hasattr(error, "sqlite_errorcode"):
                    raise
                raise DamageError("an entry's text is not UTF-8") from None
            return batch

        return self.file.run(read)


def entry_of(number: int, *columns: Any) -> SpoolEntry:
    match columns:
        case (str(vhost), int(nacks), refusal, bytes(exchange), bytes(key), bytes(properties), bytes(body)):
            message = Outgoing(_text(exchange), _text(key), decode_properties(properties), body)
            why = None if refusal is None else SpoolRefusal(refusal, nacks < _NO_TRIES_LEFT)
            return SpoolEntry(number, vhost, nacks, why, message, (number, properties))
    raise DamageError(f"entry {number} is garbled")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
