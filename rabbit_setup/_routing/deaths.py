"""What becomes of a message that a queue dead-letters."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rabbit_setup._kinds.binding import source_of
from rabbit_setup._kinds.queue import QUORUM
from rabbit_setup._model.resource import Attributes, Key
from rabbit_setup._model.version import Since, Version
from rabbit_setup._routing.messages import RoutedMessage, examples
from rabbit_setup._routing.policies import type_of
from rabbit_setup._routing.router import Router, Trace

Reason = Literal["rejected", "expired", "maxlen", "delivery_limit"]

DEAD_LETTER_EXCHANGE = "dead-letter-exchange"
DEAD_LETTER_KEY = "dead-letter-routing-key"
DEFAULT_DELIVERY_LIMIT = 20
# Nobody reaches a limit this high, so it stands for none on every version.
_UNREACHABLE_LIMIT = 1_000_000
_MAX_DEATHS = 100


class DeadLettering(NamedTuple):
    queue: Key
    reason: Reason
    trace: Trace | None
    """None if the queue has no dead-letter exchange, and drops the message."""


def dead_letter(router: Router, queue: Key, message: RoutedMessage, reason: Reason) -> RoutedMessage | None:
    """The message as the queue publishes it again."""
    settings = router.settings(queue)
    if not isinstance(settings.get(DEAD_LETTER_EXCHANGE), str):
        return None
    facts = {"reason": reason, "queue": queue.name, "exchange": message.exchange.name}
    headers = {f"x-first-death-{name}": value for name, value in facts.items()} | dict(message.headers)
    if router.version >= Since.LAST_DEATH_HEADERS:
        headers |= {f"x-last-death-{name}": value for name, value in facts.items()}
    if DEAD_LETTER_KEY in settings:
        headers = {name: value for name, value in headers.items() if name not in ("CC", "BCC")}
    key = str(settings.get(DEAD_LETTER_KEY, message.routing_key))
    return RoutedMessage(queue.sibling("exchange", settings[DEAD_LETTER_EXCHANGE]), key, headers)


def is_wait_queue(router: Router, queue: Key) -> bool:
    """Messages expire in it and go on."""
    return {"message-ttl", DEAD_LETTER_EXCHANGE} <= router.settings(queue).keys()


def has_error_name(queue: Key) -> bool:
    """Whether the name suggests an error queue. A queue with a TTL that feeds one is no wait queue."""
    return bool(re.search(r"error|dead(?!line)|dlq|(?<!\bs)park|fail(?!over)", queue.name, re.IGNORECASE))


def delivery_limit(router: Router, queue: Key) -> int | None:
    """How often the queue takes a message back before it gives up. None if it never does."""
    return limit_of_deliveries(router.settings(queue), type_of(router.resources[queue]), router.version)


def limit_of_deliveries(settings: Attributes, queue_type: str, version: Version) -> int | None:
    if queue_type != QUORUM:
        return None
    limit = settings.get("delivery-limit")
    if not isinstance(limit, int):
        return DEFAULT_DELIVERY_LIMIT if version >= Since.DEFAULT_DELIVERY_LIMIT else None
    if limit >= _UNREACHABLE_LIMIT or (limit < 0 and version >= Since.NEGATIVE_LIMIT_IS_NONE):
        return None
    return max(limit, 0)


def journey(router: Router, queue: Key, message: RoutedMessage, reason: Reason) -> Iterator[DeadLettering]:
    """The first death and those that follow: a wait queue expires it, and `queue` rejects it again.

    It ends where the message rests, is dropped, or starts to repeat its path.
    """
    pending: list[tuple[Key, RoutedMessage, Reason]] = [(queue, message, reason)]
    seen = {(queue, message.exchange, message.routing_key)}
    for here, arrived, why in pending:
        sent = dead_letter(router, here, arrived, why)
        trace = router.trace(sent) if sent else None
        yield DeadLettering(here, why, trace)
        if sent is None or trace is None:
            continue
        for reached in trace.queues:
            goes_on = reason == "rejected" if reached == queue else is_wait_queue(router, reached)
            state = (reached, sent.exchange, sent.routing_key)
            if goes_on and state not in seen and len(pending) < _MAX_DEATHS:
                seen.add(state)
                pending.append((reached, sent, "rejected" if reached == queue else "expired"))


def arrivals(router: Router, queue: Key) -> list[RoutedMessage]:
    """An example for each binding of the queue. With no binding, it is published to by name."""
    found = [
        example
        for binding in router.bindings_to(queue)
        for example in examples(binding, router.type_of(source_of(binding)))[:1]
    ]
    return found or [RoutedMessage(queue.sibling("exchange", ""), queue.name)]


# At-least-once dead-lettering is in force only together with reject-publish.
CRASH_SAFE = {"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}
