"""Remove the retired parts of ladders, once nothing waits in them or leads to them."""

from collections import Counter
from collections.abc import Collection

from rabbit_setup._apply.access import Access
from rabbit_setup._apply.census import Census
from rabbit_setup._apply.journal import Journal, UndoneError, delete
from rabbit_setup._apply.removal import delete_queue
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._model.names import parse_step_exchange
from rabbit_setup._model.resource import Key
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

    users = Counter(key.sibling("exchange", name) for key, name in onward.items() if isinstance(name, str))
    waiting = {owners[queue.key] for queue in unfed if queue.key in live}

    def is_in_use(exchange: Key) -> bool:
        owner = owners[exchange]
        if users[exchange] or not all(
            is_way_back(binding, owner) for binding in dependents.bindings(exchange)
        ):
            return True
        # While messages wait, a worker that gets them may still resend.
        return owner in waiting and not parse_step_exchange(exchange.name)

    # By name, `Q.dead` comes before its alternate exchange, `Q.dead.first`.
    for exchange in sorted(
        (part for part in parts if part.key.kind == "exchange"), key=lambda part: part.key
    ):
        if not is_in_use(exchange.key):
            delete(access.client, [exchange])
            users[exchange.key.sibling("exchange", str(onward[exchange.key]))] -= 1
            journal.cleaned.append(exchange.key)
