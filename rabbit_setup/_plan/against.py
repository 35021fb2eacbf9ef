"""The changes between two versions of the files. With no broker to count on, each hazard is a possibility."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from rabbit_setup._generated.parts import recognise
from rabbit_setup._generated.roles import Role
from rabbit_setup._kinds import KINDS, subject_of
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._model.connection import HEADER_PREFIX, LOGINS
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import Changeset, Field, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.secret import Secret
from rabbit_setup._model.snapshot import Cluster, Snapshot
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import NEWEST
from rabbit_setup._plan.diff import deletion
from rabbit_setup._plan.facts import Facts
from rabbit_setup._plan.intent import Comparison, Intent, Remarks
from rabbit_setup._plan.planner import changeset_of, plan_cluster
from rabbit_setup._plan.renames import changes_with_renames, pending_renames
from rabbit_setup._plan.stamps import stamp_of_files
from rabbit_setup._plan.transition import Transition
from rabbit_setup._plan.undeclared import Undeclared, note_mass_deletion, sort_undeclared, with_riders
from rabbit_setup._routing.messages import route_message

_NOT_OWNED = "`owns` does not cover it, so apply leaves it on the broker even with --prune."
_OF_APP = "Its destination is declared by an application, so apply leaves it on the broker."


def plan_against(old: Declared, new: Declared) -> Changeset:
    """What an apply with --prune would do to a broker that equals the old files."""
    cluster = Cluster("", new.rabbitmq or NEWEST, "", frozenset())
    snapshot = Snapshot("", cluster, old.resources, is_from_files=True)
    unpruned, pruned = (sort_undeclared(new, snapshot, prune=prune) for prune in (False, True))
    remarks: dict[Key, Remarks] = defaultdict(Remarks)
    deletions = [*pruned.deletions, *_left_by_prune(old, new, {s.key for s in pruned.deletions}, remarks)]
    # An object that stays can be a risk too, and the apply may not prune, or may own only a part.
    for kept in (unpruned, pruned) if deletions else ():
        for step in plan_cluster(_Review(old, new, kept), snapshot, Facts()).steps:
            by_name = {hazard.name: hazard for hazard in (*remarks[step.key].hazards, *step.hazards)}
            remarks[step.key].hazards = list(by_name.values())
    queues = [queue.key for queue in old.of_kind("queue") if not queue.generated_by]
    everything = Undeclared(deletions, cleanup=pruned.cleanup, owned_queues=queues, draining=pruned.draining)
    plan = plan_cluster(_Review(old, new, everything, remarks), snapshot, Facts())
    changeset = changeset_of(
        [plan], several_connections=old.has_several_connections or new.has_several_connections
    )
    overridden = tuple(sorted(old.inputs.overridden | new.inputs.overridden))
    return replace(
        changeset,
        stamp=stamp_of_files(new),
        overridden=overridden,
        connections=tuple(_changed_connections(old, new)),
    )


def _changed_connections(old: Declared, new: Declared) -> Iterator[Field]:
    """They decide who is sent the login of the apply."""
    before, after = (
        {(name, key): value for name, c in side.connections.items() for key, value in c.settings.items()}
        for side in (old, new)
    )
    for path in sorted({*before, *after}):
        values = before.get(path), after.get(path)
        texts = [value and _setting_text(path[1], value) for value in values]
        if values[0] != values[1] or texts[0] != texts[1]:
            yield Field(path, texts[0], texts[1])


def _setting_text(key: str, setting: Secret) -> str:
    if setting.value is None or setting.is_uri or key in LOGINS or key.startswith(HEADER_PREFIX):
        return setting.reference or str(setting)
    return setting.value


@dataclass
class _Review(Intent):
    old: Declared
    new: Declared
    undeclared: Undeclared
    remarks: dict[Key, Remarks] = field(default_factory=lambda: defaultdict(Remarks))

    def compare(self, snapshot: Snapshot) -> Comparison:
        renames, deletions = pending_renames(self.new, snapshot), self.undeclared.deletions
        changes = changes_with_renames(self.new.resources, renames, snapshot)
        steps = [*changes, *self.undeclared.draining, *with_riders(deletions)]
        note_mass_deletion(deletions, self.undeclared.owned_queues, self.remarks)
        return Comparison(steps, self.remarks, self.new, cleanup=self.undeclared.cleanup, renames=renames)

    def findings(self, transition: Transition) -> Iterator[Diagnostic]:
        return _lost_routes(self.old, transition)


def _left_by_prune(
    old: Declared, new: Declared, pruned: set[Key], remarks: Mapping[Key, Remarks]
) -> Iterator[Step]:
    """A reviewer still wants to see them go from the files."""
    parts = recognise(old.resources)
    for key, resource in old.resources.items():
        part = parts.get(key)
        is_retired = part and part.owner in new.resources and part.role is not Role.ERROR
        subject = part.owner if part else subject_of(resource)
        if not (key in new.resources or key in pruned or is_retired or subject in new.renames):
            why = _OF_APP if key.kind == "binding" and new.is_apps(destination_of(resource)) else _NOT_OWNED
            if not (resource.generated_by or _is_owned_whole(resource, new)):
                remarks[key].notes.append(why)
            yield deletion(resource, resource.generated_by)


def _is_owned_whole(resource: Resource, new: Declared) -> bool:
    """In a vhost that the files no longer declare, the vhost's own step says whether it stays."""
    return KINDS[resource.key.kind].in_vhost and resource.key.vhost_key not in new.scopes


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
