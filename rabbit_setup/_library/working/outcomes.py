"""What becomes of a message whose handler has ended. No I/O."""

import traceback
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from rabbit_setup._amqp.copies import Cause
from rabbit_setup._library.errors import AlreadyHandled, Park, PublishError, Retry, Stop
from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.secret import redact

HandlerOutcome = Literal["done", "duplicate", "retried", "parked", "requeued"]
Errors = type[BaseException] | tuple[type[BaseException], ...]

DEFAULT_RETRY_ON = (TimeoutError, ConnectionError)
_MOST = 20_000  # characters that are searched for passwords; a copy carries fewer


@dataclass(frozen=True, slots=True)
class FailurePolicy:
    retry_on: Errors
    stop_on: Errors
    max_attempts: int | None

    def outcome(self, error: BaseException | None, attempt: int) -> HandlerOutcome:
        """Of a group of exceptions, the gravest decides."""
        if error is None:
            return "done"
        if isinstance(error, AlreadyHandled):
            return "duplicate"
        if isinstance(error, Park):
            return "parked"
        may_retry: HandlerOutcome = (
            "parked" if self.max_attempts and attempt >= self.max_attempts else "retried"
        )
        if isinstance(error, Retry):
            return may_retry
        if isinstance(error, (Stop, KeyboardInterrupt, SystemExit, self.stop_on)):
            return "requeued"
        if isinstance(error, BaseExceptionGroup):
            outcomes = {self.outcome(inner, attempt) for inner in error.exceptions}
            return (
                "requeued" if "requeued" in outcomes else "retried" if outcomes == {"retried"} else "parked"
            )
        if (
            isinstance(error, PublishError)
            and error._is_temporary()
            and issubclass(ConnectionError, self.retry_on)
        ):
            return may_retry
        return may_retry if isinstance(error, self.retry_on) else "parked"

    def foresees(self, error: BaseException) -> bool:
        return isinstance(error, (RabbitSetupError, self.retry_on, self.stop_on))


def checked_errors(name: str, errors: Errors) -> Errors:
    """A mistake here would otherwise show only at the first failure."""
    kinds = tuple(errors) if isinstance(errors, tuple | list | set) else (errors,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise UsageError(f"{name} takes exception classes, such as (TimeoutError,).")
    return kinds


def cause_of(error: BaseException) -> Cause:
    kind = type(error)
    is_well_known = kind.__module__ == "builtins" or kind.__module__.startswith("rabbit_setup.")
    name = kind.__qualname__ if is_well_known else f"{kind.__module__}.{kind.__qualname__}"
    try:
        text = str(error)
    except Exception:
        text = ""
    return Cause(
        name,
        redact(text[:_MOST]),
        redact("".join(traceback.format_exception(error))[-_MOST:]),
        datetime.now(UTC),
        _wait_asked_by(error),
    )


def _wait_asked_by(error: BaseException) -> float:
    if isinstance(error, BaseExceptionGroup):
        return max(map(_wait_asked_by, error.exceptions))
    return (error.after or 0) if isinstance(error, Retry) else 0
