"""The changes between two versions of the files. With no broker to count on, each hazard is a possibility."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rabbit_setup._generated.ladder import Role, recognise
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import Changeset, Hazard, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Cluster, Snapshot
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import NEWEST
from rabbit_setup._plan.changes import explained, finish_deletions
from rabbit_setup._plan.diff import deletion
from rabbit_setup._plan.hazards import Assessment
from rabbit_setup._plan.renames import changes_with_renames, pending_renames
from rabbit_setup._plan.transition import Transition
from rabbit_setup._plan.undeclared import sort_undeclared
from rabbit_setup._routing.messages import route_message

_NOT_OWNED = "`owns` does not cover it, so apply leaves it on the broker even with --prune."
_OF_APP = "Its destination is declared by an application, so apply leaves it on the broker."


def snapshot_of(old: Declared, new: Declared) -> Snapshot:
    return Snapshot(
        "", Cluster("", new.rabbitmq or NEWEST, "", frozenset()), old.resources, is_from_files=True
    )


def plan_against(old: Declared, new: Declared) -> Changeset:
    """What an apply with --prune would do to a broker that equals the old files."""
    snapshot = snapshot_of(old, new)
    renames = pending_renames(new, snapshot)
    changes = changes_with_renames(new.resources, renames, snapshot)
    unpruned, pruned = (sort_undeclared(new, snapshot, prune=prune) for prune in (False, True))
    queues = [queue.key for queue in old.of_kind("queue") if not queue.generated_by]
    everything = [*pruned.deletions, *_left_by_prune(old, new, {step.key for step in pruned.deletions})]
    transition = Transition(snapshot, [*changes, *finish_deletions(everything, queues)])
    steps = Assessment(Transition(snapshot, explained(transition, new))).assessed(None)
    # An object that stays can be a risk too, and the apply may not prune, or may own only a part.
    others: dict[Key, list[Hazard]] = defaultdict(list)
    for kept in (unpruned, pruned) if everything else ():
        deletions = finish_deletions(kept.deletions, kept.owned_queues)
        steps_then = explained(Transition(snapshot, [*changes, *deletions]), new)
        for step in Assessment(Transition(snapshot, steps_then)).assessed(None):
            others[step.key] += step.hazards
    return Changeset(
        steps=tuple(_with_more(step, others[step.key]) for step in steps),
        cleanup=tuple(pruned.cleanup),
        renames=tuple(renames),
        diagnostics=tuple(_lost_routes(old, transition)),
        several_connections=old.has_several_connections or new.has_several_connections,
    )


def _left_by_prune(old: Declared, new: Declared, pruned: set[Key]) -> Iterator[Step]:
    """A reviewer still wants to see them go from the files."""
    parts = recognise(old.resources)
    for key, resource in old.resources.items():
        part = parts.get(key)
        is_retired = part and part.queue in new.resources and part.role is not Role.ERROR
        subject = part.queue if part else destination_of(resource) if key.kind == "binding" else key
        if not (key in new.resources or key in pruned or is_retired or subject in new.renames):
            why = _OF_APP if key.kind == "binding" and new.is_apps(destination_of(resource)) else _NOT_OWNED
            notes = () if resource.generated_by or _is_owned_whole(resource, new) else (why,)
            yield replace(deletion(resource), part_of=resource.generated_by, notes=notes)


def _is_owned_whole(resource: Resource, new: Declared) -> bool:
    """In a vhost that the files no longer declare, the vhost's own step says whether it stays."""
    return KINDS[resource.key.kind].in_vhost and resource.key.vhost_key not in new.scopes


def _with_more(step: Step, hazards: list[Hazard]) -> Step:
    named = {hazard.name for hazard in step.hazards}
    more = {hazard.name: hazard for hazard in hazards if hazard.name not in named}
    return replace(step, hazards=(*step.hazards, *more.values())) if more else step


def _lost_routes(old: Declared, transition: Transition) -> Iterator[Diagnostic]:
    """The keys under the old `routes` are what applications really publish."""
    for vhost in old.of_kind("vhost"):
        for route in old.setting(vhost.key, "routes", ()):
            message = route_message(vhost.key, route)
            if lost := set(transition.before.trace(message).queues) - set(
                transition.after.reachable(message)
            ):
                harm = (
                    f"The key {quoted(message.routing_key)} on {quoted(route['exchange'])} "
                    f"no longer reaches {listed(quoted(queue.name) for queue in sorted(lost))}."
                )
                yield diagnose("lost-route", None, harm, "Make sure that this is meant.", severity="warning")
