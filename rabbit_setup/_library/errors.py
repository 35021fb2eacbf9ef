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
from typing import Literal

from rabbit_setup._library.reports import Receipt
from rabbit_setup._model.errors import RabbitSetupError, UsageError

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

    After `publish_many` or `publish_batch`, `receipts` has an item for each message: its receipt, or None.
    """

    def __init__(self, text: str, reason: Reason) -> None:
        super().__init__(text, reason)
        self.reason = reason
        self.receipts: Sequence[Receipt | None] = ()

    def _is_temporary(self) -> bool:
        return self.reason in ("unavailable", "nacked", "spool")

    def __str__(self) -> str:
        return str(self.args[0])


PublishResult = Receipt | PublishError


class SpoolError(RabbitSetupError):
    """The spool is full, damaged, out of reach or from a later version."""


class WorkerError(RabbitSetupError):
    """A worker refused to start, or had to stop. Its unfinished messages are back in their queues."""


class Retry(RabbitSetupError):
    """Raise it to send the message to the next step of the ladder, or after the last to the error queue.

    With `after`, the next attempt comes no sooner than that many seconds from now.
    """

    after: float | None = None

    def __init__(self, *args: object, after: float | None = None) -> None:
        if after is not None and not (isinstance(after, int | float) and after < 2**32):
            raise UsageError(f"Retry's after must be a number of seconds, not {after!r}.")
        super().__init__(*args)
        self.after = after and max(after, 0)


class HandlerTimeout(Retry):
    """The handler outlasted the worker's `handler_timeout`."""


class ConsumerTimeout(Retry):
    """The handler outlasted the broker's consumer timeout."""


class NotDue(Retry):
    """The message has come back sooner than `Retry(after=…)` allows."""


class Park(RabbitSetupError):
    """Raise it to send the message straight to the error queue."""


class Stop(RabbitSetupError):
    """Raise it to put the message back in its queue and end the worker with an error."""


class NeedsLoop(Stop):
    """A processor that works only in an event loop was entered outside one."""


class AlreadyHandled(RabbitSetupError):
    """A processor raises it to have a duplicate acked without the handler."""
