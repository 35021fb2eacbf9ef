"""Change a weight on a consistent-hash exchange, or a selector on a JMS topic exchange.

These keep one entry for several bindings, and removing any of those drops it. So all of them go, and then the
wanted one is made.
"""

from rabbit_setup._kinds.binding import BINDING, slot_of, source_of
from rabbit_setup._management.journal import create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Resource
from rabbit_setup._plan.transition import Transition


def refill_slot(session: Session, binding: Resource, transition: Transition) -> None:
    """Bring the bindings that share this one's entry to what the plan leaves."""
    exchange_type = transition.after.type_of(source_of(binding))
    wanted = {other.key: other for other in transition.in_slot_of(binding)}
    rows = session.client.rows(*BINDING.path_between(binding))
    between = filter(None, (BINDING.from_wire(binding.key.connection, row) for row in rows))
    listed = [other for other in between if slot_of(other, exchange_type) == slot_of(binding, exchange_type)]
    if {other.key for other in listed} == wanted.keys():
        return
    # The wanted one goes first: if the run is killed, the next must not find it listed and think all is well.
    delete(session.client, sorted(listed, key=lambda other: other.key not in wanted))
    # An auto-delete exchange goes with its last binding.
    vanished = transition.dependents.vanishing(listed)
    restored = (transition.after.resources[r.key] for r in vanished if transition.stays(r.key))
    create(session, [*restored, *wanted.values()])
