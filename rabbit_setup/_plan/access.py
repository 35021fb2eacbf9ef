"""The hazard `revokes-access`."""

from collections.abc import Iterator

from rabbit_setup._kinds import KINDS, is_destination
from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES
from rabbit_setup._model.clients import named
from rabbit_setup._model.plan import REVOKES_ACCESS, Hazard, Step
from rabbit_setup._model.resource import split_name
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._plan.facts import Facts
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing.patterns import compiled, permits


def hazards(step: Step, transition: Transition, facts: Facts) -> Iterator[Hazard]:
    return (Hazard(REVOKES_ACCESS, reason) for reason in _reasons(step, transition, facts))


def _reasons(step: Step, transition: Transition, facts: Facts) -> Iterator[str]:
    match step.key.kind, step.action:
        case "user" | "permission", "delete":
            yield "it is deleted"
        case "user", "update":
            assert step.before
            had = step.before.attributes.get("tags", ())
            if lost := set(had) - set(step.resource.attributes.get("tags", had)):
                yield f"it loses the tag {listed(sorted(lost))}"
            is_login = step.key.name == transition.snapshot.cluster.login
            if is_login and any(field.path == ("password_hash",) for field in step.fields):
                yield "it is the login in use, whose password will stop working"
            elif any(
                field.path[0] in ("password", "password_hash") and field.before for field in step.fields
            ):
                clients = facts.clients_of(step.key.name)
                if clients is None:
                    yield "its password changes, and clients that still have the old one cannot connect again"
                elif clients:
                    yield (
                        "its password changes, and these cannot connect again with the old one: "
                        f"{named(clients)}"
                    )
        case "permission", "update":
            if lost_rights := _lost_rights(step, transition):
                yield f"it loses {listed(lost_rights, 3)}"
        # With no topic permission every key is allowed, so creating one restricts and deleting one frees.
        case "topic_permission", "create" if not _is_for_newcomers(step, transition):
            if any(pattern != ".*" for pattern in step.resource.attributes.values()):
                yield "it could use every routing key on this exchange, and now only those that match"
        case "topic_permission", "update" if any(field.after != ".*" for field in step.fields):
            yield "it may lose routing keys"


def _is_for_newcomers(step: Step, transition: Transition) -> bool:
    """Whether the user, its permission or the exchange is new, so that nobody has anything to lose."""
    permission = step.key.sibling("permission", split_name(step.key.name)[0])
    needed = (step.key.vhost_key, permission, *KINDS[step.key.kind].needs(step.resource))
    return any(key in transition.by_key and transition.by_key[key].action == "create" for key in needed)


def _lost_rights(step: Step, transition: Transition) -> list[str]:
    assert step.before and step.after
    inside = (resource.key for resource in transition.dependents.of(step.key.vhost_key))
    names = {key.name for key in inside if is_destination(key) and transition.stays(key)}
    in_order = [*sorted(names - BUILT_IN_EXCHANGES.keys()), *BUILT_IN_EXCHANGES]
    lost = []
    for right in (difference.path[0] for difference in step.fields):
        old, new = step.before[right], step.after[right]
        if compiled(old) is None:
            lost.append(f"{right} on whatever {quoted(old)} matches")
        lost += [
            f"{right} on {quoted(name or 'amq.default')}"
            for name in in_order
            if permits(old, name) and not permits(new, name)
        ]
    return lost
