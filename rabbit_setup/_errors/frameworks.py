"""What other frameworks write into the headers of a message that they give up on."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote

from rabbit_setup._amqp.headers import Headers
from rabbit_setup._amqp.history import is_name


class Failure(NamedTuple):
    """None for what the framework does not record."""

    exception: str | None
    text: str | None
    traceback: str | None
    time: datetime | None
    sent: datetime | None
    queue: str | None
    address: tuple[str, str] | None
    """The exchange and the routing key with which the message had arrived."""
    headers: list[str]
    """Those that record the failure or count attempts. A replay leaves them out."""


def _named_queue(value: str | None, _parked_in: str) -> str | None:
    return value


def _masstransit_queue(address: str | None, parked_in: str) -> str | None:
    """Such as `rabbitmq://host/vhost/orders?bind=true`. Without it, the error queue's name tells."""
    if address:
        return unquote(address.partition("?")[0].rpartition("/")[2].removeprefix("queue:"))
    name, _, suffix = parked_in.rpartition("_")
    return name if suffix in ("error", "skipped") else None


@dataclass(frozen=True)
class _Framework:
    """The names of its headers."""

    exception: str = ""
    text: str = ""
    traceback: str = ""
    time: str = ""
    sent: str = ""
    queue: str = ""
    exchange: str = ""
    routing_key: str = ""
    reason: str = ""
    """Stands in for the exception where there was none."""
    correlation_id: str = ""
    dropped: str = ""
    """A pattern for all the headers of a failure."""
    read_queue: Callable[[str | None, str], str | None] = _named_queue


# From MassTransit's MessageHeaders, NServiceBus's FaultsHeaderKeys, Rebus's Headers, and Spring AMQP's
# RepublishMessageRecoverer, in that order.
_FRAMEWORKS = (
    _Framework(
        exception="MT-Fault-ExceptionType",
        text="MT-Fault-Message",
        traceback="MT-Fault-StackTrace",
        time="MT-Fault-Timestamp",
        queue="MT-Fault-InputAddress",
        reason="MT-Reason",
        # MT-Fault-Address is the sender's, and says where to report faults.
        dropped=r"MT-Fault-(?!Address$).*|MT-Reason|MT-Redelivery-Count",
        read_queue=_masstransit_queue,
    ),
    _Framework(
        exception="NServiceBus.ExceptionInfo.ExceptionType",
        text="NServiceBus.ExceptionInfo.Message",
        traceback="NServiceBus.ExceptionInfo.StackTrace",
        time="NServiceBus.TimeOfFailure",
        queue="NServiceBus.FailedQ",
        correlation_id="NServiceBus.CorrelationId",
        dropped=r"NServiceBus\.(ExceptionInfo\..*|FailedQ|TimeOfFailure|FLRetries|Retries(\.Timestamp)?)",
    ),
    _Framework(
        traceback="rbs2-error-details",
        sent="rbs2-senttime",
        queue="rbs2-source-queue",
        correlation_id="rbs2-corr-id",
        dropped="rbs2-error-details|rbs2-source-queue",
    ),
    _Framework(
        text="x-exception-message",
        traceback="x-exception-stacktrace",
        exchange="x-original-exchange",
        routing_key="x-original-routingKey",
        dropped="x-exception-(message|stacktrace)|x-original-(exchange|routingKey)",
    ),
)
CORRELATION_HEADERS = [framework.correlation_id for framework in _FRAMEWORKS if framework.correlation_id]
_BY_MARK = {
    header: framework
    for framework in _FRAMEWORKS
    for header in (
        framework.exception,
        framework.traceback,
        framework.queue,
        framework.exchange,
        framework.reason,
    )
    if header
}

# A class with its namespace, and then its message, as .NET and Java print an exception.
_THROWN = re.compile(
    r"(?:^|: |---> )([A-Za-z_][\w$+`]*+(?:\.[\w$+`]++)++)(?=: ?([^\r\n]{0,1000})|\r?$)", re.MULTILINE
)
_WRAPPERS = (".AggregateException", ".ListenerExecutionFailedException", ".TargetInvocationException")


def read_failure(headers: Headers, parked_in: str) -> Failure | None:
    framework = next((framework for mark, framework in _BY_MARK.items() if mark in headers), None)
    if framework is None:
        return None

    def text(name: str) -> str | None:
        value = headers.get(name) if name else None
        if isinstance(value, bytes):  # .NET clients often send text as a byte array
            return value.decode(errors="replace")
        return value if isinstance(value, str) else None

    traceback, address = text(framework.traceback), (text(framework.exchange), text(framework.routing_key))
    exception, message = text(framework.exception), None
    if not exception and traceback:
        exception, message = _thrown(traceback)
    return Failure(
        exception or text(framework.reason),
        text(framework.text) or message,
        traceback,
        _time(text(framework.time)),
        _time(text(framework.sent)),
        framework.read_queue(text(framework.queue), parked_in) or None,
        (address[0], address[1]) if is_name(address[0]) and is_name(address[1]) else None,
        [name for name in headers if re.fullmatch(framework.dropped, name)],
    )


def _thrown(traceback: str) -> tuple[str | None, str | None]:
    """The first exception that is no mere wrapper, with its message."""
    wrapper = None
    for match in _THROWN.finditer(traceback):
        found = match[1], (match[2] or "").partition(" ---> ")[0] or None
        if not match[1].endswith(_WRAPPERS):
            return found
        wrapper = wrapper or found
    return wrapper or (None, None)


def _time(text: str | None) -> datetime | None:
    """ISO 8601, or NServiceBus's `2026-01-02 03:04:05:123456 Z`."""
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(re.sub(r":([0-9]{6}) Z$", r".\1Z", text or ""))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return None
