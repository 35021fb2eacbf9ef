"""What a message's headers say of its past. Anyone can write headers, so nothing here trusts their shape."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeGuard

from rabbit_setup._amqp import header_names
from rabbit_setup._amqp.messages import DELIVERY_COUNTERS, Delivery
from rabbit_setup._model.names import (
    FIRST_STEP_HEADER,
    MAX_NAME_BYTES,
    delayed_for,
    parse_chain_part,
    parse_step_exchange,
    parse_wait_queue,
)

MAX_COUNT = 2**31 - 1


class Death(NamedTuple):
    """An entry of `x-death`: how often the message left one queue for one reason."""

    queue: str
    reason: str
    times: int
    time: datetime | None
    exchange: str | None
    routing_keys: tuple[str, ...]


def deaths(headers: Mapping[str, Any]) -> list[Death]:
    """For people to read: the entries of `x-death`, newest first, then those from before a move."""
    return _entries(headers.get("x-death")) + _entries(headers.get(header_names.DEATHS))


def rejections(headers: Mapping[str, Any], queue: str) -> int:
    """How often `x-death` says that consumers of the queue rejected the message."""
    entries = _entries(headers.get("x-death"))
    return min(MAX_COUNT, sum(d.times for d in entries if d.queue == queue and d.reason == "rejected"))


def failures(headers: Mapping[str, Any], queue: str) -> int:
    """Those that count against a message in the queue. One that was parked and moved back starts again."""
    return 0 if _was_parked(headers, queue) else recorded_failures(headers, queue)


def _was_parked(headers: Mapping[str, Any], queue: str) -> bool:
    """A retry has last died in a wait queue. Any other message out of the ladder went to the error queue."""
    if header_names.STEP_EXCHANGE in headers:
        return False
    if not (past := deaths(headers)):
        return header_names.TO in headers and headers.get(header_names.QUEUE) == queue
    has_waited = any((wait := parse_wait_queue(death.queue)) and wait[0] == queue for death in past)
    return has_waited and past[0].queue == queue


def recorded_failures(headers: Mapping[str, Any], queue: str) -> int:
    """How often the message has failed in the queue: up to its last copy, and by rejection since."""
    is_ours = headers.get(header_names.QUEUE) == queue
    carried = _count(headers.get(header_names.FAILURES)) if is_ours else 0
    return min(MAX_COUNT, carried + rejections(headers, queue))


def not_before(headers: Mapping[str, Any], queue: str) -> float:
    """The time before which the handler that last failed in this queue does not want the message."""
    time = headers.get(header_names.NOT_BEFORE)
    return time / 1000 if isinstance(time, int) and headers.get(header_names.QUEUE) == queue else 0


def returns(delivery: Delivery) -> int:
    """How often a quorum queue has taken the message back from a consumer."""
    if not delivery.redelivered:
        return 0
    return max(_count(delivery.headers.get(name)) for name in DELIVERY_COUNTERS)


def uncounted_returns(delivery: Delivery) -> int:
    """Those that RabbitMQ 4.3 does not hold against the delivery limit: nacks and consumer timeouts."""
    return returns(delivery) - _count(delivery.headers.get("x-delivery-count"))


def original_exchange(delivery: Delivery) -> str:
    """The exchange to which the message was first published."""
    headers = delivery.headers
    if is_name(exchange := headers.get(header_names.EXCHANGE)):
        return exchange
    if exchange := delayed_for(str(headers.get("x-first-death-queue"))):
        return exchange
    if is_name(exchange := headers.get("x-first-death-exchange")):
        return exchange
    in_first_step = FIRST_STEP_HEADER in headers and parse_chain_part(delivery.exchange)
    return in_first_step[0] if in_first_step else delivery.exchange


def original_routing_key(delivery: Delivery) -> str:
    """The key with which the message was first published. A dead-letter routing key replaces it."""
    headers = delivery.headers
    if is_name(key := headers.get(header_names.ROUTING_KEY)):
        return key
    first = headers.get("x-first-death-queue"), headers.get("x-first-death-reason")
    for death in reversed(_entries(headers.get("x-death"))):
        if death.routing_keys and ((death.queue, death.reason) == first or delayed_for(str(first[0]))):
            return death.routing_keys[0]
    return delivery.routing_key


def arrival_routing_key(delivery: Delivery, queue: str) -> str:
    """The key with which the message first reached the queue, before any loop that it was rejected into."""
    for death in _entries(delivery.headers.get("x-death")):
        if (death.queue, death.reason) == (queue, "rejected") and death.routing_keys:
            return death.routing_keys[0]
    return delivery.routing_key


def step_exchange(delivery: Delivery, queue: str) -> str | None:
    """The `Q.retry.<i>` through which the message last came back to the queue, even if it was moved since."""
    for exchange in (delivery.exchange, delivery.headers.get(header_names.STEP_EXCHANGE)):
        if isinstance(exchange, str) and (step := parse_step_exchange(exchange)) and step[0] == queue:
            return exchange
    return None


def _entries(header: object) -> list[Death]:
    """Without the steps of a delay, which are no failures."""
    if not isinstance(header, list):
        return []
    return [
        _death(entry)
        for entry in header
        if isinstance(entry, dict)
        and all(isinstance(entry.get(key), str) for key in ("queue", "reason"))
        and not (entry["reason"] == "expired" and delayed_for(entry["queue"]))
    ]


def _death(entry: dict[str, Any]) -> Death:
    time, exchange, keys = entry.get("time"), entry.get("exchange"), entry.get("routing-keys")
    return Death(
        queue=entry["queue"],
        reason=entry["reason"],
        times=_count(entry.get("count")),
        time=time if isinstance(time, datetime) else None,
        exchange=exchange if is_name(exchange) else None,
        routing_keys=tuple(filter(is_name, keys)) if isinstance(keys, list) else (),
    )


def is_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and len(value.encode(errors="replace")) <= MAX_NAME_BYTES


def _count(value: object) -> int:
    """Shovels, other protocols and the management page can turn a number into text or a float."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        return 0
    return int(min(value, MAX_COUNT))
