"""The renames whose old queue is still on the broker, whatever the files say."""

from contextlib import suppress
from typing import NamedTuple

from rabbit_setup._generated.holding import is_rename_mark, take_rename_marks
from rabbit_setup._kinds.binding import BINDING
from rabbit_setup._management.counts import VhostQueues
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Key


class RenameStatus(NamedTuple):
    old: str
    new: str
    is_interrupted: bool
    ready: int | None
    """In the old queue."""


def unfinished_renames(session: Session, vhost: Key, queues: VhostQueues) -> list[RenameStatus]:
    rows = []
    with suppress(NotFoundError):
        for row in session.client.rows("exchanges", vhost.name, query="disable_stats=true&columns=name"):
            if is_rename_mark(row["name"]):
                rows += session.client.rows("exchanges", vhost.name, row["name"], "bindings", "source")
    marks = filter(None, (BINDING.from_wire(vhost.connection, row) for row in rows))
    made, begun = take_rename_marks({mark.key: mark for mark in marks})
    renames = made | begun
    counts = queues.count([old.name for old in renames])
    return [
        RenameStatus(old.name, new.name, old in begun, counts[old.name].ready)
        for old, new in sorted(renames.items())
    ]
