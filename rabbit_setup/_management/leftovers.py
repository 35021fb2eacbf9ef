"""What a killed replacement or rename has left in a vhost. What a running apply has locked is not left."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rabbit_setup._generated.holding import Holding, traced_vhosts
from rabbit_setup._management.counts import VhostQueues
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.session import Session
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import counted, quoted

CURE = "Apply the same files again."


class Leftover(NamedTuple):
    id: str
    """As a plan calls it."""
    subject: Key
    message: str
    is_urgent: bool


def read_leftovers(session: Session, vhost: str, listing: VhostQueues) -> list[Leftover]:
    try:
        exchanges = session.rows("exchanges", vhost, query="disable_stats=true&columns=name")
    except NotFoundError:
        return []
    ours = [name for name in listing.names if name.startswith(MOVE_PREFIX)]
    names = [*ours, *(row["name"] for row in exchanges)]
    # The mark of a finished rename can stay for weeks, and is not worth a snapshot.
    if not any(name.startswith(MOVE_PREFIX) and not name.endswith((".renamed", ".lock")) for name in names):
        return []
    return list(leftovers(session.snapshot([vhost]), listing.count_apart(ours, over_amqp=False)))


def leftovers(snapshot: Snapshot, held: Mapping[str, Counts]) -> Iterator[Leftover]:
    """For a snapshot of one vhost. `held` are our own queues there, the locks included."""

    def is_locked(key: Key) -> bool:
        lock = Holding(key).lock
        return lock.name in held or lock in snapshot.resources

    stopped = [key for key in snapshot.replacements if not is_locked(key)]
    catching = [key for key in stopped if Holding(key).caught.name in held]
    if catching or not any(map(is_locked, snapshot.replacements)):
        for vhost in traced_vhosts(snapshot.resources):
            catches = (_catch(key, held[Holding(key).caught.name], snapshot) for key in catching)
            message = f"A replacement has left the vhost {quoted(vhost.name)} traced, which slows publishers."
            yield Leftover("left-traced", vhost, " ".join([message, *catches]), bool(catching))
    for key in stopped:
        message = f"A replacement of the {key.kind} {quoted(key.name)} stopped half way."
        yield Leftover(
            "unfinished-replacement", key, f"{message} Messages may not reach their consumers.", True
        )
    for old, new in snapshot.renaming.items():
        if not (is_locked(old) or is_locked(new)):
            message = f"A rename of {quoted(old.name)} to {quoted(new.name)} stopped half way."
            yield Leftover("unfinished-rename", old, message, False)


def _catch(queue: Key, caught: Counts, snapshot: Snapshot) -> str:
    catch = snapshot.resources.get(Holding(queue).caught)
    limit = catch["arguments"].get("x-max-length-bytes") if catch else None
    amount = (
        "an unknown number of messages" if caught.messages is None else counted(caught.messages, "message")
    )
    share = f", and is {caught.size / limit:.0%} full" if limit and caught.size is not None else ""
    return (
        f"Its catch for {quoted(queue.name)} holds {amount}{share}. "
        "Once it is full, what is published by name is lost if that queue is absent."
    )
