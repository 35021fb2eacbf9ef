"""MassTransit. The headers are those of its MessageHeaders."""

from urllib.parse import unquote

from rabbit_setup._frameworks.base import Framework
from rabbit_setup._frameworks.failure_headers import FailureHeaders

_SUFFIXES = ("_error", "_skipped")


class _MassTransitHeaders(FailureHeaders):
    def parse_queue(self, value: str | None, parked_in: str) -> str | None:
        """From such as `rabbitmq://host/vhost/orders?bind=true`, or else from the error queue's name."""
        if value:
            return unquote(value.partition("?")[0].rpartition("/")[2].removeprefix("queue:"))
        return parked_in.rpartition("_")[0] if parked_in.endswith(_SUFFIXES) else None


FRAMEWORK = Framework(
    "MassTransit",
    unread_queue_suffixes=_SUFFIXES,
    failures=_MassTransitHeaders(
        exception="MT-Fault-ExceptionType",
        text="MT-Fault-Message",
        traceback="MT-Fault-StackTrace",
        time="MT-Fault-Timestamp",
        queue="MT-Fault-InputAddress",
        reason="MT-Reason",
        # MT-Fault-Address is the sender's, and says where to report faults.
        dropped=r"MT-Fault-(?!Address$).*|MT-Reason|MT-Redelivery-Count",
    ),
)
