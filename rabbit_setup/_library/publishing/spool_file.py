"""The spool's SQLite file: making it, waiting for it, and replacing it when it is damaged."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from rabbit_setup._library.errors import SpoolError
from rabbit_setup._library.options import log

T = TypeVar("T")

FILE_NAME = "spool.sqlite3"
FORMAT = 1
PAGE_BYTES = 4096

_LAST_PLAUSIBLE_FORMAT = 99
_GLANCE_SECONDS = 0.05
_SCHEMA = (
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        vhost TEXT NOT NULL,
        nacks INTEGER NOT NULL DEFAULT 0,
        due REAL NOT NULL DEFAULT 0,  -- after a nack, when to try again; after a refusal, when that was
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

# SQLite's file locks go wrong in a child that inherits an open database. So it is opened for one step at
# a time, and a fork waits for that step to end.
_open_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_open_lock.acquire, after_in_parent=_open_lock.release, after_in_child=_open_lock.release
    )


class DamageError(Exception):
    """A step raises it for damage that SQLite does not notice."""


class UnwritableError(SpoolError):
    """The file may be sound, but its disk takes no more."""


def damaged_files(folder: Path) -> list[Path]:
    """Those that were replaced and have not been salvaged, oldest first."""
    return sorted(folder.glob("damaged-*.sqlite3"))


class SpoolFile:
    """`patience` is how long a step waits for other processes. Without `heals`, damage raises SpoolError."""

    def __init__(self, folder: Path, limit: int, patience: float, *, heals: bool) -> None:
        self._folder = folder
        self._path = folder / FILE_NAME
        self._limit = limit
        self._patience = patience
        self._heals = heals

    def run(self, step: Callable[[sqlite3.Connection], T], *, creates: bool = False) -> T:
        """The step may be begun several times. Unless it `creates`, a deleted file reads as an empty one."""
        deadline = time.monotonic() + self._patience
        has_healed = False
        while True:
            identity = self._identity()
            try:
                with _open_lock, closing(self._connect(creates)) as database:
                    self._prepare(database)
                    return step(database)
            except (sqlite3.Error, DamageError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if self._is_damage(error, code):
                    if has_healed or not self._heals:
                        raise SpoolError(
                            f"The spool {self._path} is damaged ({error}). {self.cure}"
                        ) from None
                    self._keep_damaged(identity, error)
                    has_healed = True
                elif code != sqlite3.SQLITE_BUSY or time.monotonic() + 2 * _GLANCE_SECONDS > deadline:
                    raise self._explained(error, code) from None
                else:
                    time.sleep(_GLANCE_SECONDS / 5)  # outside the lock, so that other threads get a turn

    def write(self, step: Callable[[sqlite3.Connection], T], *, creates: bool = False) -> T:
        """One transaction, which is on disk when this returns."""

        def transaction(database: sqlite3.Connection) -> T:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            result = step(database)
            database.execute("COMMIT")
            return result

        return self.run(transaction, creates=creates)

    @property
    def cure(self) -> str:
        return f"Run `rabbit-setup spool salvage` on {self._folder} to save what can be read."

    def _connect(self, creates: bool) -> sqlite3.Connection:
        if creates:
            try:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise SpoolError(f"Cannot make the spool folder {self._folder}: {error.strerror}") from None
        path = self._path if creates or self._identity() is not None else ":memory:"
        return sqlite3.connect(path, _GLANCE_SECONDS, isolation_level=None)

    def _prepare(self, database: sqlite3.Connection) -> None:
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if not 0 <= version <= _LAST_PLAUSIBLE_FORMAT:
            raise DamageError("its version is garbled")
        if version > FORMAT:
            raise SpoolError(f"The spool in {self._folder} is from a later rabbit-setup. Upgrade to use it.")
        if not version:
            database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            database.execute("PRAGMA auto_vacuum = FULL")
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("PRAGMA user_version").fetchone()[0]:  # another process may be first
                if database.execute("SELECT 1 FROM sqlite_master").fetchall():
                    raise DamageError("it has lost its version")
                for statement in _SCHEMA:
                    database.execute(statement)
            database.execute("COMMIT")

    def _identity(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise SpoolError(f"Cannot use the spool {self._path}: {error.strerror}") from None

    def _is_damage(self, error: Exception, code: int) -> bool:
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_READONLY:
            return os.access(self._path, os.W_OK)  # then it is the header that forbids writing
        return (
            isinstance(error, DamageError)
            or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
            or str(error) == "unsupported file format"  # it has no code of its own
        )

    def _keep_damaged(self, identity: int | None, damage: Exception) -> None:
        kept = self._folder / f"damaged-{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{os.getpid()}.sqlite3"
        try:
            with _open_lock, suppress(FileNotFoundError):
                if self._identity() != identity:  # another thread or process has replaced it already
                    return
                self._path.rename(kept)
        except OSError as error:
            raise SpoolError(f"Cannot replace the damaged spool {self._path}: {error.strerror}") from None
        log.error("The spool is damaged (%s), and is kept as %s. %s", damage, kept.name, self.cure)

    def _explained(self, error: Exception, code: int) -> SpoolError:
        if code == sqlite3.SQLITE_BUSY:
            return SpoolError(f"Another process has held the spool {self._path} for {self._patience:g} s.")
        if code == sqlite3.SQLITE_FULL:
            limit = f"its limit is {self._limit:,} bytes"
            return UnwritableError(f"The spool in {self._folder} or its disk is full ({limit}).")
        # A quota, or a disk without room for one more file, gives these.
        kind = UnwritableError if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) else SpoolError
        return kind(f"Cannot use the spool {self._path}: {error}")
