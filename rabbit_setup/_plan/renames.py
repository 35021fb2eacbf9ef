"""`renamed_from`: the step that makes a rename, and what the old queue keeps until it is gone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rabbit_setup._generated.holding import Holding
from rabbit_setup._generated.ladder import recognise
from rabbit_setup._kinds.binding import destination_of, redirected, slot_of, source_of
from rabbit_setup._kinds.permission import PERMISSION
from rabbit_setup._kinds.queue import QUEUE, STREAM
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.plan import PlannedStep, Rename, Step
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.diff import compare
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing.patterns import exactly, names_in
from rabbit_setup._routing.router import Router


def with_marked_renames(declared: Declared, snapshot: Snapshot) -> dict[Key, Key]:
    """By old queue, the new one: what the files say, and what the broker remembers of earlier files."""
    renames = dict(declared.renames)
    marked = {**snapshot.renamed, **snapshot.renaming}
    onward = {**marked, **declared.renames}
    for old, home in marked.items():
        # Its new queue may have been renamed since, and marks may form a circle.
        for _ in onward:
            if home in declared.resources or home not in onward:
                break
            home = onward[home]
        if old not in declared.resources and old not in renames and home in declared.resources:
            renames[old] = home
    return renames


def pending_renames(declared: Declared, snapshot: Snapshot) -> list[Rename]:
    """Those whose old queue, or a part of its ladder, is still there."""
    live, renames = snapshot.resources, with_marked_renames(declared, snapshot)
    with_ladder = {part.owner for part in recognise(live).values()} if renames else set()
    return [
        Rename(old, new, tuple(_old_rights(old, new, declared, old in with_ladder)))
        for old, new in renames.items()
        if old in live or old in with_ladder
    ]


def loose_ends(declared: Declared, snapshot: Snapshot) -> tuple[list[Resource], list[Diagnostic]]:
    """Of the renames that the files do not go on with: the marks that can go, and what cannot be left so."""
    renames, stale, found = with_marked_renames(declared, snapshot), [], []
    for is_begun, marks in ((False, snapshot.renamed), (True, snapshot.renaming)):
        for old, new in marks.items():
            if (
                old.vhost_key not in declared.scopes
                or renames.get(old) == renames.get(new, new)
                or new in renames
            ):
                continue
            is_named = old in declared.resources or old in renames
            if new not in snapshot.resources or (is_named and new in declared.resources):
                mark = Holding(old).renaming if is_begun else Holding(old).renamed
                stale += [Resource(mark, {})] if is_named and old not in renames else []
            elif is_named or is_begun:
                message = (
                    f"A rename of {old.address()} to {quoted(new.name)} is "
                    f"{'under way' if is_begun else 'made'}, "
                    f"and these files leave {quoted(new.name)} out, with its bindings and its messages."
                )
                cure = (
                    f"Apply the files that have it. To undo it, give {quoted(old.name)} `renamed_from: "
                    f"{new.name}`."
                )
                found.append(
                    diagnose(
                        "unfinished-rename", None, message, cure, severity="error" if is_named else "warning"
                    )
                )
    return stale, found


def is_taken_over(binding: Resource, old: Key, live: Router) -> bool:
    """Whether a binding of the new queue stands for one that the old queue still has."""
    twin, exchange_type = redirected(binding, old), live.type_of(source_of(binding))
    slot = slot_of(twin, exchange_type)
    return any(
        b.key == twin.key or (slot and slot_of(b, exchange_type) == slot) for b in live.bindings_to(old)
    )


def _old_rights(old: Key, new: Key, declared: Declared, has_ladder: bool) -> Iterator[tuple[str, str, str]]:
    """What those who consume the new queue may do with it, they may do with the old one."""
    for permission in declared.of_kind(PERMISSION.name):
        if permission.key.vhost_key == new.vhost_key and new.name in declared.setting(
            permission.key, "consume", ()
        ):
            granted = {right: _split(permission[right])[0] for right in PERMISSION.defaults}
            needed = [(right, old.name) for right, names in granted.items() if new.name in names]
            needed += [("write", LadderNames(old.name).resend)] if has_ladder else []
            yield from (
                (permission.key.name, right, name) for right, name in needed if name not in granted[right]
            )


def _split(pattern: str) -> tuple[list[str], str]:
    """The names in a compiled permission, and what follows them for Messenger's delay queues."""
    first, *rest = pattern.split("|^")  # in a name, `^` is escaped
    return names_in(first), "|^".join(["", *rest])


def changes_with_renames(wanted: Resources, renames: Sequence[Rename], snapshot: Snapshot) -> list[Step]:
    """The creates, updates, replacements and renames."""
    widened = dict(wanted)
    for rename in renames:
        for user, right, name in rename.rights:
            if permission := widened.get(rename.new.sibling(PERMISSION.name, user)):
                names, rest = _split(permission[right])
                pattern = exactly([*names, name]) + rest
                widened[permission.key] = replace(
                    permission, attributes={**permission.attributes, right: pattern}
                )
    live = snapshot.resources
    steps = {step.key: step for step in compare(widened, live)}
    router = Router(live, snapshot.cluster.version)
    moving = {(rename.new, rename.old) for rename in renames}
    for old, new, *_ in renames:
        # An earlier rename's old queue follows the queue that it was renamed to.
        if old not in live or (new, snapshot.renaming.get(old, snapshot.renamed.get(old))) in moving:
            continue
        if new not in live or snapshot.renamed.get(old) != new or old in snapshot.renaming:
            step = steps.get(new) or Step("rename", new, live[new], wanted[new])
            steps[new] = replace(
                step, action="replace" if step.action == "replace" else "rename", renames=old
            )
        else:
            # The old queue keeps these until the new one has consumers.
            for step in [
                s for s in steps.values() if s.key.kind == "binding" and destination_of(s.resource) == new
            ]:
                if is_taken_over(step.resource, old, router):
                    del steps[step.key]
    return list(steps.values())


def without_old_rights(permission: Resource, rename: Rename) -> Resource:
    patterns = dict(permission.attributes)
    for user, right, name in rename.rights:
        names, rest = _split(patterns[right])
        if user == permission.key.name and exactly(names) + rest == patterns[right]:
            patterns[right] = exactly(set(names) - {name}) + rest
    return replace(permission, attributes=patterns)


def obstacles(transition: Transition, steps: Sequence[PlannedStep]) -> Iterator[Diagnostic]:
    for step in steps:
        if step.renames and (
            fault := _fault(step, transition.snapshot.resources[step.renames], transition.snapshot)
        ):
            message = f"{quoted(step.renames.name)} cannot be renamed to {quoted(step.key.name)}: {fault[0]}."
            origin = step.resource.origin
            yield diagnose("not-changeable", origin.at("renamed_from") if origin else None, message, fault[1])


def _fault(step: PlannedStep, old: Resource, snapshot: Snapshot) -> tuple[str, str] | None:
    """What is wrong, and its cure."""
    if step.action == "replace" or old.key in snapshot.replacements:
        return "one of the two is to be replaced", "Apply that first, without renamed_from."
    if old.attributes.get("type") == STREAM or old["auto_delete"] or QUEUE.is_brokers_own(old):
        return "its messages cannot be taken out", "Remove renamed_from, and let its consumers empty it."
    if step.counts and step.counts.no_amqp:
        return f"there is no AMQP access ({step.counts.no_amqp})", "Give the right --amqp-url."
    return None
