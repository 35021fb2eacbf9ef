"""The changes for one cluster, before their hazards are known."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.permission import FULL_ACCESS
from rabbit_setup._kinds.queue import CLASSIC, QUORUM, is_quorum, type_by_default
from rabbit_setup._kinds.user import user_key
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import MASS_DELETE, Field, Hazard, Rename, Step
from rabbit_setup._model.resource import Key, Resource, Resources, secrets_in
from rabbit_setup._model.snapshot import Marker, Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.diff import step_for
from rabbit_setup._plan.effects import with_effects
from rabbit_setup._plan.redeclare import with_declarers
from rabbit_setup._plan.renames import changes_with_renames, pending_renames
from rabbit_setup._plan.transition import Transition
from rabbit_setup._plan.undeclared import sort_undeclared

_MASS_DELETE_ABOVE = 10
_WITH_SECRETS = ("user", "parameter", "global_parameter")


@dataclass
class ClusterPlan:
    steps: list[Step]
    unmanaged: list[Key] = field(default_factory=list)
    cleanup: list[Resource] = field(default_factory=list)
    renames: list[Rename] = field(default_factory=list)
    not_compared: dict[Key, tuple[str, ...]] = field(default_factory=dict)
    skipped: dict[Key, str] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    shorthands: dict[Key, tuple[Field, ...]] = field(default_factory=dict)


def plan_changes(
    declared: Declared, snapshot: Snapshot, skipped: dict[Key, str], *, prune: bool
) -> ClusterPlan:
    """`declared` holds this cluster's objects only."""
    live, markers = snapshot.resources, snapshot.replacements
    wanted = {
        key: r
        for key, r in declared.resources.items()
        if key not in skipped and key.kind not in snapshot.unread
    }
    renames = pending_renames(declared, snapshot)
    changes = changes_with_renames(wanted, renames, snapshot)
    steps = [_with_type_hint(step, declared) for step in changes if step.key not in markers]
    undeclared = sort_undeclared(declared, snapshot, prune=prune)
    # Messages in a retired wait queue return only once its own replacement is finished.
    resumed = {
        **{
            part.key: Resource(part.key, part.attributes)
            for part in undeclared.cleanup
            if part.key in markers
        },
        **wanted,
    }
    steps += [
        _resumption(resumed[key], live[key], marker) for key, marker in markers.items() if key in resumed
    ]
    steps += finish_deletions(undeclared.deletions, undeclared.owned_queues)
    unset = {
        key: _unset_variables(r) for key, r in wanted.items() if key in live and key.kind in _WITH_SECRETS
    }
    return ClusterPlan(
        steps=[*own_grants(steps, snapshot), *steps],
        unmanaged=undeclared.unmanaged,
        cleanup=undeclared.cleanup,
        renames=renames,
        not_compared={key: names for key, names in unset.items() if names},
        skipped=skipped,
        diagnostics=[
            *unreadable(declared, snapshot),
            *_left_unfinished(markers.keys() - resumed.keys()),
            *_classic_by_default(steps, declared),
            *_not_crash_safe(declared, live),
            *_blind_spots(declared, snapshot, steps),
        ],
    )


def explained(transition: Transition, declared: Declared) -> list[Step]:
    """The steps with what only the files can tell, which a saved plan then carries."""
    return with_declarers(transition.with_steps(with_effects(transition, declared.resources)), declared)


def _unset_variables(resource: Resource) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for secret in secrets_in(resource.attributes) for name in secret.unset))


def _resumption(wanted: Resource, live: Resource, marker: Marker) -> Step:
    difference = step_for(wanted, live) or step_for(wanted, marker.was)
    fields = difference.fields if difference else ()
    return Step("replace", wanted.key, live, wanted, fields, part_of=wanted.generated_by, resumes=True)


def with_type(step: Step, snapshot: Snapshot) -> Resource:
    """A queue whose type the files leave open, with the type that it will get."""
    queue, vhost = step.resource, snapshot.resources.get(step.key.vhost_key)
    default = (vhost and vhost["default_queue_type"]) or snapshot.cluster.default_queue_type
    queue_type = step.before["type"] if step.before else type_by_default(queue.attributes, default)
    return replace(queue, attributes={"type": queue_type, **queue.attributes})


def _with_type_hint(step: Step, declared: Declared) -> Step:
    is_implied = step.key in declared.ladders and not (
        declared.names_type(step.key) or declared.is_apps(step.key)
    )
    if is_implied and step.before and step.before["type"] == CLASSIC != step.resource["type"]:
        return replace(
            step, notes=("With retry or error_queue a queue is quorum; `type: classic` keeps it classic.",)
        )
    return step


def _classic_by_default(steps: Iterable[Step], declared: Declared) -> Iterable[Diagnostic]:
    """An export has `default_queue_type: classic` even where nobody asked for it."""
    for step in steps:
        ladder = declared.ladders.get(step.key) if step.after else None
        if (
            ladder
            and not declared.is_apps(step.key)
            and not declared.names_type(step.key)
            and step.resource["type"] == CLASSIC
        ):
            message = (
                f"{quoted(step.key.name)} will be classic, by the vhost's default_queue_type, "
                "and a classic queue can lose a rejected message in a crash of the broker."
            )
            cure = "Set type: quorum on the queue, or type: classic if that is meant."
            if type_by_default(step.resource.attributes, QUORUM) == QUORUM:
                yield diagnose("classic-by-default", ladder.origin.span, message, cure, severity="warning")


def _not_crash_safe(declared: Declared, live: Resources) -> Iterable[Diagnostic]:
    """A policy for at-least-once would skip a classic queue, so it needs a type in the files."""
    for key, ladder in declared.ladders.items():
        if "type" not in declared.resources[key].attributes and key in live and is_quorum(live[key]):
            message = f"{quoted(key.name)} is quorum, but with no type given, a crash can lose its retries."
            cure = "Give it the type that its application sends, or give the vhost its default_queue_type."
            yield diagnose("type-left-open", ladder.origin.span, message, cure, severity="warning")


def finish_deletions(deletions: list[Step], owned_queues: Collection[Key]) -> list[Step]:
    """Mark the bindings that go with their destination, and a number of queues that looks like a slip."""
    doomed = {step.key for step in deletions}
    queues = [step.key for step in deletions if step.key.kind == "queue" and not step.part_of]
    going, owned = (Counter(key.vhost for key in keys) for keys in (queues, owned_queues))
    steps = []
    for step in deletions:
        if step.key.kind == "binding" and destination_of(step.resource) in doomed:
            step = replace(step, goes_with=destination_of(step.resource))
        elif step.key.kind == "queue" and not step.part_of:
            for count, total in (
                (going[step.key.vhost], owned[step.key.vhost]),
                (len(queues), len(owned_queues)),
            ):
                if count > _MASS_DELETE_ABOVE and 3 * count > total:
                    step = replace(
                        step, hazards=(Hazard(MASS_DELETE, f"{count:,} of {total:,} owned queues would go"),)
                    )
                    break
        steps.append(step)
    return steps


def own_grants(steps: Iterable[Step], snapshot: Snapshot) -> list[Step]:
    """Even an administrator needs a permission to touch queues. Creating a vhost brings one."""
    login, live = snapshot.cluster.login, snapshot.resources
    if user_key(snapshot.connection, login) not in live:
        return []
    planned = {step.key for step in steps}
    in_need = dict.fromkeys(k.vhost_key for k in sorted(planned) if KINDS[k.kind].write_tag == "management")
    missing = [vhost.sibling("permission", login) for vhost in in_need if vhost in live]
    grants = [
        step_for(Resource(key, FULL_ACCESS), None)
        for key in missing
        if key not in live and key not in planned
    ]
    note = "The login needs this to change the vhost's queues, exchanges and bindings."
    return [replace(grant, notes=(note,)) for grant in grants if grant]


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


def _left_unfinished(keys: Iterable[Key]) -> Iterable[Diagnostic]:
    for key in keys:
        message = f"A replacement of {key.address()} is under way, and these files do not declare it."
        cure = "Apply the files that do, which finishes it. Until then it is left alone."
        yield diagnose("unfinished-replacement", None, message, cure, severity="warning")


def _blind_spots(declared: Declared, snapshot: Snapshot, steps: list[Step]) -> Iterable[Diagnostic]:
    if not declared.resources:
        cure = "Check that they are the right files, and whole."
        yield diagnose("nothing-declared", None, "The files declare nothing.", cure, severity="warning")
    if "parameter" in snapshot.unread and any((s.action, s.key.kind) == ("delete", "queue") for s in steps):
        message = (
            f"{quoted(snapshot.cluster.login)} may not read shovels, so a pruned queue may be a shovel's."
        )
        cure = "List such queues under ignore, or use a login with the policymaker tag."
        yield diagnose("missing-rights", None, message, cure, severity="warning")
