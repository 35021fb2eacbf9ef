"""The path of a message, hop by hop, and what happens to it afterwards."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import closest, listed, quoted
from rabbit_setup._model.units import format_duration
from rabbit_setup._routing.deaths import DeadLettering, Reason, journey
from rabbit_setup._routing.matchers import MATCHERS
from rabbit_setup._routing.messages import WILDCARDS, words
from rabbit_setup._routing.policies import type_of
from rabbit_setup._routing.router import Hop, Router, Trace
from rabbit_setup._terminal.values import value_text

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


def route_text(router: Router, trace: Trace, waits: Sequence[Key] = ()) -> str:
    message = trace.message
    lines = [
        f"In vhost {quoted(message.exchange.vhost)}, a message with the key {quoted(message.routing_key)}:",
        "",
        *(f"waits in queue {quoted(queue.name)}" for queue in waits),
    ]
    by_exchange: dict[Key, list[Hop]] = defaultdict(list)
    for hop in trace.hops:
        by_exchange[hop.exchange].append(hop)
    for exchange, hops in by_exchange.items():
        lines.append(_heading(router, exchange))
        lines += (f"  {line}" for hop in hops for line in _hop_lines(router, trace, hop))
    lines += ["", _outcome(trace)]
    for queue in trace.queues:
        lines += ["", *_fate_lines(router, trace, queue)]
    return "\n".join(lines)


def route_json(router: Router, trace: Trace, waits: Sequence[Key] = ()) -> dict[str, object]:
    return {
        "vhost": trace.message.exchange.vhost,
        "queues": [queue.name for queue in trace.queues],
        "possible_queues": [queue.name for queue in trace.possible_queues],
        "waits_in": [queue.name for queue in waits],
        "hops": [
            {
                "exchange": hop.exchange.name,
                "how": hop.how,
                "destination_type": hop.destination.kind if hop.destination else None,
                "destination": hop.destination.name if hop.destination else None,
                "binding_key": hop.binding["routing_key"] if hop.binding else None,
                "nearest_key": _nearest(router, trace, hop),
                "certain": hop.is_certain,
            }
            for hop in trace.hops
        ],
    }


def _names(queues: list[Key]) -> str:
    return listed((quoted(queue.name) for queue in queues), 20)


def _nearest(router: Router, trace: Trace, hop: Hop) -> str | None:
    is_unmatched = hop.how in ("alternate", "unmatched")
    return nearest_key(router, hop.exchange, trace.message.routing_key) if is_unmatched else None


def _heading(router: Router, exchange: Key) -> str:
    exchange_type = router.type_of(exchange)
    if not exchange.name:
        return "the default exchange"
    if exchange_type in MATCHERS:
        return f"{exchange_type} exchange {quoted(exchange.name)}"
    why = f"has the plugin type {quoted(exchange_type)}" if exchange_type else "is not declared"
    return f"exchange {quoted(exchange.name)} {why}, so we cannot know where it routes"


def _hop_lines(router: Router, trace: Trace, hop: Hop) -> Iterator[str]:
    if hop.how in ("alternate", "unmatched") and hop.is_certain:
        near = _nearest(router, trace, hop)
        nothing = "no binding matches" if trace.message.exchange.name else "no queue has this name"
        yield nothing + (f"; the nearest key is {quoted(near)}" if near is not None else "")
    if hop.destination is None:
        return
    reason = {"alternate": ", its alternate exchange", "name": ", by its name"}.get(hop.how, "")
    if hop.binding and router.type_of(hop.exchange) == "headers":
        reason = f", bound with {value_text(hop.binding['arguments'])}"
    elif hop.binding and router.type_of(hop.exchange) != "fanout":
        reason = f", bound on {quoted(hop.binding['routing_key'])}"
    arrow = "->" if hop.is_certain else "-> perhaps"
    yield f"{arrow} {hop.destination.kind} {quoted(hop.destination.name)}{reason}"


def _outcome(trace: Trace) -> str:
    certain = [f"It reaches {_names(trace.queues)}."] if trace.queues else []
    possible = [f"It may reach {_names(trace.possible_queues)}."] if trace.possible_queues else []
    return " ".join(certain + possible) or "It reaches no queue, and is dropped."


def _fate_lines(router: Router, trace: Trace, queue: Key) -> Iterator[str]:
    queue_type = type_of(router.resources[queue])
    policy = router.policies.winner(router.resources[queue])
    yield f"In {quoted(queue.name)}{f', under the policy {quoted(policy.key.name)}' if policy else ''}:"
    if queue_type == STREAM:
        yield "  a stream keeps it, whatever consumers do"
        return
    reasons: tuple[Reason, ...] = ("rejected", "expired")
    for reason in reasons:
        for index, death in enumerate(journey(router, queue, trace.message, reason)):
            yield f"{'    ' if index else '  '}{_cause(router, death, is_first=not index)} -> {_end(death)}"


def _cause(router: Router, death: DeadLettering, *, is_first: bool) -> str:
    if death.reason == "rejected":
        return "if rejected" if is_first else "if rejected again"
    ttl = router.settings(death.queue).get("message-ttl")
    after = f"after {format_duration(ttl)}" if isinstance(ttl, int) else "by its own expiration"
    return f"if it expires, {after}" if is_first else after


def _end(death: DeadLettering) -> str:
    if death.trace is None:
        return "dropped: there is no dead-letter exchange"
    if death.trace.queues:
        return _names(death.trace.queues)
    if death.trace.possible_queues:
        return f"perhaps {_names(death.trace.possible_queues)}"
    sent = death.trace.message
    return f"lost: {quoted(sent.exchange.name)} takes the key {quoted(sent.routing_key)} to no queue"
