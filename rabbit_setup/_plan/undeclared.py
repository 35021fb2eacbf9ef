"""What becomes of each live object that the files do not declare."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from rabbit_setup._frameworks import messenger
from rabbit_setup._generated.parts import recognise
from rabbit_setup._generated.roles import Part, Role
from rabbit_setup._kinds import KINDS, subject_of
from rabbit_setup._kinds.binding import destination_of, redirected, source_of
from rabbit_setup._kinds.exchange import CONSISTENT_HASH
from rabbit_setup._kinds.links import link_ends
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.plan import MASS_DELETE, Hazard, Step
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.topology import EVERY_SECTION, Declared, Scope
from rabbit_setup._plan.diff import compare, deletion
from rabbit_setup._plan.draining import borrowed_sinks, ways_to_drain
from rabbit_setup._plan.intent import Remarks
from rabbit_setup._plan.renames import with_marked_renames

_MASS_DELETE_ABOVE = 10
_EVERYTHING = Scope({EVERY_SECTION: ["*"]})


@dataclass
class Undeclared:
    deletions: list[Step] = field(default_factory=list)
    unmanaged: list[Key] = field(default_factory=list)
    cleanup: list[Resource] = field(default_factory=list)
    owned_queues: list[Key] = field(default_factory=list)
    """The live work queues that the files own, declared or not."""
    draining: list[Step] = field(default_factory=list)
    """What the last messages of undeclared chains need."""


def belongs_to_login(key: Key, login: str) -> bool:
    """The user that we are logged in as, or one of its permissions."""
    return KINDS[key.kind].user_of(key) == login


def pruned_vhosts(declared: Declared, live: Resources) -> list[Key]:
    covers = declared.root_scope.covers
    return [k for k in live if k.kind == "vhost" and k not in declared.resources and covers("vhosts", k.name)]


def sort_undeclared(declared: Declared, snapshot: Snapshot, *, prune: bool) -> Undeclared:
    live = snapshot.resources
    scopes = {**declared.scopes, **dict.fromkeys(pruned_vhosts(declared, live) if prune else (), _EVERYTHING)}
    in_reach = partial(_in_reach, declared, scopes, snapshot.cluster.login, _messengers_own(declared, live))
    undeclared = list(in_reach(r for key, r in live.items() if key not in declared.resources))
    if not undeclared:
        return Undeclared()
    parts = recognise(live)
    owners = {key: part.owner for key, part in parts.items()}
    # These are never pruned, nor are their bindings and the parts of their ladders.
    left_unfinished = snapshot.replacements.keys() - declared.resources.keys()
    spared = left_unfinished | _shovel_queues(live, scopes, declared, prune=prune)
    weighted, renames = _on_hash_rings(declared, live), with_marked_renames(declared, snapshot)
    work_queues = in_reach(r for key, r in live.items() if key.kind == "queue" and key not in parts)
    result = Undeclared(owned_queues=[r.key for r, scope in work_queues if _is_owned(r, None, scope)])
    for resource, scope in undeclared:
        key, part, subject = resource.key, parts.get(resource.key), subject_of(resource)
        source = source_of(resource) if key.kind == "binding" else key
        is_owned = _is_owned(resource, owners.get(subject), scope)
        is_spared = source in left_unfinished or spared.intersection((subject, owners.get(subject)))
        is_second_weight = (source, subject) in weighted and resource["routing_key"].isdecimal()
        if new := renames.get(part.owner if part else owners.get(subject, subject)):
            _leave_to_rename(
                resource, part, new, declared, result, prune=prune and scope.covers("queues", new.name)
            )
        elif part and part.owner in declared.resources and part.role is not Role.ERROR:
            _retire(resource, part, declared, result)
        elif key.kind == "binding" and declared.is_apps(subject):
            continue
        elif ((prune and is_owned) or is_second_weight) and not is_spared:
            result.deletions.append(deletion(resource, owners.get(key)))
        else:
            result.unmanaged.append(key)
    _let_chains_drain(declared, snapshot, owners, result)
    return result


def _let_chains_drain(
    declared: Declared, snapshot: Snapshot, owners: Mapping[Key, Key], result: Undeclared
) -> None:
    ways = ways_to_drain(declared.resources, snapshot, {step.key for step in result.deletions})
    result.draining = compare(ways, snapshot.resources)
    result.deletions = [step for step in result.deletions if step.key not in ways]
    # A chain outlasts those that it drops for, however empty it is.
    needed = {
        owners[sink] for sink in borrowed_sinks(ways.values()) & owners.keys() - declared.resources.keys()
    }
    result.cleanup = [part for part in result.cleanup if owners.get(part.key) not in needed]


def _in_reach(
    declared: Declared,
    scopes: Mapping[Key, Scope],
    login: str,
    of_messenger: Collection[Key],
    resources: Iterable[Resource],
) -> Iterator[tuple[Resource, Scope]]:
    """Those that the files have a say in, each with the scope that judges it."""
    for resource in resources:
        key, kind = resource.key, KINDS[resource.key.kind]
        scope = scopes.get(key.vhost_key) if kind.in_vhost else declared.root_scope
        if scope is None or kind.is_brokers_own(resource) or belongs_to_login(key, login):
            continue
        is_ours = kind.in_vhost or (kind.is_ownable and _is_owned(resource, None, scope))
        if is_ours and kind.subject(resource) not in of_messenger:
            yield resource, scope


def _messengers_own(declared: Declared, live: Resources) -> set[Key]:
    """What it declares only when it first needs it. That goes only with its vhost."""
    own = {key for key, resource in live.items() if messenger.is_delay_queue(resource)}
    own |= messenger.delay_exchanges(declared.resources)
    return {key for key in own if key.vhost_key in declared.resources and key not in declared.resources}


def _on_hash_rings(declared: Declared, live: Resources) -> set[tuple[Key, Key]]:
    """The ends of declared bindings on consistent-hash exchanges. A second weight would overrule ours."""
    rings = {
        key
        for key, exchange in live.items()
        if key.kind == "exchange" and declared.resources.get(key, exchange)["type"] == CONSISTENT_HASH
    }
    bindings = declared.of_kind("binding") if rings else ()
    return {(source_of(b), destination_of(b)) for b in bindings if source_of(b) in rings}


def _leave_to_rename(
    resource: Resource, part: Part | None, new: Key, declared: Declared, result: Undeclared, *, prune: bool
) -> None:
    """The old queue, a binding into it, or a part of its ladder. A binding is judged as the new queue's."""
    if resource.key.kind != "binding":
        result.cleanup.append(resource)
    elif prune and not (part or declared.is_apps(new) or redirected(resource, new).key in declared.resources):
        result.deletions.append(deletion(resource))


def _retire(resource: Resource, part: Part, declared: Declared, result: Undeclared) -> None:
    """A part that a declared ladder or chain no longer has. Routes go now; what messages need waits."""
    shorthand = declared.shorthands.get(part.owner, "")
    is_needed_last = part.owner.kind == "exchange" and not shorthand
    if part.role is Role.ROUTE or (part.role is Role.POLICY and not is_needed_last):
        result.deletions.append(deletion(resource, part.owner, shorthand))
    elif part.role is not Role.WAY_BACK:
        result.cleanup.append(resource)


def _is_owned(resource: Resource, owner: Key | None, scope: Scope) -> bool:
    section, name = KINDS[resource.key.kind].name_in_scope(resource)
    if owner is None:
        return scope.covers(section, name)
    # The error queue's fanout stays if the queue does.
    is_ignored = scope.ignores("queues" if name == LadderNames(owner.name).error else section, name)
    return scope.covers(KINDS[owner.kind].section, owner.name) and not is_ignored


def _shovel_queues(live: Resources, scopes: dict[Key, Scope], declared: Declared, *, prune: bool) -> set[Key]:
    """A shovel declares its own queues. They are left for as long as it stays."""
    queues = set()
    for key in (key for key in live if key.kind == "parameter"):
        scope = scopes.get(key.vhost_key)
        if key in declared.resources or not (prune and scope and _is_owned(live[key], None, scope)):
            queues |= {end.key for end in link_ends(live[key]) if end.key.kind == "queue"}
    return queues


def with_riders(deletions: Sequence[Step]) -> list[Step]:
    """Mark the bindings that go with their destination."""
    doomed = {step.key for step in deletions}
    subjects = ((step, subject_of(step.resource)) for step in deletions)
    return [replace(s, goes_with=key) if key != s.key and key in doomed else s for s, key in subjects]


def note_mass_deletion(
    deletions: Sequence[Step], owned_queues: Collection[Key], remarks: Mapping[Key, Remarks]
) -> None:
    """A number of queues that looks like a slip, in one vhost or in all."""
    queues = [step.key for step in deletions if step.key.kind == "queue" and not step.part_of]
    going, owned = (Counter(key.vhost for key in keys) for keys in (queues, owned_queues))
    for key in queues:
        for count, total in ((going[key.vhost], owned[key.vhost]), (len(queues), len(owned_queues))):
            if count > _MASS_DELETE_ABOVE and 3 * count > total:
                others = [hazard for hazard in remarks[key].hazards if hazard.name != MASS_DELETE]
                remarks[key].hazards = [
                    Hazard(MASS_DELETE, f"{count:,} of {total:,} owned queues would go"),
                    *others,
                ]
                break
