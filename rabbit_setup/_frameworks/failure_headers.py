"""Read a failure that a framework has recorded in a message's headers."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from rabbit_setup._frameworks.base import Failure, FailureFormat
from rabbit_setup._model.names import MAX_NAME_BYTES

if TYPE_CHECKING:
    from rabbit_setup._amqp.messages import Delivery

# A class with its namespace, and then its message, as .NET and Java print an exception.
_THROWN = re.compile(
    r"(?:^|: |---> )([A-Za-z_][\w$+`]*+(?>(?:\.[\w$+`]++)+))(?=: ?([^\r\n]{0,1000})|\r?$)", re.MULTILINE
)
_WRAPPERS = (".AggregateException", ".ListenerExecutionFailedException", ".TargetInvocationException")


@dataclass(frozen=True)
class FailureHeaders(FailureFormat):
    """The names of the headers."""

    dropped: str
    """A regular expression for all those that record the failure or count attempts."""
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

    def read(self, message: "Delivery", parked_in: str) -> Failure | None:
        headers = message.headers
        marks = self.exception, self.traceback, self.queue, self.exchange, self.reason
        if not any(mark and mark in headers for mark in marks):
            return None

        def text(name: str) -> str | None:
            value = headers.get(name) if name else None
            if isinstance(value, bytes):  # .NET clients often send text as a byte array
                return value.decode(errors="replace")
            return value if isinstance(value, str) else None

        exception, thrown_text, traceback = text(self.exception), None, text(self.traceback)
        if not exception and traceback:
            exception, thrown_text = _thrown(traceback)
        return Failure(
            self,
            exception or text(self.reason),
            text(self.text) or thrown_text,
            traceback,
            self.parse_time(text(self.time) or ""),
            self.parse_time(text(self.sent) or ""),
            self.parse_queue(text(self.queue), parked_in) or None,
            _address(text(self.exchange), text(self.routing_key)),
        )

    def reset(self, message: "Delivery") -> "Delivery":
        dropped = [name for name in message.headers if re.fullmatch(self.dropped, name)]
        return replace(
            message, properties=message.properties._replace(headers=message.headers.without(dropped))
        )

    def parse_queue(self, value: str | None, parked_in: str) -> str | None:
        return value

    def parse_time(self, value: str) -> datetime | None:
        """ISO 8601. Without a zone it is UTC."""
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(value)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        return None


def _address(exchange: str | None, routing_key: str | None) -> tuple[str, str] | None:
    if exchange is None or routing_key is None:
        return None
    fits = all(len(name.encode(errors="replace")) <= MAX_NAME_BYTES for name in (exchange, routing_key))
    return (exchange, routing_key) if fits else None


def _thrown(traceback: str) -> tuple[str | None, str | None]:
    """The first exception that is no mere wrapper, with its message."""
    wrapper = None
    for match in _THROWN.finditer(traceback):
        found = match[1], (match[2] or "").partition(" ---> ")[0] or None
        if not match[1].endswith(_WRAPPERS):
            return found
        wrapper = wrapper or found
    return wrapper or (None, None)
