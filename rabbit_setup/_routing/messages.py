"""A message as far as routing cares, and examples of what a binding lets through."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rabbit_setup._kinds.binding import source_of
from rabbit_setup._model.resource import Key, Resource

X_MATCH = "x-match"
X_MATCH_CHOICES = ("all", "any", "all-with-x", "any-with-x")
WILDCARDS = ("*", "#")

# Stands for a wildcard. No binding is likely to name it, so only another wildcard takes it.
_ANY_WORD = "<any>"


@dataclass(frozen=True, slots=True)
class RoutedMessage:
    exchange: Key
    routing_key: str = ""
    headers: Mapping[str, Any] = field(default_factory=dict)

    @property
    def routing_keys(self) -> list[str]:
        """The broker also routes by the keys listed in the CC and BCC headers."""
        copies = (self.headers.get(name) for name in ("CC", "BCC"))
        extra = (key for keys in copies if isinstance(keys, list) for key in keys if isinstance(key, str))
        return [self.routing_key, *extra]


def route_message(vhost: Key, route: Mapping[str, Any]) -> RoutedMessage:
    """The message of an entry under `routes`."""
    exchange = vhost.sibling("exchange", "" if route["exchange"] == "amq.default" else route["exchange"])
    return RoutedMessage(exchange, route.get("routing_key", ""), route.get("headers", {}))


def words(key: str) -> list[str]:
    """The empty key has no word, whereas `.` has two empty ones."""
    return key.split(".") if key else []


def has_wildcard(key: str) -> bool:
    return any(word in WILDCARDS for word in words(key))


def needs_all(binding: Resource) -> bool:
    return binding["arguments"].get(X_MATCH) not in ("any", "any-with-x")


def conditions(binding: Resource) -> dict[str, Any]:
    """The headers that a binding from a headers exchange looks at."""
    with_x = binding["arguments"].get(X_MATCH) in ("all-with-x", "any-with-x")
    arguments = binding["arguments"].items()
    return {name: value for name, value in arguments if name != X_MATCH and (with_x or name[:2] != "x-")}


def examples(binding: Resource, exchange_type: str | None) -> list[RoutedMessage]:
    """Messages that the binding takes, and that a narrower one would not."""
    source, key = source_of(binding), binding["routing_key"]
    if exchange_type == "headers":
        wanted = conditions(binding)
        tables = [wanted] if needs_all(binding) else [{name: value} for name, value in wanted.items()]
        return [RoutedMessage(source, key, table) for table in tables]
    if exchange_type != "topic":
        return [RoutedMessage(source, key)]
    keys = (_filled(key, words_per_hash) for words_per_hash in (1, 2, 0))
    return [RoutedMessage(source, filled) for filled in dict.fromkeys(keys)]


def _filled(pattern: str, words_per_hash: int) -> str:
    stand_ins = {"*": [_ANY_WORD], "#": [_ANY_WORD] * words_per_hash}
    return ".".join(part for word in words(pattern) for part in stand_ins.get(word, [word]))
