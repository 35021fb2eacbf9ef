"""Dead-lettering that is wired by hand. Generated ladders are right by construction."""

from collections.abc import Iterator

from rabbit_setup._kinds.binding import source_of
from rabbit_setup._kinds.queue import QUORUM
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._routing import deaths
from rabbit_setup._routing.deaths import CRASH_SAFE, DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY
from rabbit_setup._routing.messages import RoutedMessage, has_wildcard
from rabbit_setup._routing.policies import type_of
from rabbit_setup._routing.router import Router, Trace

_AT_EXCHANGE = ("arguments", f"x-{DEAD_LETTER_EXCHANGE}")


def _dead_lettering(context: Context) -> Iterator[tuple[Resource, Key]]:
    return ((context.resources[queue], exchange) for queue, exchange in context.dead_letter_exchanges.items())


@rule("dead-letters-lost", "warning", needs_every_file=True)
def dead_letters_lost(context: Context) -> Iterator[Finding]:
    """A dead-letter exchange is missing, routes nowhere, or has no binding for the key."""
    router = context.router
    for queue, exchange in _dead_lettering(context):
        lead = f"The {named(queue)} dead-letters to {quoted(exchange.name)}"
        if not context.find(exchange):
            if not context.may_be_elsewhere(exchange):
                cure = context.suggest(exchange, "Declare that exchange, or use error_queue: true instead.")
                yield Finding(queue, f"{lead}, which is not declared.", cure, _AT_EXCHANGE)
        elif exchange.name and not router.leads_to_a_queue(exchange):
            yield Finding(queue, f"{lead}, which leads to no queue.", "Bind a queue to it.", _AT_EXCHANGE)
        elif lost := _unmatched_keys(router, queue.key):
            has_own = f"x-{DEAD_LETTER_KEY}" in queue["arguments"]
            message = f"{lead}, where the key {listed(map(quoted, lost))} reaches no queue."
            cure = f"Bind a queue with that key, or {'correct' if has_own else 'set'} x-{DEAD_LETTER_KEY}."
            yield Finding(
                queue, message, cure, ("arguments", f"x-{DEAD_LETTER_KEY}") if has_own else _AT_EXCHANGE
            )


def _unmatched_keys(router: Router, queue: Key) -> list[str]:
    """Only keys that the files spell out count, and no headers: publishers may send any others."""
    settings, bindings = router.settings(queue), router.bindings_to(queue)
    if DEAD_LETTER_KEY in settings:
        keys = [str(settings[DEAD_LETTER_KEY])]
    elif bindings:
        keyed = (b["routing_key"] for b in bindings if router.type_of(source_of(b)) in ("direct", "topic"))
        keys = [key for key in dict.fromkeys(keyed) if not has_wildcard(key)]
    else:
        keys = [queue.name]
    exchange = queue.sibling("exchange", settings[DEAD_LETTER_EXCHANGE])

    def is_lost(key: str) -> bool:
        return not any(
            (hop.destination and hop.destination.kind == "queue") or router.type_of(hop.exchange) == "headers"
            for hop in router.hops(RoutedMessage(exchange, key))
        )

    return list(filter(is_lost, keys))


@rule("dead-letter-cycle", "warning")
def dead_letter_cycle(context: Context) -> Iterator[Finding]:
    """Messages can come back to a queue with no rejection on the way, and the broker drops them."""
    reported: set[Key] = set()
    for queue, _ in _dead_lettering(context):
        for reason, words in _unasked_deaths(context.router, queue.key):
            if queue.key not in reported and (path := _cycle(context.router, queue.key, reason)):
                reported.update(path)
                message = (
                    f"A message that {words} in the {named(queue)} comes back to it "
                    f"({' -> '.join(quoted(key.name) for key in [*path, queue.key])}). "
                    "The broker takes that for a cycle, and drops or strands the message."
                )
                cure = "Use retry, which lets only rejected messages wait and parks the others."
                yield Finding(queue, message, cure, _AT_EXCHANGE)


def _unasked_deaths(router: Router, queue: Key) -> Iterator[tuple[deaths.Reason, str]]:
    settings = router.settings(queue)
    if "message-ttl" in settings:
        yield "expired", "expires"
    if settings.keys() & {"max-length", "max-length-bytes"} and settings.get("overflow") != "reject-publish":
        yield "maxlen", "is over the length limit"
    if deaths.delivery_limit(router, queue) is not None:
        yield "delivery_limit", "passes the delivery limit"


def _cycle(router: Router, queue: Key, reason: deaths.Reason) -> list[Key]:
    for message in deaths.arrivals(router, queue):
        path = []
        for death in deaths.journey(router, queue, message, reason):
            path.append(death.queue)
            if death.trace and queue in death.trace.queues:
                return path
    return []


@rule("retry-through-shared-exchange", "warning")
def retry_through_shared_exchange(context: Context) -> Iterator[Finding]:
    """A wait queue returns messages through an exchange that also feeds other queues."""
    returns = {
        wait: trace
        for queue, _ in _dead_lettering(context)
        for wait, trace in _expiries_after(context.router, queue.key)
        if len(trace.queues) > 1 and (queue.key in trace.queues or _is_named_as_retry(wait, trace.queues))
    }
    for wait, trace in returns.items():
        message = (
            f"The wait queue {quoted(wait.name)} returns through {quoted(trace.message.exchange.name)}, "
            f"so each retry goes to all of {listed(quoted(queue.name) for queue in trace.queues)}."
        )
        cure = "Use retry, or return with a key that only one queue is bound with."
        yield Finding(context.resources[wait], message, cure, _AT_EXCHANGE)


def _expiries_after(router: Router, queue: Key) -> Iterator[tuple[Key, Trace]]:
    """The wait queues that this queue's dead letters pass, each with where it sends them."""
    first: deaths.Reason = "expired" if deaths.is_wait_queue(router, queue) else "rejected"
    for message in deaths.arrivals(router, queue):
        for wait, reason, trace in deaths.journey(router, queue, message, first):
            if trace and reason == "expired":
                yield wait, trace


def _is_named_as_retry(wait: Key, reached: list[Key]) -> bool:
    """Where applications publish to the wait queue themselves, only its name tells a retry from a delay."""
    return "retry" in wait.name or any(wait.name.startswith(queue.name) for queue in reached)


@rule("unsafe-dead-lettering", "warning")
def unsafe_dead_lettering(context: Context) -> Iterator[Finding]:
    """A broker crash can lose messages while a queue dead-letters them."""
    for queue, _ in _dead_lettering(context):
        settings = context.router.settings(queue.key)
        missing = [f"x-{key}: {value}" for key, value in CRASH_SAFE.items() if settings.get(key) != value]
        strategy = settings.get("dead-letter-strategy")
        if strategy == CRASH_SAFE["dead-letter-strategy"] and missing:
            message = f"The {named(queue)} ignores at-least-once for its overflow, and can lose dead letters."
            yield Finding(queue, message, f"Set {missing[0]}.", ("arguments", "x-dead-letter-strategy"))
        elif strategy is None and "message-ttl" in settings:
            needed = missing if type_of(queue) == QUORUM else ["type: quorum", *missing]
            message = f"A broker crash can lose the messages that are expiring from the {named(queue)}."
            yield Finding(queue, message, f"Use retry, or set {listed(needed)}.", _AT_EXCHANGE)
