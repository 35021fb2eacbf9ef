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
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._routing.policies import Policies


def clean_up(session: Session, retired: Collection[Key], edited: Collection[Key], journal: Journal) -> None:
    """`edited` are the owners that this run changed: messages may be on their way to their parts."""
    snapshot = session.snapshot({key.vhost for key in retired})
    live, version = dict(snapshot.resources), snapshot.cluster.version
    ladders, dependents = recognise(live), Dependents(live, version)
    busy = {*edited, *snapshot.replacements}
    parts = [live[key] for key in retired if key in ladders and busy.isdisjoint((key, ladders[key].owner))]
    chains: dict[Key, list[Resource]] = defaultdict(list)
    for part in (part for part in parts if ladders[part.key].owner.kind == "exchange"):
        chains[ladders[part.key].owner].append(part)
    queues = [part for part in parts if part.key.kind == "queue"]
    parts = [part for part in parts if ladders[part.key].owner not in chains]

    def is_fed(key: Key) -> bool:
        roles = (ladders[b.key].role if b.key in ladders else None for b in dependents.bindings(key))
        return any(role is not Role.WAY_BACK for role in roles)

    unfed = [queue for queue in queues if not is_fed(queue.key)]
    counts = prove_empty(session, [queue.key for queue in unfed], on_wait=journal.waiting)
    empty = {key for key, held in counts.items() if held.is_proved_empty}
    for own in chains.values():
        # A message in one step needs every smaller one, so they go together.
        if empty.issuperset(part.key for part in own if part.key.kind == "queue"):
            _remove_chain(session, own, journal)
    unfed = [queue for queue in unfed if ladders[queue.key].owner not in chains]
    for queue in unfed:
        if queue.key in empty:
            try:
                delete_queue(session, queue)
            except RolledBackError:
                continue
            journal.cleaned.append(live.pop(queue.key).key)

    policies = Policies(live.values(), version)
    onward = {
        key: policies.effective(resource).get(KINDS[key.kind].onward_setting)
        for key, resource in live.items()
        if is_destination(key)
    }

    users = Counter(key.sibling("exchange", name) for key, name in onward.items() if isinstance(name, str))
    waiting = {ladders[queue.key].owner for queue in unfed if queue.key in live}

    def is_in_use(exchange: Key) -> bool:
        if users[exchange] or is_fed(exchange):
            return True
        # While messages wait, a worker that gets them may still resend.
        return ladders[exchange].owner in waiting and ladders[exchange].role is not Role.STEP_EXCHANGE

    # By name, `Q.dead` comes before its alternate exchange, `Q.dead.first`.
    for exchange in sorted(
        (part for part in parts if part.key.kind == "exchange"), key=lambda part: part.key
    ):
        if not is_in_use(exchange.key):
            delete(session.client, [exchange])
            users[exchange.key.sibling("exchange", str(onward[exchange.key]))] -= 1
            journal.cleaned.append(exchange.key)


def _remove_chain(session: Session, parts: list[Resource], journal: Journal) -> None:
    """Queues first, in the order that messages pass them: one that turns up after all still gets through."""
    with suppress(RolledBackError):
        for part in sorted(parts, key=lambda r: (r.key.kind != "queue", -step_of(r.key), r.key.name)):
            if part.key.kind == "queue":
                delete_queue(session, part)
            else:
                delete(session.client, [part])
            journal.cleaned.append(part.key)


def remove_stale_marks(session: Session, cleanup: Iterable[Resource], journal: Journal) -> None:
    """What a transfer has left behind that is over: the mark of a rename, or the tracing of a vhost."""
    for key in (resource.key for resource in cleanup if resource.key.name.startswith(MOVE_PREFIX)):
        with journal.writing():
            if key.name == TRACE_RECORD:
                Firehose(session, key.vhost_key).release()
            else:
                delete(session.client, [Resource(key, {})])
        journal.cleaned.append(key)
