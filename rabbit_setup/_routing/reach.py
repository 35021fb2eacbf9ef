"""Who can reach a queue. Whatever deletes one, or leaves one behind, asks here."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from rabbit_setup._kinds.binding import source_of
from rabbit_setup._kinds.links import link_ends
from rabbit_setup._kinds.parameter import UPSTREAM
from rabbit_setup._model.clients import ByName
from rabbit_setup._model.resource import Attributes, Key, Resource
from rabbit_setup._routing.deaths import CRASH_SAFE, DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY
from rabbit_setup._routing.limits import LENGTH_LIMITS
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._routing.router import Router


@dataclass(frozen=True)
class Reach:
    bindings: list[Resource]
    dead_letters: list[Key]
    """The queues whose dead letters come by name. Any others come through `bindings`."""
    links: list[Resource]
    """The shovels and federation upstreams that name it, in any vhost, or the policy that federates it."""
    by_name: ByName
    """For publishers of any protocol. The broker tells this only of the whole vhost."""


class Reaches:
    def __init__(self, router: Router) -> None:
        self._router = router

    def of(self, queue: Key, by_name: ByName | None = None) -> Reach:
        router = self._router
        named, keyless = self._dead_lettering
        returning = [other for other in keyless[queue.vhost_key] if self._may_hold_key(other, queue.name)]
        is_federated = queue in router.resources and any(
            k.startswith(UPSTREAM) for k in router.settings(queue)
        )
        policy = router.policies.winner(router.resources[queue]) if is_federated else None
        return Reach(
            [binding for binding in router.bindings_to(queue) if not binding.facts.get("internal")],
            [other for other in (*named[queue], *returning) if other != queue],
            [*self._links[queue], *filter(None, [policy])],
            (by_name or ByName()).to(queue.name),
        )

    def keeps_dead_letters(self, queue: Key) -> bool:
        """Whether it tries again for as long as their queue is absent."""
        return CRASH_SAFE.items() <= self._router.settings(queue).items()

    @cached_property
    def _dead_lettering(self) -> tuple[dict[Key, list[Key]], dict[Key, list[Key]]]:
        """Through the default exchange: by the queue that they name, and by vhost those that name none."""
        named: dict[Key, list[Key]] = defaultdict(list)
        keyless: dict[Key, list[Key]] = defaultdict(list)
        for key in (key for key in self._router.resources if key.kind == "queue"):
            settings = self._router.settings(key)
            if settings.get(DEAD_LETTER_EXCHANGE) == "" and DEAD_LETTER_KEY in settings:
                named[key.sibling("queue", str(settings[DEAD_LETTER_KEY]))].append(key)
            elif settings.get(DEAD_LETTER_EXCHANGE) == "":
                keyless[key.vhost_key].append(key)
        return named, keyless

    def _may_hold_key(self, queue: Key, routing_key: str) -> bool:
        """With no dead-letter key, each message goes on by its own. Only bindings by key narrow that down."""
        router = self._router
        sources = {source_of(binding) for binding in router.bindings_to(queue)}
        if not sources or any(router.type_of(source) not in ("direct", "topic") for source in sources):
            return True
        return any(queue in router.reachable(RoutedMessage(source, routing_key)) for source in sources)

    @cached_property
    def _links(self) -> dict[Key, list[Resource]]:
        found: dict[Key, list[Resource]] = defaultdict(list)
        for resource in self._router.resources.values():
            for key in {end.key for end in link_ends(resource)}:
                found[key].append(resource)
        return found


def exchanges_before(router: Router, queue: Key) -> list[Key]:
    """Those from which a message can get to the queue, the nearest first."""
    found, seen = [queue], {queue}
    for here in found:
        for source in (*map(source_of, router.bindings_to(here)), *router.falling_back_on.get(here, ())):
            if source.name and source not in seen:
                seen.add(source)
                found.append(source)
    return found[1:]


def refuses_when_full(settings: Attributes) -> bool:
    """The publisher then gets a nack, though other queues may have taken the message."""
    is_limited = any(limit in settings for limit in LENGTH_LIMITS)
    return is_limited and str(settings.get("overflow")).startswith("reject-publish")
