"""Take a queue's retry ladder away, when a rename is over or a replacement is rolled back."""

from collections.abc import Collection

from rabbit_setup._management.counts import prove_quiet
from rabbit_setup._management.deleting import delete_queue
from rabbit_setup._management.journal import Journal, RolledBackError, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._routing.router import Router


def remove_if_idle(
    session: Session, doomed: Collection[Resource], view: Router, journal: Journal
) -> list[Key] | None:
    """Delete these queues and the parts around them, if all stay empty and unused. Returns the queues."""
    queues = [resource for resource in doomed if resource.key.kind == "queue"]
    counts = prove_quiet(session, [queue.key for queue in queues], on_wait=journal.waiting)
    if not all(held.is_proved_empty and held.takers == 0 for held in counts.values()):
        return None
    try:
        with journal.writing():
            for queue in queues:
                delete_queue(session, queue)
    except RolledBackError:
        return None
    own = {resource.key for resource in doomed}
    # Someone may listen on the error fanout. The headers exchanges go last: they mark the rest as ours.
    rest = [part for part in doomed if part.key.kind in ("exchange", "policy")]
    rest = [part for part in rest if all(binding.key in own for binding in view.bindings_from(part.key))]
    delete(session.client, sorted(rest, key=lambda part: part.attributes.get("type") == "headers"))
    return [queue.key for queue in queues]
