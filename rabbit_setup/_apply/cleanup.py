"""Remove the retired parts of ladders, once nothing waits in them or leads to them."""

from collections.abc import Collection

from rabbit_setup._apply.access import Access
from rabbit_setup._apply.census import Census
from rabbit_setup._apply.journal import Journal, UndoneError, delete
from rabbit_setup._apply.removal import delete_queue
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._model.names import parse_step_exchange
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.ladders import is_way_back, ladder_owners
from rabbit_setup._routing.policies import Policies


def clean_up(access: Access, retired: Collection[Key], journal: Journal) -> None:
    snapshot = access.session.snapshot({key.vhost for key in retired})
    live, version = dict(snapshot.resources), snapshot.cluster.version
    owners, dependents = ladder_owners(live), Dependents(live, version)
    parts = [live[key] for key in retired if key in owners]

    unfed = [part for part in parts if part.key.kind == "queue" and not dependents.bindings(part.key)]
    loads = Census(access).prove(
        unfed, lambda n: journal.progress(f"Proving {counted(n, 'retired queue')} empty", 0, 0)
    )
    for queue in unfed:
        if loads[queue.key].is_proved_empty:
            try:
                delete_queue(access, queue, may_lose=False, may_drop=False)
            except UndoneError:
                continue
            journal.cleaned.append(live.pop(queue.key).key)

    policies = Policies(live.values(), version)
    onward = {
        key: policies.effective(resource).get("dead-letter-exchange" if key.kind == "queue" else ALTERNATE)
        for key, resource in live.items()
        if key.kind in ("queue", "exchange")
    }

    def is_in_use(exchange: Resource) -> bool:
        key, owner = exchange.key, owners[exchange.key]
        if any(name == key.name and user.vhost == key.vhost for user, name in onward.items()):
            return True
        if any(destination_of(b) == key or not is_way_back(b, owner) for b in dependents.bindings(key)):
            return True
        # While messages wait, a worker that gets them may still resend.
        return not parse_step_exchange(key.name) and any(
            q.key in live and owners[q.key] == owner for q in unfed
        )

    # By name, `Q.dead` comes before its alternate exchange, `Q.dead.first`.
    for exchange in sorted(
        (part for part in parts if part.key.kind == "exchange"), key=lambda part: part.key
    ):
        if not is_in_use(exchange):
            delete(access.client, [exchange])
            del onward[exchange.key]
            journal.cleaned.append(exchange.key)
