"""Replace an exchange, or a queue whose messages cannot be carried: delete, create, and restore the rest."""

from collections.abc import Collection

from rabbit_setup._apply.access import Access
from rabbit_setup._apply.journal import UndoneError, create, delete
from rabbit_setup._apply.removal import delete_queue
from rabbit_setup._kinds.exchange import EXCHANGE
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import listed
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.diff import is_current
from rabbit_setup._plan.holding import Holding, Marker, as_if_finished, unfinished


def recreate(access: Access, step: Step, doomed: Collection[Key], *, may_drop: bool) -> None:
    """`doomed` is what the plan deletes anyway, and which may not fit the new object."""
    client = access.client
    snapshot = access.session.snapshot([step.key.vhost])
    markers = unfinished(snapshot.resources)
    live = snapshot.resources.get(step.key)
    was = markers[step.key].was if step.key in markers else live
    if was is None:
        raise UndoneError("It was deleted meanwhile. Plan again.")
    view = as_if_finished(snapshot.resources, markers)
    dependents = Dependents(view, snapshot.cluster.version)
    attached = dependents.of(step.key)
    taken_along = [*attached, *dependents.vanishing(attached)]
    earlier = markers[step.key].restore if step.key in markers else ()
    # Bindings to an exclusive queue can be made only by its own connection.
    restore = {
        r.key: r
        for r in [*earlier, *taken_along]
        if r.key != step.key and r.key not in doomed and not r.facts.get("internal")
    }
    # What the delete takes along is first written down on the broker, where the next run can find it.
    arguments = Marker(was, tuple(restore.values())).arguments()
    record = Resource(
        Holding(step.key).record, EXCHANGE.from_file({"type": "fanout", "arguments": arguments})
    )
    create(client, [record])

    wanted = Resource(step.key, {**was.attributes, **step.resource.attributes})
    if live and not is_current(wanted, live):
        try:
            if step.key.kind == "queue":
                delete_queue(access, live, may_lose=True, may_drop=may_drop)
            else:
                delete(client, [live])
        except UndoneError:
            delete(client, [record])
            raise
    try:
        create(client, [wanted])
    except RejectedError as error:
        create(client, [was, *restore.values()])
        delete(client, [record])
        raise BrokerError(f"{error} It is declared as it was, with its bindings.") from None
    refused = []
    for resource in sorted(restore.values(), key=lambda resource: resource.key.kind != "exchange"):
        try:
            create(client, [resource])
        except RejectedError as error:
            refused.append(f"{resource.key.address()} ({error})")
    if refused:
        raise BrokerError(f"It could not get back {listed(refused, 3)}. Prune those, or undo the change.")
    delete(client, [record])
