"""`plan --drift`: the objects that the files do not declare, and that matter to them all the same."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.exchange import CONSISTENT_HASH
from rabbit_setup._kinds.links import link_ends
from rabbit_setup._kinds.parameter import UPSTREAM, UPSTREAM_SET
from rabbit_setup._model.plan import Effect, Step, Stray
from rabbit_setup._model.resource import Key, Resource, Resources, split_name
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.diff import deletion
from rabbit_setup._plan.effects import effects_by_step
from rabbit_setup._plan.transition import Transition
from rabbit_setup._plan.undeclared import belongs_to_login, sort_undeclared, with_riders
from rabbit_setup._routing.patterns import permits
from rabbit_setup._routing.policies import POLICY_KINDS

_ADMINISTRATOR = "administrator"


def strays(declared: Declared, transition: Transition, unmanaged: Collection[Key]) -> list[Stray]:
    """`transition` holds the pending changes. What acts is judged as if they were made."""
    snapshot, after = transition.snapshot, transition.after.resources
    pruned = with_riders(sort_undeclared(declared, snapshot, prune=True).deletions)
    owned = {step.key: step for step in pruned if step.key not in transition.by_key}
    # The broker lists users and shovels for the whole cluster.
    elsewhere = (k for k in after if k.kind in ("user", "parameter") and k not in declared.resources)
    suspects = [
        after[key]
        for key in dict.fromkeys([*owned, *unmanaged, *elsewhere, *_with_live_settings(declared)])
        if key in after and not _is_ignored(after[key], declared)
        if not belongs_to_login(key, snapshot.cluster.login)
    ]
    policies = [deletion(resource) for resource in suspects if resource.key.kind in POLICY_KINDS]
    without = effects_by_step(Transition(replace(snapshot, resources=after), policies), declared.resources)
    effects = {key: tuple(e for e in found if e.is_declared) for key, found in without.items()}
    actors = _Actors(declared, after)
    found = (
        Stray(r, r.key in owned, tuple(actors.acts(r)), _in_force(effects.get(r.key, ()))) for r in suspects
    )
    return [s for s in found if s.acts or s.effects or _stands_alone(owned.get(s.resource.key), owned)]


def _in_force(removal: Sequence[Effect]) -> tuple[Effect, ...]:
    """What a policy does is the reverse of what its removal would."""
    return tuple(
        replace(e, field=replace(e.field, before=e.field.after, after=e.field.before)) for e in removal
    )


def _stands_alone(step: Step | None, owned: Collection[Key]) -> bool:
    """A queue stands for its ladder and its bindings, and a vhost for its contents."""
    if step is None:
        return False
    holders = (step.part_of, step.goes_with, step.key.vhost_key)
    return not any(holder in owned and holder != step.key for holder in holders)


def _with_live_settings(declared: Declared) -> Iterator[Key]:
    """These keep the tags and limits that the files leave out."""
    return (key for key in declared.resources if KINDS[key.kind].keeps_omitted)


def _is_ignored(resource: Resource, declared: Declared) -> bool:
    key, kind, root = resource.key, KINDS[resource.key.kind], declared.root_scope
    scope = declared.scopes.get(key.vhost_key) if kind.in_vhost else root
    return scope.ignores(*kind.name_in_scope(resource)) if scope else root.ignores("vhosts", key.vhost)


class _Actors:
    """How an undeclared object other than a policy acts on declared ones."""

    def __init__(self, declared: Declared, live: Resources) -> None:
        self._declared = declared.resources
        self._live = live
        self._in_vhost: dict[Key, list[Resource]] = defaultdict(list)
        for key, resource in declared.resources.items():
            if key.kind in ("queue", "exchange", "policy"):
                self._in_vhost[key.vhost_key].append(resource)

    def acts(self, resource: Resource) -> Iterator[str]:
        key = resource.key
        if key.kind == "binding":
            yield from self._binding(resource)
        elif key.kind == "permission":
            yield from self._permission(resource)
        elif key.kind == "topic_permission":
            user, exchange = split_name(key.name)
            if key.sibling("exchange", exchange) in self._declared:
                yield f"limits the keys that {quoted(user)} may use on the exchange {quoted(exchange)}"
        elif KINDS[key.kind].keeps_omitted:
            yield from self._settings(resource)
        elif key.kind == "parameter":
            yield from self._parameter(resource)

    def _settings(self, resource: Resource) -> Iterator[str]:
        declared = self._declared.get(resource.key)
        live = {k: v for k, v in resource.attributes.items() if not declared or k not in declared.attributes}
        if resource.key.kind == "user" and _ADMINISTRATOR in live.get("tags", ()):
            yield f"has the {_ADMINISTRATOR} tag, so it can change all that the files declare"
        for name, value in sorted(live.get("limits", {}).items()) if declared else ():
            # A negative limit is none.
            if value >= 0:
                yield f"has the limit {name} = {value}, which the files leave out"

    def _binding(self, binding: Resource) -> Iterator[str]:
        source, destination = source_of(binding), destination_of(binding)
        if destination in self._declared:
            yield f"routes messages from {quoted(source.name)} into the {_named(destination)}"
        elif source in self._declared and self._live[source]["type"] == CONSISTENT_HASH:
            yield f"takes a share of the keys of {quoted(source.name)} from its other queues"

    def _permission(self, permission: Resource) -> Iterator[str]:
        targets = sorted(self._in_vhost[permission.key.vhost_key], key=lambda r: bool(r.generated_by))
        names = dict.fromkeys(r.key.name for r in targets if r.key.kind != "policy")
        for right, pattern in permission.attributes.items():
            if reached := [quoted(name) for name in names if permits(pattern, name)]:
                yield f"grants {right} on {listed(reached, 3)}"

    def _parameter(self, parameter: Resource) -> Iterator[str]:
        for end in dict.fromkeys(link_ends(parameter)):
            if end.key in self._declared:
                act = "takes messages from" if end.is_source else "sends messages to"
                yield f"{act} the {_named(end.key)}"
        component, name = split_name(parameter.key.name)
        for policy in (
            self._in_vhost[parameter.key.vhost_key] if component in (UPSTREAM, UPSTREAM_SET) else ()
        ):
            definition = policy.attributes.get("definition", {})
            if definition.get(component) == name or (component, definition.get(UPSTREAM_SET)) == (
                UPSTREAM,
                "all",
            ):
                yield f"brings messages in through the {_named(policy.key)}"


def _named(key: Key) -> str:
    return f"{key.kind} {quoted(key.name)}"
