"""What fills an old queue with no application's doing, so that an empty one need not stay empty. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import source_of
from rabbit_setup._kinds.links import link_ends
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE
from rabbit_setup._routing.reach import Reaches
from rabbit_setup._routing.router import Router


@dataclass(frozen=True)
class Feeders:
    links: list[str]
    """Shovels and federation, in words."""
    dead_letters: list[Key]
    """The queues outside the migration that may send it theirs."""


def feeders_of(old: Router, queues: Iterable[Key]) -> dict[Key, Feeders]:
    """Of each of `queues`, directly or through exchanges."""
    reaches, taken = Reaches(old), set(queues)
    by_exchange: dict[Key, list[Key]] = {}
    for key in old.resources:
        if key.kind == "queue" and (exchange := old.settings(key).get(DEAD_LETTER_EXCHANGE)):
            by_exchange.setdefault(key.sibling("exchange", exchange), []).append(key)
    found = {}
    for queue in taken:
        ways, links, dying = [queue], [], reaches.of(queue).dead_letters
        for way in ways:
            reach = reaches.of(way)
            ways += sorted({source_of(binding) for binding in reach.bindings}.difference(ways))
            links += [f"the {KINDS[r.key.kind].describe(r)}" for r in reach.links if _delivers(r, way)]
            dying += by_exchange.get(way, ())
        found[queue] = Feeders(sorted(set(links)), sorted(set(dying) - taken))
    return found


def _delivers(link: Resource, to: Key) -> bool:
    """A shovel to a host may lead to the new side. If it leads back here, it is listed as a client."""
    if link.key.kind != "parameter":
        return True  # the policy that federates it
    return any(end.key == to and end.is_local and not end.is_source for end in link_ends(link))
