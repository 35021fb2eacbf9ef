"""Where the broker would put a message."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

from rabbit_setup._kinds import is_built_in
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.exchange import ALTERNATE, BUILT_IN_EXCHANGES, EXCHANGE
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.version import Version
from rabbit_setup._routing.matchers import MATCHERS, Matcher
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._routing.policies import POLICY_KINDS, Policies


class Hop(NamedTuple):
    """What one exchange does with a message. It makes a hop for each destination."""

    exchange: Key
    how: Literal["binding", "name", "alternate", "unmatched", "missing"]
    destination: Key | None = None
    binding: Resource | None = None
    is_certain: bool = True
    """False at and behind an exchange whose type we cannot simulate."""


@dataclass(frozen=True)
class Trace:
    message: RoutedMessage
    hops: tuple[Hop, ...]

    @property
    def queues(self) -> list[Key]:
        return self._reached(True)

    @property
    def possible_queues(self) -> list[Key]:
        """Those that may get the message as well."""
        return sorted(set(self._reached(False)) - set(self.queues))

    @property
    def is_certain(self) -> bool:
        return all(hop.is_certain for hop in self.hops)

    def _reached(self, is_certain: bool) -> list[Key]:
        ends = {hop.destination for hop in self.hops if hop.is_certain == is_certain}
        return sorted(end for end in ends if end and end.kind == "queue")


class Router:
    def __init__(self, resources: Resources, version: Version) -> None:
        self.resources = resources
        self.version = version
        self._indexes: dict[tuple[str, str, str], dict[str, list[Resource]]] = {}
        self._matchers: dict[Key, Matcher] = {}
        self._settings: dict[Key, dict[str, Any]] = {}

    @cached_property
    def policies(self) -> Policies:
        return Policies((r for key, r in self.resources.items() if key.kind in POLICY_KINDS), self.version)

    @cached_property
    def _by_place(self) -> dict[tuple[str, str, str], list[Resource]]:
        """By connection, kind and vhost."""
        found = defaultdict(list)
        for key, resource in self.resources.items():
            found[key[:3]].append(resource)
        return found

    def of_kind(self, vhost: Key, kind: str) -> list[Resource]:
        return self._by_place.get((vhost.connection, kind, vhost.name), [])

    def _index(self, end: Key, attribute: str) -> dict[str, list[Resource]]:
        """A vhost's bindings by the name of one end."""
        place = (end.connection, end.vhost, attribute)
        if place not in self._indexes:
            index = self._indexes[place] = defaultdict(list)
            for binding in self.of_kind(end.vhost_key, "binding"):
                index[binding.attributes[attribute]].append(binding)
        return self._indexes[place]

    def bindings_from(self, exchange: Key) -> Sequence[Resource]:
        return self._index(exchange, "source").get(exchange.name, ()) if exchange.kind == "exchange" else ()

    def bindings_to(self, destination: Key) -> Sequence[Resource]:
        by_name = self._index(destination, "destination").get(destination.name, ())
        return [binding for binding in by_name if binding["destination_type"] == destination.kind]

    def find(self, key: Key) -> Resource | None:
        return find(self.resources, key)

    def type_of(self, exchange: Key) -> str | None:
        """None if there is no such exchange among the resources."""
        found = self.find(exchange)
        return found["type"] if found else None

    def settings(self, key: Key) -> dict[str, Any]:
        """What is in force on a queue or an exchange, by policy key."""
        if key not in self._settings:
            found = self.find(key)
            self._settings[key] = self.policies.effective(found) if found else {}
        return self._settings[key]

    def alternate(self, exchange: Key) -> Key | None:
        name = self.settings(exchange).get(ALTERNATE)
        return exchange.sibling("exchange", name) if isinstance(name, str) else None

    @cached_property
    def falling_back_on(self) -> dict[Key | None, list[Key]]:
        """The exchanges, by their alternate."""
        found = defaultdict(list)
        for key in (key for key in self.resources if key.kind == "exchange"):
            found[self.alternate(key)].append(key)
        return dict(found)

    def onward(self, exchange: Key, enters: Callable[[Key], bool] = lambda _: True) -> Iterator[Key]:
        """This exchange, and each that some message could pass after it, nearest first."""
        exchanges, seen = [exchange], {exchange}
        for here in exchanges:
            yield here
            for end in chain(map(destination_of, self.bindings_from(here)), [self.alternate(here)]):
                if end and end.kind == "exchange" and end not in seen and enters(end):
                    seen.add(end)
                    exchanges.append(end)

    def leads_to_a_queue(self, exchange: Key) -> bool:
        """Whether any message at all could get from the exchange to a queue."""
        bindings = chain.from_iterable(map(self.bindings_from, self.onward(exchange)))
        return any(destination_of(binding).kind == "queue" for binding in bindings)

    def trace(self, message: RoutedMessage) -> Trace:
        return Trace(message, tuple(self.hops(message)))

    def reachable(self, message: RoutedMessage) -> Iterator[Key]:
        """The queues that would or might get the message. It is lazy, and may repeat itself."""
        ends = (hop.destination for hop in self.hops(message))
        return (end for end in ends if end and end.kind == "queue")

    def hops(self, message: RoutedMessage) -> Iterator[Hop]:
        """The broker visits each exchange once. Certain paths come first, so that they count."""
        # Only a publish finds queues by name. As an alternate, the default exchange is one with no bindings.
        if not message.exchange.name:
            yield from self._by_name(message)
            return
        waiting, seen = deque([(message.exchange, True)]), set()
        while waiting:
            exchange, is_certain = waiting.popleft()
            if exchange in seen:
                continue
            seen.add(exchange)
            for hop in self._leaving(exchange, message):
                yield hop if is_certain else hop._replace(is_certain=False)
                if hop.destination and hop.destination.kind == "exchange":
                    if is_certain and hop.is_certain:
                        waiting.appendleft((hop.destination, True))
                    else:
                        waiting.append((hop.destination, False))

    def _by_name(self, message: RoutedMessage) -> list[Hop]:
        named = (message.exchange.sibling("queue", key) for key in message.routing_keys)
        hops = [Hop(message.exchange, "name", queue) for queue in named if queue in self.resources]
        return hops or [Hop(message.exchange, "unmatched")]

    def _leaving(self, exchange: Key, message: RoutedMessage) -> Iterator[Hop]:
        exchange_type, bindings = self.type_of(exchange), self.bindings_from(exchange)
        if exchange_type is None and not bindings:
            yield Hop(exchange, "missing")
            return
        is_certain = exchange_type in MATCHERS
        if exchange not in self._matchers:
            # A plugin's exchange, or one that other files declare, may use any of its bindings.
            self._matchers[exchange] = MATCHERS.get(exchange_type or "", MATCHERS["fanout"])(bindings)
        has_matched = False
        for binding in self._matchers[exchange].matching(message):
            has_matched = True
            yield Hop(exchange, "binding", destination_of(binding), binding, is_certain)
        if has_matched and is_certain:
            return
        if alternate := self.alternate(exchange):
            yield Hop(exchange, "alternate", alternate, is_certain=is_certain)
        elif not has_matched:
            yield Hop(exchange, "unmatched", is_certain=is_certain)


def find(resources: Resources, key: Key) -> Resource | None:
    """One of the resources, or an exchange that every vhost has."""
    if key not in resources and is_built_in(key):
        return Resource(key, EXCHANGE.from_file({"type": BUILT_IN_EXCHANGES[key.name]}))
    return resources.get(key)
