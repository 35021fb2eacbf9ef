"""What a migration would carry, what it would leave, and what stands in its way."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._generated.chain import step_of
from rabbit_setup._kinds.queue import QUEUE, STREAM
from rabbit_setup._management.counts import ready_bytes, require_running
from rabbit_setup._management.reader import read_alarms
from rabbit_setup._management.session import Session
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.errors import BrokerError, UsageError
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared, matches_glob
from rabbit_setup._transfers.carry.pairs import BrokerView, QueuePair, pairs_between
from rabbit_setup._transfers.migrate.feeders import Feeders, feeders_of


@dataclass(frozen=True)
class MigrationScope:
    declared: Declared
    from_vhost: str | None = None
    globs: Sequence[str] = ()

    def __post_init__(self) -> None:
        vhosts = [quoted(vhost.key.name) for vhost in self.declared.of_kind("vhost")]
        if len(self.declared.connections) > 1:
            raise UsageError("The files use several connections. Choose the new one with --connection.")
        if not vhosts:
            raise UsageError("The files declare no vhost.")
        if self.from_vhost is not None and len(vhosts) > 1:
            raise UsageError(f"--from-vhost is for one vhost. Choose from {listed(vhosts)} with --vhost.")
        for glob in self.globs:
            if not any(matches_glob(glob, queue.key.name) for queue in self.declared.of_kind("queue")):
                raise UsageError(f"--queue {quoted(glob)} matches no declared queue.")

    def old_vhost(self, vhost: str) -> str:
        return vhost if self.from_vhost is None else self.from_vhost

    def takes(self, *queues: Key) -> bool:
        return not self.globs or any(matches_glob(glob, key.name) for glob in self.globs for key in queues)


@dataclass(frozen=True)
class Survey:
    vhosts: Mapping[str, str]
    """The new name of each vhost that the old side has."""
    pairs: Sequence[QueuePair]
    left: Mapping[Key, str]
    """The old queues that have no pair, and why."""
    streams: Collection[Key]
    """Those of `left` that can never be proved empty."""
    missing: Sequence[Key]
    """The declared queues that the new side lacks."""
    feeders: Mapping[Key, Feeders]
    new: BrokerView

    @property
    def sources(self) -> list[Key]:
        return [pair.source for pair in self.pairs]


def survey(old_session: Session, new_session: Session, selection: MigrationScope) -> Survey:
    declared = selection.declared
    wanted = {selection.old_vhost(vhost.key.name): vhost.key.name for vhost in declared.of_kind("vhost")}
    old, new = (
        BrokerView(old_session.snapshot(wanted)),
        BrokerView(new_session.snapshot(list(wanted.values()))),
    )
    if not old.snapshot.vhosts:
        url, names = old_session.client.target.url, listed(map(quoted, wanted))
        raise BrokerError(f"{url} has no vhost {names}. If it has another name there, give --from-vhost.")

    namesakes = {queue.key: queue.key for queue in declared.of_kind("queue")}
    homes = {
        Key(old_session.connection, "queue", selection.old_vhost(source.vhost), source.name): target
        for source, target in (declared.renames | namesakes).items()
    }
    by_source = _pairs(old, new, homes)
    pairs, left = [], {}
    for key, queue in old.resources.items():
        is_ours = key.kind == "queue" and not QUEUE.is_brokers_own(queue)
        work_queue = old.work_queues.get(key, key)
        if is_ours and selection.takes(key, homes.get(work_queue, work_queue)):
            if reason := _why_left(queue, has_pair=key in by_source, is_declared=key in homes):
                left[key] = reason
            else:
                pairs.append(by_source[key])
    # What feeds another queue comes before it: the steps of delays, and then wait queues.
    pairs.sort(key=lambda pair: (-step_of(pair.source), pair.source == pair.source_work_queue))
    absent = (queue for queue in declared.of_kind("queue") if queue.key not in new.resources)
    missing = [queue.key for queue in absent if selection.takes(queue.key, _work_queue(queue))]
    vhosts = {name: new_name for name, new_name in wanted.items() if name in old.snapshot.vhosts}
    streams = {key for key in left if old.resources[key]["type"] == STREAM}
    feeders = feeders_of(old, [*left, *(pair.source for pair in pairs)])
    return Survey(vhosts, pairs, left, streams, missing, feeders, new)


def _work_queue(queue: Resource) -> Key:
    return queue.generated_by if queue.generated_by and queue.generated_by.kind == "queue" else queue.key


def _pairs(old: BrokerView, new: BrokerView, homes: Mapping[Key, Key]) -> dict[Key, QueuePair]:
    """By source. A queue goes to its home, unless it is part of a ladder on both sides."""
    found: dict[Key, QueuePair] = {}
    for source, target in homes.items():
        for pair in pairs_between(old, source, new, target):
            if pair.source == source:
                found.setdefault(source, pair)
            elif pair.source not in homes or homes[pair.source] in new.work_queues:
                found[pair.source] = pair
    return found


def _why_left(queue: Resource, *, has_pair: bool, is_declared: bool) -> str | None:
    if queue["type"] == STREAM:
        return "It is a stream."
    if not has_pair:
        return "The new side lacks it." if is_declared else "The files lack it."
    return "It is auto-delete, so reading it would delete it." if queue["auto_delete"] else None


def obstacles(
    old: Session, new: Session, found: Survey, counts: Mapping[Key, Counts], *, follows: bool
) -> Iterator[str]:
    """`counts` are those of the sources."""
    if found.missing:
        names = listed(f"{quoted(key.name)} in {quoted(key.vhost)}" for key in found.missing)
        yield f"The new side lacks {names}. Run apply first."
    if alarms := read_alarms(new.client):
        yield f"The new side has an alarm: {listed(alarms)}."
    yield from dict.fromkeys(pair.obstacle for pair in found.pairs if pair.obstacle)
    loaded: dict[Key, list[QueuePair]] = {}
    for pair in found.pairs:
        if counts[pair.source].ready:
            loaded.setdefault(pair.target, []).append(pair)
    for target in new.leaderless(loaded):
        yield f"The new {quoted(target.name)} has no leader."
    for target, pairs in loaded.items():
        require_running(new, target)
        yield from _lack_of_room(old, new, pairs, counts, follows)


def _lack_of_room(
    old: Session, new: Session, pairs: Sequence[QueuePair], counts: Mapping[Key, Counts], follows: bool
) -> Iterator[str]:
    target, settings = pairs[0].target, pairs[0].goal.drops.by_amount
    if not settings:
        return
    ready, consumers = sure_counts(new.amqp(target.vhost), target.name)
    if follows and consumers:  # they make room as it goes
        return
    needed = {"max-length": ready + sum(counts[pair.source].ready or 0 for pair in pairs)}
    if "max-length-bytes" in settings:
        sizes = [ready and ready_bytes(new, target), *(ready_bytes(old, pair.source) for pair in pairs)]
        needed["max-length-bytes"] = sum(filter(None, sizes))
    for key, amount in needed.items():
        if amount > settings.get(key, amount):
            yield (
                f"The new {quoted(target.name)} has {key} {settings[key]:,}, and needs {amount:,}. "
                "Raise it, or start a consumer there and add --follow."
            )
