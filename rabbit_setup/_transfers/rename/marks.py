"""What the broker remembers of a rename: one mark before its first write, another once it is made."""

from rabbit_setup._generated.holding import Holding, rename_mark
from rabbit_setup._management.journal import create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot


def mark_begun(session: Session, snapshot: Snapshot, old: Key, new: Key) -> None:
    if snapshot.renaming.get(old) != new:
        _write(session, Holding(old).renaming, old, new)


def mark_made(session: Session, snapshot: Snapshot, old: Key, new: Key) -> None:
    # A mark is written by deleting it first, so the other one must stand meanwhile.
    mark_begun(session, snapshot, old, new)
    _write(session, Holding(old).renamed, old, new)
    # A rename the other way, which this one undoes, is over too.
    over = [Holding(new).renamed, Holding(new).renaming, Holding(old).renaming]
    delete(session.client, [Resource(key, {}) for key in over])


def _write(session: Session, mark: Key, old: Key, new: Key) -> None:
    delete(session.client, [Resource(mark, {})])
    create(session, rename_mark(mark, old, new))
