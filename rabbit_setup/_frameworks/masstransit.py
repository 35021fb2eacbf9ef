"""MassTransit. The headers are those of its MessageHeaders."""

from typing import TYPE_CHECKING
from urllib.parse import unquote

from rabbit_setup._frameworks.base import Failure, Framework
from rabbit_setup._frameworks.failure_headers import FailureHeaders

if TYPE_CHECKING:
    from rabbit_setup._amqp.messages import Delivery

_SUFFIXES = ("_error", "_skipped")
_COUNT_IN_ENVELOPE = (
    "MassTransit's count of redeliveries stays, since it is in the body; "
    "another failure may park them at once"
)


class _MassTransitHeaders(FailureHeaders):
    def read(self, message: "Delivery", parked_in: str) -> Failure | None:
        """The envelope's headers outrank the message's own, whether it is JSON, BSON or XML."""
        failure = super().read(message, parked_in)
        caveat = _COUNT_IN_ENVELOPE if failure and b"MT-Redelivery-Count" in message.body else None
        return failure and failure._replace(caveat=caveat, has_own_key=True)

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
