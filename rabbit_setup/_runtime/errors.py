"""The errors of the publisher and the worker, and what handlers raise.

RabbitSetupError
├── PublishError    a message was neither confirmed nor spooled
├── SpoolError      the spool cannot be used
├── WorkerError     a worker refused to start, or had to stop
├── Retry           from a handler: try this message again later
├── Park            from a handler: send it to the error queue
└── Stop            from a handler: put it back and end the worker
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from rabbit_setup._model.errors import RabbitSetupError

if TYPE_CHECKING:
    from rabbit_setup._runtime.publishing.reports import Receipt

Reason = Literal[
    "unroutable",
    "missing-exchange",
    "too-large",
    "not-permitted",
    "invalid",
    "nacked",
    "unavailable",
    "spool",
]


class PublishError(RabbitSetupError):
    """A message was neither confirmed nor spooled. `reason` says why.

    After `publish_many`, `receipts` has an item for each body: its receipt, or None if it failed.
    """

    def __init__(self, text: str, reason: Reason) -> None:
        super().__init__(text, reason)
        self.reason = reason
        self.receipts: Sequence[Receipt | None] = ()

    def __str__(self) -> str:
        return str(self.args[0])


class SpoolError(RabbitSetupError):
    """The spool is full, damaged, out of reach or from a later version."""


class WorkerError(RabbitSetupError):
    """A worker refused to start, or had to stop. Its unfinished messages are back in their queues."""


class Retry(RabbitSetupError):
    """Raise it to send the message to the next step of the ladder, or after the last to the error queue."""


class Park(RabbitSetupError):
    """Raise it to send the message straight to the error queue."""


class Stop(RabbitSetupError):
    """Raise it to put the message back in its queue and end the worker with an error."""


class AlreadyHandled(RabbitSetupError):
    """A processor raises it to have a duplicate acked without the handler."""
