"""What the rules look at. The costly views are built when a rule first asks for them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from rabbit_setup._kinds import KINDS
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.text import did_you_mean
from rabbit_setup._model.topology import Declared, Scope
from rabbit_setup._model.version import Version
from rabbit_setup._routing import deaths
from rabbit_setup._routing.policies import Policies
from rabbit_setup._routing.router import Router, find

# Each costs a pass over the names, so a file with thousands of faults would take quadratic time.
_MAX_SUGGESTIONS = 50


class Context:
    def __init__(self, declared: Declared, version: Version, live: Resources | None = None) -> None:
        self.declared = declared
        self.version = version
        self.in_plan = live is not None
        self.resources: Resources = {**live, **declared.resources} if live else declared.resources
        """The declared objects and, in a plan, the others on the broker. Those have no origin."""
        self._by_kind: dict[str, list[Resource]] = defaultdict(list)
        for key, resource in self.resources.items():
            self._by_kind[key.kind].append(resource)
        self._written: dict[str, list[Resource]] = {}
        self._suggestions_left = _MAX_SUGGESTIONS

    def every(self, kind: str) -> Sequence[Resource]:
        """Written, generated and live."""
        return self._by_kind.get(kind, ())

    def written(self, *kinds: str) -> list[Resource]:
        """What stands in the files themselves, and does not come from a shorthand."""
        for kind in kinds:
            if kind not in self._written:
                self._written[kind] = [r for r in self.every(kind) if r.origin and not r.origin.generated_by]
        return [resource for kind in kinds for resource in self._written[kind]]

    def patterns(self) -> list[tuple[Resource, str]]:
        """Each field that holds a regular expression, in what is written or generated."""
        return [
            (resource, field)
            for kind in KINDS.values()
            for field in kind.pattern_fields
            for resource in self.every(kind.name)
            if resource.origin
        ]

    def find(self, key: Key) -> Resource | None:
        return find(self.resources, key)

    def scope(self, key: Key) -> Scope:
        return self.declared.scopes.get(key.vhost_key, Scope()) if key.vhost else self.declared.root_scope

    def is_left_to_others(self, key: Key) -> bool:
        """Whether the files say that they are only part of the vhost, and that this name is not theirs."""
        scope, section = self.scope(key), KINDS[key.kind].section
        is_partial = bool(scope.owns) or scope.ignores(section, key.name)
        return is_partial and not scope.covers(section, key.name)

    def may_be_elsewhere(self, key: Key) -> bool:
        """Whether a name that is missing here may yet exist. A plan sees all that does."""
        return not self.in_plan and self.is_left_to_others(key)

    def suggest(self, missing: Key, otherwise: str, *, but: Key | None = None) -> str:
        """The help for a name that does not exist."""
        self._suggestions_left -= 1
        if self._suggestions_left < 0:
            return otherwise
        keys = (other.key for other in self.every(missing.kind))
        names = (key.name for key in keys if key[:3] == missing[:3] and key != but)
        return did_you_mean(missing.name, names, otherwise)

    @cached_property
    def policies(self) -> Policies:
        return Policies([*self.every("policy"), *self.every("operator_policy")], self.version)

    @cached_property
    def router(self) -> Router:
        return Router(self.resources, self.version)

    @cached_property
    def dead_letter_exchanges(self) -> dict[Key, Key]:
        """By queue, for those that dead-letter without a shorthand."""
        by_hand = (queue.key for queue in self.written("queue") if queue.key not in self.declared.ladders)
        names = {key: self.router.settings(key).get(deaths.DEAD_LETTER_EXCHANGE) for key in by_hand}
        return {key: key.sibling("exchange", name) for key, name in names.items() if isinstance(name, str)}

    @cached_property
    def error_queues(self) -> dict[Key, list[Key]]:
        """The queues where failures end up, other than generated ones, each with the queues that feed it."""
        found: dict[Key, list[Key]] = defaultdict(list)
        for queue in self.dead_letter_exchanges:
            # What leaves a wait queue is on its way to a consumer.
            if deaths.is_wait_queue(self.router, queue) and not self._feeds_an_error_name(queue):
                continue
            for end in self._dead_letter_ends(queue):
                if end != queue and not deaths.is_wait_queue(self.router, end):
                    found[end].append(queue)
        for end, queues in self.declared.named_error_queues.items():
            if end in self.resources:
                found[end] = list(dict.fromkeys([*found[end], *queues]))
        return dict(found)

    def _dead_letter_ends(self, queue: Key) -> list[Key]:
        sent = (
            deaths.dead_letter(self.router, queue, m, "rejected") for m in deaths.arrivals(self.router, queue)
        )
        return sorted({end for message in sent if message for end in self.router.trace(message).queues})

    def _feeds_an_error_name(self, queue: Key) -> bool:
        return any(map(deaths.has_error_name, self._dead_letter_ends(queue)))


def named(resource: Resource) -> str:
    """Such as `queue "orders"`, or `undeclared policy "limits"` for one that only the broker has."""
    description = KINDS[resource.key.kind].describe(resource)
    return description if resource.origin else f"undeclared {description}"
