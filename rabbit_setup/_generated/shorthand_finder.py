"""Find the objects that a shorthand, such as `retry`, can stand for in an export.

Each find is a `Fold`. The export keeps one only if its text loads back as exactly the same objects.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rabbit_setup._generated import chain, ladder, shorthands
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.exchange import ALTERNATE, BUILT_IN_EXCHANGES
from rabbit_setup._model.names import (
    DEAD_LETTER_POLICY_PREFIX,
    DELAY_POLICY_PREFIX,
    UNROUTABLE,
    UNROUTABLE_POLICY,
    ChainNames,
    LadderNames,
)
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.units import format_duration
from rabbit_setup._model.version import Version
from rabbit_setup._routing.patterns import alternatives, names_in, unescaped
from rabbit_setup._routing.policies import Policies
from rabbit_setup._routing.router import Router

_DEAD_LETTER_EXCHANGE, _STRATEGY, _OVERFLOW = "x-dead-letter-exchange", "x-dead-letter-strategy", "x-overflow"
_CALLS_FOR_OVERFLOW = {"max-length", "max-length-bytes", "overflow"}
# The pattern of the unroutable policy, around the exchanges that it leaves out.
_UNROUTABLE_PATTERN = re.compile(re.escape(r"^(?!amq\.|(") + "(.*)" + re.escape(")$)."), re.DOTALL)


@dataclass(frozen=True)
class Fold:
    host: Key
    """The queue, exchange, vhost or permission whose entry gets the shorthand."""
    shorthand: Mapping[str, Any]
    absorbed: Collection[Key] = ()
    trimmed: Mapping[Key, Resource] = field(default_factory=dict)
    """The objects that the shorthand adds to, without what it adds."""

    def concerns(self, keys: set[Key]) -> bool:
        return not keys.isdisjoint([self.host, *self.absorbed, *self.trimmed])


def find_folds(resources: Resources, version: Version, refused: Collection[Key]) -> list[Fold]:
    """`refused` are hosts whose fold proved wrong."""
    finder = _Finder(resources, version)

    def hosts(kind: str) -> Iterator[Resource]:
        return (resource for key, resource in resources.items() if key.kind == kind and key not in refused)

    ladders = {fold.host: fold for fold in map(finder.ladder, hosts("queue")) if fold}
    chains = {fold.host: fold for fold in map(finder.chain, hosts("exchange")) if fold}
    others = [
        *chains.values(),
        *map(finder.unroutable, hosts("vhost")),
        *(finder.permission(p, ladders, chains) for p in hosts("permission")),
    ]
    return [*ladders.values(), *filter(None, others)]


class _Finder:
    def __init__(self, resources: Resources, version: Version) -> None:
        self._resources = resources
        self._bindings_from: dict[Key, list[Resource]] = defaultdict(list)
        self._bindings_to: dict[Key, list[Key]] = defaultdict(list)
        self._policies_in: dict[Key, list[Resource]] = defaultdict(list)
        for key, resource in resources.items():
            if key.kind == "binding":
                self._bindings_from[source_of(resource)].append(resource)
                self._bindings_to[destination_of(resource)].append(key)
            elif key.kind == "policy" and not key.name.startswith(
                (DEAD_LETTER_POLICY_PREFIX, DELAY_POLICY_PREFIX)
            ):
                self._policies_in[key.vhost_key].append(resource)
        self._router = Router(resources, version)
        self._chains: dict[Key, list[Resource]] = defaultdict(list)
        for key, part in chain.recognise(resources).items():
            self._chains[part.owner].append(resources[key])
        self._policies = Policies((p for group in self._policies_in.values() for p in group), version)

    def _absorbed(self, generated: Iterable[Resource]) -> set[Key] | None:
        """None unless all are there. A file has no place for any other binding to a generated object."""
        keys = set()
        for resource in generated:
            if self._resources.get(resource.key) != resource:
                return None
            keys.add(resource.key)
        return keys if all(keys.issuperset(self._bindings_to.get(key, ())) for key in keys) else None

    def ladder(self, queue: Resource) -> Fold | None:
        names = LadderNames(queue.key.name)
        policy = queue.key.sibling("policy", names.policy)
        via_arguments = queue["arguments"].get(_DEAD_LETTER_EXCHANGE) == names.dead
        if not via_arguments and policy not in self._resources:
            return None
        delays = ladder.delays_of(
            self._bindings_from[queue.key.sibling("exchange", names.resend)], self._resources
        )
        absorbed = self._absorbed(ladder.expand(queue.key, delays))
        if absorbed is None:
            return None
        shorthand: dict[str, Any] = (
            {"retry": list(map(format_duration, delays))} if delays else {"error_queue": True}
        )
        if via_arguments:
            return Fold(queue.key, shorthand, absorbed, {queue.key: self._without_dead_lettering(queue)})
        return Fold(queue.key, shorthand | {"dead_letter_via": "policy"}, absorbed | {policy})

    def _without_dead_lettering(self, queue: Resource) -> Resource:
        added = {_DEAD_LETTER_EXCHANGE, _STRATEGY}
        settings = {
            *self._policies.definition(queue),
            *(name[2:] for name in queue["arguments"] if name != _OVERFLOW),
        }
        if _STRATEGY in queue["arguments"] and not settings & _CALLS_FOR_OVERFLOW:
            added.add(_OVERFLOW)
        return _without(queue, "arguments", added)

    def chain(self, exchange: Resource) -> Fold | None:
        parts = self._chains.get(exchange.key)
        if not (parts and (longest := chain.longest_delay(exchange.key, self._router))):
            return None
        sink = ChainNames(exchange.key.name).unroutable
        drops = [r for r in parts if r.key.kind == "policy" or r.attributes.get("destination") == sink]
        absorbed = self._absorbed([*chain.expand(exchange.key, longest), *drops])
        return (
            Fold(exchange.key, {"max_delay": format_duration(longest * 1000)}, absorbed) if absorbed else None
        )

    def unroutable(self, vhost: Resource) -> Fold | None:
        own = self._resources.get(vhost.key.sibling("policy", UNROUTABLE_POLICY))
        choices = _UNROUTABLE_PATTERN.fullmatch(own["pattern"]) if own else None
        if choices is None:
            return None
        left_out = [unescaped(choice) for choice in alternatives(choices[1])[1:]]
        absorbed = self._absorbed(shorthands.unroutable(vhost.key, left_out))
        if absorbed is None:
            return None
        trimmed = {
            policy.key: _without_alternate(policy)
            for policy in self._policies_in[vhost.key]
            if policy["apply_to"] in ("all", "exchanges")
        }
        return Fold(vhost.key, {UNROUTABLE: {"except": left_out} if left_out else True}, absorbed, trimmed)

    def permission(
        self, permission: Resource, ladders: Collection[Key], chains: Collection[Key]
    ) -> Fold | None:
        key = permission.key
        consume = names_in(permission["read"])
        with_ladder = [name for name in consume if key.sibling("queue", name) in ladders]
        resends = {LadderNames(name).resend for name in with_ladder}
        publish = ["" if n == "amq.default" else n for n in names_in(permission["write"]) if n not in resends]
        gates = chain.gates(key, publish, chains, self._resources)
        publish = [name for name in publish if name not in gates]
        named = [
            *(key.sibling("queue", name) for name in consume),
            *(key.sibling("exchange", name) for name in publish if name not in BUILT_IN_EXCHANGES),
        ]
        is_exact = (
            shorthands.least_privilege(consume, [*publish, *gates], with_ladder) == permission.attributes
        )
        if not (is_exact and (consume or publish) and all(name in self._resources for name in named)):
            return None
        shorthand = {word: names for word, names in (("consume", consume), ("publish", publish)) if names}
        return Fold(key, shorthand, trimmed={key: replace(permission, attributes={})})


def _without(resource: Resource, table: str, keys: Collection[str]) -> Resource:
    rest = {key: value for key, value in resource[table].items() if key not in keys}
    return replace(resource, attributes={**resource.attributes, table: rest})


def _without_alternate(policy: Resource) -> Resource:
    is_extended = policy["definition"].get(ALTERNATE) == UNROUTABLE and len(policy["definition"]) > 1
    return _without(policy, "definition", [ALTERNATE]) if is_extended else policy
