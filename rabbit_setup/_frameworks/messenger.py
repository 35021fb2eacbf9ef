"""Symfony Messenger: its delay queues, the rights that it needs, and its stamps.

A transport is an exchange and its queues. To retry or delay a message, Messenger declares a delay queue,
which dead-letters the message onward and then expires.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from rabbit_setup._frameworks.base import Failure, FailureFormat, Framework
from rabbit_setup._frameworks.php_envelope import UnreadableError, is_envelope, read_envelope
from rabbit_setup._model.names import QUEUE_HEADER
from rabbit_setup._model.resource import Key, Resource, Resources

if TYPE_CHECKING:
    from rabbit_setup._amqp.messages import Delivery

KEYWORD = "symfony-messenger"
DELAYS = "delays"
"""The exchange in front of the delay queues."""
KEEP_DELAYS_CLASSIC = (
    "Keep the default classic, and move each queue under a new name, as the guide to Symfony Messenger shows."
)

_DAY = "_[0-9]{4}-[0-9]{2}-[0-9]{2}"  # with `daily_delay_queues`
# The ending is added to any `queue_name_pattern`. Before 5.3 there was none.
_DELAY_QUEUE = re.compile(f".*_(retry|delay)({_DAY})?|delay_.*_[0-9]+", re.DOTALL)
_DELAY_ARGUMENTS = {"x-message-ttl", "x-expires", "x-dead-letter-exchange", "x-dead-letter-routing-key"}


def owns(queue: Resource) -> bool:
    """Whether the files say so."""
    return bool(queue.origin and queue.origin.body and queue.origin.body.get("framework") == KEYWORD)


def retries_itself(queue: Resource) -> bool:
    """It then publishes a copy of a failed message, and rejects the original."""
    body = queue.origin and queue.origin.body
    return bool(body and owns(queue) and body.get("framework_retries", True))


def delay_exchanges(declared: Resources) -> set[Key]:
    """One for each vhost in which the files give it a queue."""
    return {key.sibling("exchange", DELAYS) for key, queue in declared.items() if owns(queue)}


def is_delay_queue(queue: Resource) -> bool:
    return (
        queue.key.kind == "queue"
        and queue["arguments"].keys() >= _DELAY_ARGUMENTS
        and bool(_DELAY_QUEUE.fullmatch(queue.key.name))
    )


def is_daily(delay_queue: Resource) -> bool:
    """It outlasts its day's last message without being renewed."""
    return bool(re.search(f"{_DAY}$", delay_queue.key.name))


def recognise(live: Resources) -> set[Key]:
    """The queues and exchanges of its transports, as far as a broker shows them."""
    delay_queues = {key: r["arguments"] for key, r in live.items() if is_delay_queue(r)}
    onward = {
        key.sibling("exchange", str(name))
        if (name := arguments["x-dead-letter-exchange"])
        else key.sibling("queue", str(arguments["x-dead-letter-routing-key"]))
        for key, arguments in delay_queues.items()
    }
    found = {key for key in onward if key.kind == "queue" and key in live}
    for key, binding in live.items():
        if key.kind != "binding" or binding["destination_type"] != "queue":
            continue
        exchange, queue = (
            key.sibling("exchange", binding["source"]),
            key.sibling("queue", binding["destination"]),
        )
        # Other frameworks also put a fanout before a queue of the same name.
        is_default = exchange.name == queue.name and _is_exchange(live.get(exchange), "fanout")
        has_sign = queue.name == "messages" or _is_exchange(
            live.get(key.sibling("exchange", DELAYS)), "direct"
        )
        is_keeping = queue in live and "x-delivery-limit" in live[queue]["arguments"]  # as ours are
        if onward & {exchange, queue} or (is_default and has_sign and not is_keeping):
            found |= {exchange, queue}
    return found | ({key.sibling("exchange", DELAYS) for key in found} & live.keys())


def _is_exchange(exchange: Resource | None, exchange_type: str) -> bool:
    return exchange is not None and exchange["type"] == exchange_type


def rights_to_delay(
    exchange: str, retried: Collection[str], escape: Callable[[str], str]
) -> Iterator[tuple[str, str]]:
    """As (right, pattern): to retry in the `retried` queues or, with none, to publish with a delay."""
    endings = [f"{escape(queue)}_[0-9]+_retry" for queue in retried] or [".*_[0-9]+_delay"]
    for right in ("configure", "write", "read"):
        yield right, DELAYS
        yield from ((right, f"delay_{escape(exchange)}_{ending}(_[0-9-]+)?") for ending in endings)
    if retried:
        yield "write", escape("amq.default")


_STAMP = "Symfony\\Component\\Messenger\\Stamp\\"
_HEADER = "X-Message-Stamp-"
_PARKED, _RETRIED, _ERROR = (
    f"{_STAMP}{n}Stamp" for n in ("SentToFailureTransport", "Redelivery", "ErrorDetails")
)
_COUNTING = (_PARKED, _RETRIED)
_DEATH_HEADER = re.compile("x-death|x-(first|last)-death-.*")


class _Stamps(FailureFormat):
    """The PHP serializer keeps them in the body, and the Symfony serializer in headers."""

    def read(self, message: "Delivery", parked_in: str) -> Failure | None:
        try:
            stamps = _stamps(message)
        except UnreadableError as error:
            obstacle = f"its envelope cannot be read: {error}"
            return Failure(self, None, obstacle, None, None, None, None, None, obstacle)
        if _PARKED not in stamps:
            return None
        error_details, redelivery = (_last(stamps.get(name)) for name in (_ERROR, _RETRIED))
        # Messenger parks a message with its queue's name as the key. A rotation moves that to a header.
        queue = (
            message.routing_key if message.routing_key != parked_in else _text(message.headers, QUEUE_HEADER)
        )
        return Failure(
            self,
            _text(error_details, "exceptionClass"),
            _text(error_details, "exceptionMessage"),
            _text(error_details.get("flattenException"), "traceAsString", "trace_as_string"),
            _time(redelivery.get("redeliveredAt")),
            None,
            queue,
            ("", queue) if queue else None,
            "a replay would break its signature" if _signs_stamps(message) else None,
        )

    def reset(self, message: "Delivery") -> "Delivery":
        dropped = [_HEADER + name for name in _COUNTING] + list(
            filter(_DEATH_HEADER.fullmatch, message.headers)
        )
        body = (
            read_envelope(message.body).body_without(_COUNTING) if is_envelope(message.body) else message.body
        )
        properties = message.properties._replace(headers=message.headers.without(dropped))
        return replace(message, properties=properties, body=body)

    def message_type(self, message: "Delivery") -> str | None:
        if is_envelope(message.body):
            with suppress(UnreadableError):
                return read_envelope(message.body).message_class
        has_stamps = any(str(name).startswith(_HEADER) for name in message.headers)
        return _text(message.headers, "type") if has_stamps else None


def _stamps(message: "Delivery") -> dict[str, Any]:
    if is_envelope(message.body):
        return read_envelope(message.body).stamps
    stamps: dict[str, Any] = {}
    for name in (_PARKED, _RETRIED, _ERROR):
        if _HEADER + name in message.headers:
            stamps[name] = None
            with suppress(ValueError, TypeError, RecursionError):  # the format may be XML
                stamps[name] = json.loads(message.headers[_HEADER + name])
    return stamps


def _signs_stamps(message: "Delivery") -> bool:
    """A signature covers the body. One that starts with `v2:` covers the stamps' headers too."""
    signature = _text(message.headers, "Body-Sign")
    return signature is not None and (is_envelope(message.body) or signature.startswith("v2:"))


def _last(stamps: object) -> dict[str, Any]:
    return stamps[-1] if isinstance(stamps, list) and stamps and isinstance(stamps[-1], dict) else {}


def _text(fields: Any, *names: str) -> str | None:
    values = map(fields.get, names) if hasattr(fields, "get") else ()
    return next((value for value in values if isinstance(value, str)), None)


def _time(value: object) -> datetime | None:
    """ISO 8601, or the fields of a PHP DateTime, whose zone is an offset or a name."""
    from zoneinfo import ZoneInfo  # lint loads this module, and must start quickly

    with suppress(ValueError, KeyError, OSError, OverflowError):
        if isinstance(value, str):
            return datetime.fromisoformat(value).astimezone(UTC)
        date, zone = _text(value, "date") or "", _text(value, "timezone") or ""
        if zone.startswith(("+", "-")):
            return _time(date + zone)
        return datetime.fromisoformat(date).replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)
    return None


FRAMEWORK = Framework("Symfony Messenger", failures=_Stamps())
