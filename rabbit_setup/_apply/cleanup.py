"""Remove the retired parts of ladders and chains, once nothing waits in them or leads to them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from rabbit_setup._generated.chain import step_of
from rabbit_setup._generated.holding import TRACE_RECORD
from rabbit_setup._generated.parts import recognise
from rabbit_setup._generated.roles import Role
from rabbit_setup._kinds import KINDS, is_destination
from rabbit_setup._management.counts import prove_empty
from rabbit_setup._management.deleting import delete_queue
from rabbit_setup._management.firehose import Firehose
from rabbit_setup._management.journal import Journal, RolledBackError, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._routing.policies import Policies


class _Retired:
    """The retired parts that this run may remove, and what the broker has around them."""

    def __init__(self, snapshot: Snapshot, retired: Collection[Key], edited: Collection[Key]) -> None:
        self.live, self.version = dict(snapshot.resources), snapshot.cluster.version
        self.known = known = recognise(self.live)
        self._dependents = Dependents(self.live, self.version)
        busy = {*edited, *snapshot.replacements}
        self.parts = [
            self.live[key] for key in retired if key in known and busy.isdisjoint((key, known[key].owner))
        ]
        self.unfed_queues = [p for p in self.parts if p.key.kind == "queue" and not self.is_fed(p.key)]

    def owned_by(self, kind: str) -> list[Resource]:
        return [part for part in self.parts if self.known[part.key].owner.kind == kind]

    def is_fed(self, key: Key) -> bool:
        parts = (self.known.get(binding.key) for binding in self._dependents.bindings(key))
        return any(part is None or part.role is not Role.WAY_BACK for part in parts)


def clean_up(session: Session, keys: Collection[Key], edited: Collection[Key], journal: Journal) -> None:
    """`edited` are the owners that this run changed: messages may be on their way to their parts."""
    retired = _Retired(session.snapshot({key.vhost for key in keys}), keys, edited)
    # One proof for both kinds, since it may have to wait for the statistics.
    counts = prove_empty(session, [queue.key for queue in retired.unfed_queues], on_wait=journal.waiting)
    empty = {key for key, held in counts.items() if held.is_proved_empty}
    _clean_up_chains(session, retired, empty, journal)
    _clean_up_ladders(session, retired, empty, journal)


def _clean_up_chains(session: Session, retired: _Retired, empty: set[Key], journal: Journal) -> None:
    chains: dict[Key, list[Resource]] = defaultdict(list)
    for part in retired.owned_by("exchange"):
        chains[retired.known[part.key].owner].append(part)
    for own in chains.values():
        # A message in one step needs every smaller one, so they go together.
        if empty.issuperset(part.key for part in own if part.key.kind == "queue"):
            _remove_chain(session, own, journal)


def _remove_chain(session: Session, parts: list[Resource], journal: Journal) -> None:
    """Queues first, in the order that messages pass them: one that turns up after all still gets through."""
    with suppress(RolledBackError):
        for part in sorted(parts, key=lambda r: (r.key.kind != "queue", -step_of(r.key), r.key.name)):
            if part.key.kind == "queue":
                delete_queue(session, part)
            else:
                delete(session.client, [part])
            journal.cleaned.append(part.key)


def _clean_up_ladders(session: Session, retired: _Retired, empty: set[Key], journal: Journal) -> None:
    parts, known, live = retired.owned_by("queue"), retired.known, dict(retired.live)
    unfed = [queue for queue in retired.unfed_queues if known[queue.key].owner.kind == "queue"]
    for queue in unfed:
        if queue.key in empty:
            with suppress(RolledBackError):
                delete_queue(session, queue)
                journal.cleaned.append(live.pop(queue.key).key)

    policies = Policies(live.values(), retired.version)
    onward = {
        key: policies.effective(resource).get(KINDS[key.kind].onward_setting)
        for key, resource in live.items()
        if is_destination(key)
    }

    users = Counter(key.sibling("exchange", name) for key, name in onward.items() if isinstance(name, str))
    waiting = {known[queue.key].owner for queue in unfed if queue.key in live}

    def is_in_use(exchange: Key) -> bool:
        if users[exchange] or retired.is_fed(exchange):
            return True
        # While messages wait, a worker that gets them may still resend.
        return known[exchange].owner in waiting and known[exchange].role is not Role.STEP_EXCHANGE

    # By name, `Q.dead` comes before its alternate exchange, `Q.dead.first`.
    exchanges = [part for part in parts if part.key.kind == "exchange"]
    for exchange in sorted(exchanges, key=lambda part: part.key):
        if not is_in_use(exchange.key):
            delete(session.client, [exchange])
            users[exchange.key.sibling("exchange", str(onward[exchange.key]))] -= 1
            journal.cleaned.append(exchange.key)


def remove_stale_marks(session: Session, cleanup: Iterable[Resource], journal: Journal) -> None:
    """What a transfer has left behind that is over: the mark of a rename, or the tracing of a vhost."""
    for key in (resource.key for resource in cleanup if resource.key.name.startswith(MOVE_PREFIX)):
        with journal.writing():
            if key.name == TRACE_RECORD:
                Firehose(session, key.vhost_key).release()
            else:
                delete(session.client, [Resource(key, {})])
        journal.cleaned.append(key)
