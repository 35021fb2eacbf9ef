"""The binding key that a message which matched none was probably meant for."""

from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import closest
from rabbit_setup._routing.messages import WILDCARDS, words
from rabbit_setup._routing.router import Router

_SIMILARITY = 0.6


def nearest_key(router: Router, exchange: Key, routing_key: str) -> str | None:
    if router.type_of(exchange) not in ("direct", "topic"):
        return None
    if exchange.name:
        keys = [binding["routing_key"] for binding in router.bindings_from(exchange)]
    else:
        keys = [key.name for key in router.resources if key == exchange.sibling("queue", key.name)]
    # Wildcards take the message's own words, so that only the fixed words are compared.
    by_likeness = {_filled(key, words(routing_key)).lower(): key for key in keys}
    near = closest(routing_key.lower(), by_likeness, _SIMILARITY)
    return by_likeness[near] if near is not None else None


def _filled(pattern: str, own: list[str]) -> str:
    parts = words(pattern)
    filled = [own[i] if word in WILDCARDS and i < len(own) else word for i, word in enumerate(parts)]
    return ".".join(filled + (own[len(parts) :] if parts[-1:] == ["#"] else []))
