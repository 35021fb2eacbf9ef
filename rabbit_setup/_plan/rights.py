"""What the login itself may read and change, and the permissions that it must first give itself."""

from collections.abc import Iterable, Iterator

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.permission import FULL_ACCESS
from rabbit_setup._kinds.user import user_key
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Attributes, Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.diff import step_for
from rabbit_setup._plan.intent import Comparison
from rabbit_setup._routing.patterns import compiled, permits


def _needed(step: Step) -> Iterator[tuple[str, str]]:
    """Pairs of a right and a name."""
    kind = KINDS[step.key.kind]
    yield from kind.rights_to_create(step.after) if step.after else kind.rights_to_delete(step.resource)
    if step.action == "replace":
        yield from (("read", step.key.name), ("write", step.key.name))


def uncovered(patterns: Attributes, steps: Iterable[Step]) -> list[tuple[str, str]]:
    """The rights that the steps need and the patterns certainly lack."""
    if patterns == FULL_ACCESS:
        return []
    needed = dict.fromkeys(pair for step in steps for pair in _needed(step))
    return [
        (right, name)
        for right, name in needed
        if compiled(patterns[right]) and not permits(patterns[right], name)
    ]


def current_patterns(permission: Key, snapshot: Snapshot) -> Attributes | None:
    """Whoever creates a vhost gets full access to it."""
    if permission.vhost_key not in snapshot.resources:
        return FULL_ACCESS
    live = snapshot.resources.get(permission)
    return live.attributes if live else None


def can_wait(own_permission: Step, steps: Iterable[Step], snapshot: Snapshot) -> bool:
    """Whether the other steps can be made before the login's permission changes."""
    patterns = current_patterns(own_permission.key, snapshot)
    others = (step for step in steps if step.key.vhost == own_permission.key.vhost)
    return patterns is not None and not uncovered(patterns, others)


def add_own_grants(comparison: Comparison, snapshot: Snapshot) -> None:
    """Even an administrator needs a permission to touch queues. Creating a vhost brings one."""
    login, live = snapshot.cluster.login, snapshot.resources
    if user_key(snapshot.connection, login) not in live:
        return
    planned = {step.key for step in comparison.steps}
    in_need = dict.fromkeys(k.vhost_key for k in sorted(planned) if KINDS[k.kind].write_tag == "management")
    missing = [vhost.sibling("permission", login) for vhost in in_need if vhost in live]
    grants = [
        step_for(Resource(key, FULL_ACCESS), None)
        for key in missing
        if key not in live and key not in planned
    ]
    note = "The login needs this to change the vhost's queues, exchanges and bindings."
    comparison.steps[:0] = filter(None, grants)
    for grant in filter(None, grants):
        comparison.remarks[grant.key].notes.append(note)


def vhosts_granted_soon(steps: Iterable[Step], snapshot: Snapshot) -> set[str]:
    """Those that the login can enter only once the plan is applied."""
    own = ("create", "permission", snapshot.cluster.login)
    return {step.key.vhost for step in steps if (step.action, step.key.kind, step.key.name) == own}


def unreadable(declared: Declared, snapshot: Snapshot) -> Iterable[Diagnostic]:
    """A plan that passed over part of the files would not be true."""
    first = {
        key.kind: r for key, r in reversed(list(declared.resources.items())) if key.kind in snapshot.unread
    }
    for name, resource in first.items():
        kind = KINDS[name]
        yield diagnose(
            "missing-rights",
            resource.origin.span if resource.origin else None,
            f"{quoted(snapshot.cluster.login)} may not read {kind.section}, so they cannot be compared.",
            f"Use a login with the {kind.read_tag} tag, or leave {kind.section} out of these files.",
        )
