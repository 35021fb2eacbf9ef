"""What becomes of each live object that the files do not declare."""

from dataclasses import dataclass, field, replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.parameter import SHOVEL
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource, Resources, split_name
from rabbit_setup._model.topology import EVERY_SECTION, Declared, Scope
from rabbit_setup._plan.diff import deletion
from rabbit_setup._plan.ladders import is_error_part, is_way_back, ladder_owners

_EVERYTHING = Scope({EVERY_SECTION: ["*"]})


@dataclass
class Undeclared:
    deletions: list[Step] = field(default_factory=list)
    unmanaged: list[Key] = field(default_factory=list)
    cleanup: list[Resource] = field(default_factory=list)
    owned_queues: list[Key] = field(default_factory=list)
    """The live work queues that the files own, declared or not."""


def is_logins(key: Key, login: str) -> bool:
    """The user that we are logged in as, or one of its permissions."""
    if key.kind == "topic_permission":
        return split_name(key.name)[0] == login
    return key.kind in ("user", "permission") and key.name == login


def pruned_vhosts(declared: Declared, live: Resources) -> list[Key]:
    covers = declared.root_scope.covers
    return [k for k in live if k.kind == "vhost" and k not in declared.resources and covers("vhosts", k.name)]


def sort_undeclared(
    declared: Declared, live: Resources, login: str, spared: set[Key], *, prune: bool
) -> Undeclared:
    """`spared` are never pruned, nor are the parts of their ladders and their bindings."""
    scopes = {**declared.scopes, **dict.fromkeys(pruned_vhosts(declared, live) if prune else (), _EVERYTHING)}
    owners = ladder_owners(live)
    spared = spared | _shovel_queues(live, scopes, declared, prune=prune)
    result = Undeclared()
    for key, resource in live.items():
        if key in declared.resources and key.kind != "queue":
            continue
        kind, owner = KINDS[key.kind], owners.get(key)
        scope = scopes.get(key.vhost_key) if kind.in_vhost else declared.root_scope
        if scope is None or kind.is_brokers_own(resource) or is_logins(key, login):
            continue
        subject = destination_of(resource) if key.kind == "binding" else key
        is_owned = _is_owned(resource, owners.get(subject), scope)
        if key.kind == "queue" and is_owned and not owner:
            result.owned_queues.append(key)
        if key in declared.resources or not (kind.in_vhost or (is_owned and key.kind in ("user", "vhost"))):
            continue
        if owner in declared.resources and owner and not is_error_part(resource, owner):
            _retire(resource, owner, declared, result)
        elif prune and is_owned and not spared.intersection((subject, owners.get(subject))):
            result.deletions.append(replace(deletion(resource), part_of=owner))
        else:
            result.unmanaged.append(key)
    return result


def _retire(resource: Resource, owner: Key, declared: Declared, result: Undeclared) -> None:
    """A part that a declared queue's ladder no longer has. Routes go now; what may hold messages waits."""
    if resource.key.kind in ("queue", "exchange"):
        result.cleanup.append(resource)
    elif resource.key.kind == "policy" or not is_way_back(resource, owner):
        ladder = declared.ladders.get(owner)
        shorthand = ladder.origin.shorthand if ladder else ""
        result.deletions.append(replace(deletion(resource), part_of=owner, shorthand=shorthand))


def _is_owned(resource: Resource, owner: Key | None, scope: Scope) -> bool:
    section, name = KINDS[resource.key.kind].name_in_scope(resource)
    if owner is None:
        return scope.covers(section, name)
    # The error queue's fanout stays if the queue does.
    is_ignored = scope.ignores("queues" if name == LadderNames(owner.name).error else section, name)
    return scope.covers("queues", owner.name) and not is_ignored


def _shovel_queues(live: Resources, scopes: dict[Key, Scope], declared: Declared, *, prune: bool) -> set[Key]:
    """A shovel declares its own queues. They are left for as long as it stays."""
    queues = set()
    for key, resource in live.items():
        if (
            key.kind != "parameter"
            or split_name(key.name)[0] != SHOVEL
            or not isinstance(resource["value"], dict)
        ):
            continue
        scope = scopes.get(key.vhost_key)
        if key in declared.resources or not (prune and scope and _is_owned(resource, None, scope)):
            names = (resource["value"].get(end) for end in ("src-queue", "dest-queue"))
            queues |= {key.sibling("queue", name) for name in names if isinstance(name, str)}
    return queues
