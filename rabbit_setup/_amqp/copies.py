"""The rules for publishing a message again. Whatever they do not name stays byte for byte as it was."""

import math
import re
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from rabbit_setup._amqp import header_names as names
from rabbit_setup._amqp import history
from rabbit_setup._amqp.headers import Headers
from rabbit_setup._amqp.messages import DELIVERY_COUNTERS, PERSISTENT, Delivery, Outgoing, Properties
from rabbit_setup._model.names import (
    DELAY_HEADER_PREFIX,
    RESEND_TO_QUEUE,
    ChainNames,
    LadderNames,
    delay_headers,
    resend_to_step,
)

MAX_TEXT_BYTES = 1_000
MAX_TRACEBACK_BYTES = 4_000
_MILLISECONDS = re.compile(r"[0-9]{1,20}")

# With an old x-death, RabbitMQ 3 takes a wait queue for a cycle and drops the copy; RabbitMQ 4 resets it.
_BROKER_HEADERS = (
    "x-death",
    *DELIVERY_COUNTERS,
    *(f"x-{which}-death-{part}" for which in ("first", "last") for part in ("queue", "reason", "exchange")),
)
_TRANSIT_HEADERS = (names.STEP_EXCHANGE, names.MOVED_EXPIRATION)
_FAILURE_HEADERS = (
    *(names.TO, names.QUEUE, names.FAILURES, names.NOT_BEFORE, names.DEATHS, *_TRANSIT_HEADERS),
    *(names.EXCEPTION, names.EXCEPTION_TEXT, names.TRACEBACK, names.FAILED_AT),
)


class Cause(NamedTuple):
    exception: str
    text: str
    traceback: str | None
    time: datetime
    wait: float | None = None
    """The least number of seconds before the next attempt."""


def failure_copy(delivery: Delivery, queue: str, failures: int, cause: Cause, to: str) -> Outgoing:
    """The worker's copy, for `Q.resend`. `to` is a step, or the error queue."""
    added = {
        names.TO: to,
        names.QUEUE: queue,
        names.FAILURES: failures,
        names.EXCEPTION: _utf8(cause.exception)[:MAX_TEXT_BYTES].decode(errors="ignore"),
        names.EXCEPTION_TEXT: _utf8(cause.text)[:MAX_TEXT_BYTES].decode(errors="ignore"),
        names.FAILED_AT: cause.time,
    }
    if cause.wait:
        added[names.NOT_BEFORE] = math.ceil((cause.time.timestamp() + cause.wait) * 1000)
    if cause.traceback:
        added[names.TRACEBACK] = _utf8(cause.traceback)[-MAX_TRACEBACK_BYTES:].decode(errors="ignore")
    headers = delivery.headers.without(_FAILURE_HEADERS)
    return _copy(delivery, LadderNames(queue).resend, delivery.routing_key, headers, added)


def postponed_copy(delivery: Delivery, queue: str, failures: int) -> Outgoing:
    """One more stay in the step that it came from. The last failure and the count stay as they were."""
    added = {names.TO: resend_to_step(failures), names.FAILURES: failures}
    return _copy(delivery, LadderNames(queue).resend, delivery.routing_key, delivery.headers, added)


def replay_copy(delivery: Delivery, queue: str) -> Outgoing:
    """A fresh start in a queue that has a ladder."""
    headers = delivery.headers.without(_FAILURE_HEADERS)
    return _copy(
        delivery, LadderNames(queue).resend, delivery.routing_key, headers, {names.TO: RESEND_TO_QUEUE}
    )


def fresh_copy(delivery: Delivery, exchange: str, routing_key: str) -> Outgoing:
    """A fresh start anywhere else."""
    return _copy(delivery, exchange, routing_key, delivery.headers.without(_FAILURE_HEADERS), {})


def moved_copy(delivery: Delivery, exchange: str, *, queue: str, last_hop: bool = False) -> Outgoing:
    """The mover's copy, which keeps the routing key, the count of failures and the history.

    `queue` is the work queue whose attempts count: Q, also when moving Q's wait and error queues.
    For the last hop into Q, `exchange` should be `history.step_exchange(delivery, Q)` where there is one.
    """
    headers = delivery.headers
    added: dict[str, Any] = {}
    if "x-death" in headers:
        if count := history.recorded_failures(headers, queue):
            added = {names.QUEUE: queue, names.FAILURES: count}
        headers = headers.renaming("x-death", names.DEATHS)
    expiration = delivery.properties.expiration or headers.get(names.MOVED_EXPIRATION)
    if not (isinstance(expiration, str) and _MILLISECONDS.fullmatch(expiration)):
        expiration = None
    if not last_hop:
        in_transit = {
            names.STEP_EXCHANGE: history.step_exchange(delivery, queue),
            names.MOVED_EXPIRATION: expiration,
        }
        added |= {name: value for name, value in in_transit.items() if value}
    original = (
        replace(delivery, properties=delivery.properties._replace(expiration=None))
        if expiration
        else delivery
    )
    copy = _copy(original, exchange, delivery.routing_key, headers.without(_TRANSIT_HEADERS), added)
    if last_hop and expiration:
        return copy._replace(properties=copy.properties._replace(expiration=expiration))
    return copy


def delayed(message: Outgoing, exchange: str, seconds: int) -> Outgoing:
    """The message for the chain of `exchange`, to wait this long. With no time left it goes straight there.

    What an earlier delay has left in its headers would lengthen this one, or get it dropped as a cycle.
    """
    properties = message.properties
    earlier = (
        name for name in properties.headers if name.startswith(DELAY_HEADER_PREFIX) and name != names.DUE
    )
    headers = properties.headers.without([*earlier, *_BROKER_HEADERS])
    if seconds < 1:
        return message._replace(exchange=exchange, properties=properties._replace(headers=headers))
    if properties.expiration is not None:  # it would end the wait
        headers = headers.adding({names.EXPIRATION: properties.expiration})
    properties = properties._replace(headers=headers.adding(_step_headers(seconds)), expiration=None)
    return message._replace(exchange=ChainNames(exchange).gate, properties=properties)


@lru_cache(1024)
def _step_headers(seconds: int) -> Headers:
    return Headers.of(delay_headers(seconds))


def held_copy(delivery: Delivery, exchange: str, *, queue: str) -> Outgoing:
    """The copy for a holding queue, which would put a message with a priority first."""
    copy = moved_copy(delivery, exchange, queue=queue)
    if (priority := copy.properties.priority) is None:
        return copy
    headers = copy.properties.headers.adding({names.MOVED_PRIORITY: priority})
    return copy._replace(properties=copy.properties._replace(headers=headers, priority=None))


def with_its_priority(held: Delivery) -> Delivery:
    if not isinstance(priority := held.headers.get(names.MOVED_PRIORITY), int):
        return held
    headers = held.headers.without([names.MOVED_PRIORITY])
    return replace(held, properties=held.properties._replace(headers=headers, priority=priority % 256))


def traced_original(trace: Delivery) -> Delivery:
    """The message that the firehose has made this one of."""
    described = trace.headers.table("properties")
    values: dict[str, Any] = {name: described[name] for name in Properties._fields if name in described}
    values = {
        k: v.decode("utf-8", "surrogateescape") if isinstance(v, bytes) else v for k, v in values.items()
    }
    if "timestamp" in values:
        values["timestamp"] %= 2**32  # the firehose cuts it to 32 signed bits
    values["headers"] = described.table("headers")
    return Delivery("", str(trace.headers["routing_keys"][0]), Properties(**values), trace.body, trace.tag)


def counted_in(copy: Outgoing, *, old: str, new: str) -> Outgoing:
    """The same copy, with its failures in the queue `old` counting in the queue `new`."""
    headers = copy.properties.headers
    if old == new or headers.get(names.QUEUE) != old:
        return copy
    return copy._replace(properties=copy.properties._replace(headers=headers.adding({names.QUEUE: new})))


def readdressed(copy: Outgoing, exchange: str, routing_key: str) -> Outgoing:
    """The same copy for another place. It remembers its routing key."""
    properties = copy.properties
    if routing_key != copy.routing_key and names.ROUTING_KEY not in properties.headers:
        properties = properties._replace(
            headers=properties.headers.adding({names.ROUTING_KEY: copy.routing_key})
        )
    return Outgoing(exchange, routing_key, properties, copy.body)


def _copy(delivery: Delivery, exchange: str, key: str, headers: Headers, added: dict[str, Any]) -> Outgoing:
    original = delivery.properties
    if names.EXCHANGE not in headers:
        added[names.EXCHANGE] = history.original_exchange(delivery)
    if (first_key := history.original_routing_key(delivery)) != key:
        added[names.ROUTING_KEY] = first_key
    # Left in place, these would expire the copy, get it refused, and send it to other queues again.
    if original.expiration is not None:
        added[names.EXPIRATION] = original.expiration
    if original.user_id is not None:
        added[names.USER_ID] = original.user_id
    headers = headers.renaming("CC", names.CC).without(_BROKER_HEADERS).adding(added)
    properties = original._replace(headers=headers, delivery_mode=PERSISTENT, expiration=None, user_id=None)
    return Outgoing(exchange, key, properties, delivery.body)


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
