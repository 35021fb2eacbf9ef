"""Replace an exchange, or a queue whose messages cannot be carried: delete, create, and restore the rest."""

from rabbit_setup._apply.access import Access
from rabbit_setup._apply.journal import UndoneError, create, delete
from rabbit_setup._apply.removal import delete_queue
from rabbit_setup._kinds.exchange import EXCHANGE
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Resource
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.diff import is_current
from rabbit_setup._plan.holding import Holding, Marker, as_if_finished, unfinished


def recreate(access: Access, step: Step, *, may_drop: bool) -> None:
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
        r.key: r for r in [*earlier, *taken_along] if r.key != step.key and not r.facts.get("internal")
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
    create(client, [wanted, *restore.values()])
    delete(client, [record])
