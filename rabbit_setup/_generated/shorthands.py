"""The objects that `unroutable`, `consume` and `publish` stand for, and what ladders and chains share."""

from collections.abc import Iterable, Iterator

from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._kinds.exchange import ALTERNATE, EXCHANGE
from rabbit_setup._kinds.queue import QUEUE, QUORUM
from rabbit_setup._model.names import (
    BROWSABLE_DELIVERY_LIMIT,
    UNROUTABLE,
    UNROUTABLE_POLICY,
    LadderNames,
)
from rabbit_setup._model.resource import Attributes, Key, Origin, Resource
from rabbit_setup._routing.deaths import CRASH_SAFE
from rabbit_setup._routing.patterns import escape, exactly, from_glob

LOWEST_PRIORITY = -1_000_000


def keeping_queue(key: Key, origin: Origin | None = None, arguments: Attributes | None = None) -> Resource:
    """A quorum queue that drops nothing, however often it is browsed."""
    everything = {**(arguments or {}), "x-delivery-limit": BROWSABLE_DELIVERY_LIMIT}
    return Resource(key, QUEUE.from_file({"type": QUORUM, "arguments": everything}), origin)


def as_arguments(settings: Attributes) -> Attributes:
    return {f"x-{key}": value for key, value in settings.items()}


def wait_queue(key: Key, milliseconds: int, then: str, origin: Origin | None = None) -> Resource:
    """It holds each message this long, and lets go only once a queue behind the exchange `then` has it."""
    settings = {"message-ttl": milliseconds, "dead-letter-exchange": then, **CRASH_SAFE}
    return keeping_queue(key, origin, as_arguments(settings))


def carried_over(policy: Resource | None) -> Attributes:
    """What a generated policy copies from the one that it displaces."""
    return {key: value for key, value in policy["definition"].items() if key != ALTERNATE} if policy else {}


def plain_exchange(
    key: Key, exchange_type: str, origin: Origin | None = None, alternate: str = ""
) -> Resource:
    """The alternate exchange is an argument, so that no policy overrides it."""
    arguments = {ALTERNATE: alternate} if alternate else {}
    return Resource(key, EXCHANGE.from_file({"type": exchange_type, "arguments": arguments}), origin)


def catch_all(key: Key, origin: Origin | None = None) -> Iterator[Resource]:
    """A keeping queue behind a fanout of the same name."""
    yield plain_exchange(key.sibling("exchange", key.name), "fanout", origin)
    yield keeping_queue(key, origin)
    yield make_binding(key.name, key, origin=origin)


def unroutable_pattern(left_out: Iterable[str]) -> str:
    """It names no exchange, so teams that apply separately agree on it."""
    excluded = "|".join([escape(UNROUTABLE), *map(from_glob, sorted(set(left_out)))])
    return rf"^(?!amq\.|({excluded})$)."


def unroutable(vhost: Key, left_out: Iterable[str] = (), origin: Origin | None = None) -> Iterator[Resource]:
    yield from catch_all(vhost.sibling("queue", UNROUTABLE), origin)
    attributes = {
        "pattern": unroutable_pattern(left_out),
        "apply_to": "exchanges",
        "priority": LOWEST_PRIORITY,
        "definition": {ALTERNATE: UNROUTABLE},
    }
    yield Resource(vhost.sibling("policy", UNROUTABLE_POLICY), attributes, origin)


def least_privilege(
    consume: Iterable[str],
    publish: Iterable[str],
    with_ladder: Iterable[str],
    more: Iterable[tuple[str, str]] = (),
) -> Attributes:
    """`with_ladder` are the consumed queues whose worker must be able to resend. `more` are (right, name)."""
    resends = [LadderNames(queue).resend for queue in with_ladder]
    names = {"configure": [], "write": [*publish, *resends], "read": list(consume)}
    for right, name in more:
        names[right].append(name)
    return {right: exactly(name or "amq.default" for name in found) for right, found in names.items()}
