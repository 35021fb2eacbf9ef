"""The objects that `retry`, `error_queue`, `unroutable`, `consume` and `publish` stand for.

docs/retries.md draws the ladder and says why it has this shape.
"""

from collections.abc import Iterable, Iterator, Sequence

from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._kinds.exchange import ALTERNATE, EXCHANGE
from rabbit_setup._kinds.queue import QUEUE, QUORUM
from rabbit_setup._model.names import (
    BROWSABLE_DELIVERY_LIMIT,
    RESEND_TO_HEADER,
    RESEND_TO_QUEUE,
    UNROUTABLE,
    UNROUTABLE_POLICY,
    LadderNames,
    resend_to_step,
)
from rabbit_setup._model.resource import Attributes, Key, Origin, Resource
from rabbit_setup._routing.patterns import escape, exactly, from_glob

LOWEST_PRIORITY = -1_000_000
# At-least-once dead-lettering is in force only together with reject-publish.
CRASH_SAFE = {"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}


def as_arguments(settings: Attributes) -> Attributes:
    return {f"x-{key}": value for key, value in settings.items()}


def keeping_queue(key: Key, origin: Origin | None = None, arguments: Attributes | None = None) -> Resource:
    """A quorum queue that drops nothing, however often it is browsed."""
    everything = {**(arguments or {}), "x-delivery-limit": BROWSABLE_DELIVERY_LIMIT}
    return Resource(key, QUEUE.from_file({"type": QUORUM, "arguments": everything}), origin)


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


def ladder(queue: Key, delays: Sequence[int], origin: Origin | None = None) -> Iterator[Resource]:
    """All of a ladder but the dead-letter settings of the work queue itself."""
    names = LadderNames(queue.name)
    error_queue = queue.sibling("queue", names.error)
    waits = [queue.sibling("queue", names.wait_queue(step, delay)) for step, delay in enumerate(delays, 1)]

    def resend(to: str, destination: Key) -> Resource:
        return make_binding(names.resend, destination, "", {"x-match": "all", RESEND_TO_HEADER: to}, origin)

    yield from catch_all(error_queue, origin)
    yield plain_exchange(queue.sibling("exchange", names.dead), "headers", origin, names.dead_first)
    yield plain_exchange(queue.sibling("exchange", names.dead_first), "headers", origin, names.error)
    yield plain_exchange(queue.sibling("exchange", names.resend), "headers", origin, names.error)
    yield resend(RESEND_TO_QUEUE, queue)
    # Only rejections may wait: the broker takes any other death followed by a TTL for a cycle.
    rejected = {"x-match": "all-with-x", "x-last-death-reason": "rejected"}
    if waits:
        yield make_binding(names.dead_first, waits[0], "", rejected, origin)
    for step, (wait, following) in enumerate(zip(waits, [*waits[1:], error_queue], strict=False), 1):
        way_back = names.step_exchange(step)
        settings = {"message-ttl": delays[step - 1], "dead-letter-exchange": way_back, **CRASH_SAFE}
        yield keeping_queue(wait, origin, as_arguments(settings))
        yield plain_exchange(queue.sibling("exchange", way_back), "fanout", origin)
        yield make_binding(way_back, queue, origin=origin)
        yield make_binding(names.dead, following, "", {**rejected, "x-last-death-exchange": way_back}, origin)
        yield resend(resend_to_step(step), wait)


def dead_letter_settings(queue: str, queue_type: str, overflow: object) -> Attributes:
    """What a work queue needs, by policy key. `overflow` is the user's own choice, or None."""
    is_crash_safe = queue_type == QUORUM and overflow in (None, CRASH_SAFE["overflow"])
    return {"dead-letter-exchange": LadderNames(queue).dead, **(CRASH_SAFE if is_crash_safe else {})}


def dead_letter_policy(
    queue: Key, settings: Attributes, displaced: Resource | None, origin: Origin | None = None
) -> Resource:
    """Only one policy applies to a queue, so this one carries over the one that it displaces."""
    carried = displaced["definition"] if displaced else {}
    attributes = {
        "pattern": exactly([queue.name]),
        "apply_to": "queues",
        "priority": (displaced["priority"] if displaced else 0) + 1,
        "definition": {**{key: value for key, value in carried.items() if key != ALTERNATE}, **settings},
    }
    return Resource(queue.sibling("policy", LadderNames(queue.name).policy), attributes, origin)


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


def least_privilege(consume: Iterable[str], publish: Iterable[str], with_ladder: Iterable[str]) -> Attributes:
    """`with_ladder` are the consumed queues whose worker must be able to resend."""
    resends = [LadderNames(queue).resend for queue in with_ladder]
    writable = [exchange or "amq.default" for exchange in publish]
    return {"configure": exactly([]), "write": exactly([*writable, *resends]), "read": exactly(consume)}
