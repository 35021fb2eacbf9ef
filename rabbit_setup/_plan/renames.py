"""`renamed_from`: the step that makes a rename, and what the old queue keeps until it is gone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rabbit_setup._generated.ladder import recognise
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


def pending_renames(declared: Declared, snapshot: Snapshot) -> list[Rename]:
    """Those whose old queue, or a part of its ladder, is still there."""
    live = snapshot.resources
    with_ladder = {part.queue for part in recognise(live).values()} if declared.renames else set()
    return [
        Rename(old, new, tuple(_old_rights(old, new, declared, old in with_ladder)))
        for old, new in declared.renames.items()
        if old in live or old in with_ladder
    ]


def _old_rights(old: Key, new: Key, declared: Declared, has_ladder: bool) -> Iterator[tuple[str, str, str]]:
    """What those who consume the new queue may do with it, they may do with the old one."""
    for permission in declared.of_kind(PERMISSION.name):
        if permission.key.vhost_key == new.vhost_key and new.name in declared.setting(
            permission.key, "consume", ()
        ):
            granted = {right: names_in(permission[right]) for right in PERMISSION.defaults}
            needed = [(right, old.name) for right, names in granted.items() if new.name in names]
            needed += [("write", LadderNames(old.name).resend)] if has_ladder else []
            yield from (
                (permission.key.name, right, name) for right, name in needed if name not in granted[right]
            )


def changes_with_renames(wanted: Resources, renames: Sequence[Rename], snapshot: Snapshot) -> list[Step]:
    """The creates, updates, replacements and renames."""
    widened = dict(wanted)
    for rename in renames:
        for user, right, name in rename.rights:
            if permission := widened.get(rename.new.sibling(PERMISSION.name, user)):
                pattern = exactly([*names_in(permission[right]), name])
                widened[permission.key] = replace(
                    permission, attributes={**permission.attributes, right: pattern}
                )
    live = snapshot.resources
    steps = {step.key: step for step in compare(widened, live)}
    for old, new, *_ in renames:
        if old in live and (new not in live or snapshot.renamed.get(old) != new):
            step = steps.get(new) or Step("rename", new, live[new], wanted[new])
            steps[new] = replace(
                step, action="replace" if step.action == "replace" else "rename", renames=old
            )
    return list(steps.values())


def without_old_rights(permission: Resource, rename: Rename) -> Resource:
    patterns = dict(permission.attributes)
    for user, right, name in rename.rights:
        if user == permission.key.name and exactly(names := names_in(patterns[right])) == patterns[right]:
            patterns[right] = exactly(set(names) - {name})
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
