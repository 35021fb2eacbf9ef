"""Replace an exchange, or a queue whose messages cannot be carried: delete, create, and restore the rest."""

from collections.abc import Collection, Iterable

from rabbit_setup._generated.holding import Holding, marker_arguments
from rabbit_setup._kinds import is_current
from rabbit_setup._kinds.binding import destination_of, has_void_value, redirected
from rabbit_setup._kinds.exchange import EXCHANGE
from rabbit_setup._management.deleting import delete_queue
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._management.journal import RolledBackError, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Marker, Snapshot
from rabbit_setup._model.text import listed
from rabbit_setup._plan.dependents import Dependents


def recreate(session: Session, step: Step, doomed: Collection[Key], *, may_drop: bool) -> None:
    """`doomed` is what the plan deletes anyway, and which may not fit the new object."""
    client, snapshot = session.client, session.snapshot([step.key.vhost])
    live, earlier = snapshot.resources.get(step.key), snapshot.replacements.get(step.key)
    if live is None:
        raise RolledBackError("It was deleted meanwhile. Plan again.")
    was = earlier.was if earlier else live
    wanted = Resource(step.key, {**was.attributes, **step.resource.attributes})
    along = _taken_along(step.key, snapshot)
    if any(map(has_void_value, along)):
        try:
            session.amqp(step.key.vhost)
        except BrokerError as error:
            raise RolledBackError(
                f"Only AMQP can restore its binding on a header's presence. {error}"
            ) from None
    # What the delete takes along is first written down on the broker, where the next run can find it.
    arguments = marker_arguments(Marker(was, tuple(along)))
    record = Resource(
        Holding(step.key).record, EXCHANGE.from_file({"type": "fanout", "arguments": arguments})
    )
    if not live.is_absent and not is_current(wanted, live):
        # A record cannot be edited, so an earlier one makes way, once all that it lists is back.
        if earlier and not _restore(session, along, snapshot):
            delete(client, [record])
        create(session, [record])
        try:
            if step.key.kind == "queue":
                delete_queue(session, live, may_lose=True, may_drop=may_drop)
            else:
                delete(client, [live])
        except RolledBackError:
            delete(client, [record])
            raise
    try:
        create(session, [wanted])
    except RejectedError as error:
        create(session, [was])
        if not _restore(session, along, snapshot):
            delete(client, [record])
        raise BrokerError(f"{error} It is declared as it was, with its bindings.") from None
    if refused := _restore(session, (r for r in along if r.key not in doomed), snapshot):
        raise BrokerError(f"It could not get back {listed(refused, 3)}. Prune those, or undo the change.")
    delete(client, [record])


def _taken_along(subject: Key, snapshot: Snapshot) -> list[Resource]:
    dependents = Dependents(snapshot.resources, snapshot.cluster.version)
    attached = dependents.of(subject)
    promised = snapshot.replacements[subject].restore if subject in snapshot.replacements else ()
    found = [
        *(r for r in promised if r.key in snapshot.resources),
        *attached,
        *dependents.vanishing(attached),
    ]
    # Bindings to an exclusive queue can be made only by its own connection.
    return list({r.key: r for r in found if r.key != subject and not r.facts.get("internal")}.values())


def _restore(session: Session, resources: Iterable[Resource], snapshot: Snapshot) -> list[str]:
    """Returns those that the broker refused."""
    refused = []
    for resource in sorted(resources, key=lambda resource: resource.key.kind != "exchange"):
        try:
            create(session, [_for_now(resource, snapshot)])
        except RejectedError as error:
            refused.append(f"{resource.key.address()} ({error})")
        except NotFoundError:
            # Its other end is being recreated too, and has this on its own record.
            if not _is_promised_twice(resource, snapshot):
                raise
    return refused


def _for_now(resource: Resource, snapshot: Snapshot) -> Resource:
    """While a queue is being moved, its holding queue takes its bindings."""
    marker = snapshot.replacements.get(destination_of(resource)) if resource.key.kind == "binding" else None
    is_moving = marker and marker.carries_messages
    return redirected(resource, Holding(destination_of(resource)).inbox) if is_moving else resource


def _is_promised_twice(resource: Resource, snapshot: Snapshot) -> bool:
    absent = (marker for key, marker in snapshot.replacements.items() if snapshot.resources[key].is_absent)
    return any(resource in marker.restore for marker in absent)
