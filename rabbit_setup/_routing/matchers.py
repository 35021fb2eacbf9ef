"""Which of an exchange's bindings take a message. Each type is indexed, so a look-up skips the others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from rabbit_setup._model.resource import Resource, canonical
from rabbit_setup._routing.messages import RoutedMessage, conditions, needs_all, words


class Matcher(Protocol):
    def matching(self, message: RoutedMessage) -> Iterator[Resource]: ...


class FanoutMatcher:
    def __init__(self, bindings: Sequence[Resource]) -> None:
        self._bindings = bindings

    def matching(self, message: RoutedMessage) -> Iterator[Resource]:
        return iter(self._bindings)


class DirectMatcher:
    def __init__(self, bindings: Sequence[Resource]) -> None:
        self._by_key: dict[str, list[Resource]] = defaultdict(list)
        for binding in bindings:
            self._by_key[binding["routing_key"]].append(binding)

    def matching(self, message: RoutedMessage) -> Iterator[Resource]:
        for key in message.routing_keys:
            yield from self._by_key.get(key, ())


class _TopicPrefix:
    """The patterns that start with the same words."""

    def __init__(self, word: str = "") -> None:
        self.takes_more_words = word == "#"
        self.children: dict[str, _TopicPrefix] = {}
        self.bindings: list[Resource] = []


class TopicMatcher:
    def __init__(self, bindings: Sequence[Resource]) -> None:
        self._root = _TopicPrefix()
        for binding in bindings:
            node = self._root
            for word in words(binding["routing_key"]):
                node = node.children.setdefault(word, _TopicPrefix(word))
            node.bindings.append(binding)

    def matching(self, message: RoutedMessage) -> Iterator[Resource]:
        for key in message.routing_keys:
            nodes = _past_hashes([self._root])
            for word in words(key):
                onward = [n.children[step] for n in nodes for step in (word, "*") if step in n.children]
                nodes = _past_hashes([*onward, *(node for node in nodes if node.takes_more_words)])
            for node in nodes:
                yield from node.bindings


def _past_hashes(nodes: Iterable[_TopicPrefix]) -> list[_TopicPrefix]:
    """The nodes, and those behind a `#` that takes no word."""
    found: dict[_TopicPrefix, None] = {}
    for start in nodes:
        node: _TopicPrefix | None = start
        while node and node not in found:
            found[node] = None
            node = node.children.get("#")
    return list(found)


class HeadersMatcher:
    def __init__(self, bindings: Sequence[Resource]) -> None:
        wanted = [(binding, _pairs(conditions(binding).items())) for binding in bindings]
        uses = Counter(pair for _, pairs in wanted for pair in pairs)
        self._unconditional = [binding for binding, pairs in wanted if needs_all(binding) and not pairs]
        self._by_header: dict[str, list[tuple[Resource, set[str]]]] = defaultdict(list)
        for binding, pairs in wanted:
            if not needs_all(binding):
                for pair in pairs:
                    self._by_header[pair].append((binding, set()))
            elif pairs:
                self._by_header[min(pairs, key=uses.__getitem__)].append((binding, set(pairs)))

    def matching(self, message: RoutedMessage) -> Iterator[Resource]:
        yield from self._unconditional
        # A binding with a void value asks only that the header is there.
        pairs = _pairs([*message.headers.items(), *((name, None) for name in message.headers)])
        for pair in pairs:
            yield from (
                binding for binding, needed in self._by_header.get(pair, ()) if needed.issubset(pairs)
            )


def _pairs(headers: Iterable[tuple[str, object]]) -> list[str]:
    """One text per header, which tells 1, "1" and true apart as the broker does."""
    return [canonical(header) for header in headers]


MATCHERS: dict[str, Callable[[Sequence[Resource]], Matcher]] = {
    "direct": DirectMatcher,
    "fanout": FanoutMatcher,
    "headers": HeadersMatcher,
    "topic": TopicMatcher,
}
