"""Where, why and when a parked message failed, as far as its headers tell."""

from dataclasses import dataclass
from datetime import UTC, datetime

from rabbit_setup._amqp import header_names, history
from rabbit_setup._amqp.history import Death
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._ops.parked.sources import Source

UNKNOWN_CAUSE = "unknown"
_LARGEST_SECONDS = 10**11  # past this, the publisher's timestamp is in some other unit


@dataclass(frozen=True, slots=True)
class Parked:
    delivery: Delivery
    exchange: str
    routing_key: str
    """With `exchange`: the address to which it was published."""
    failed_queue: str | None
    cause: str
    """The type of an exception, the broker's reason for a death, `unroutable` or `unknown`."""
    is_exception: bool
    parked_at: datetime | None

    def age(self, now: datetime) -> float | None:
        return max(0, (now - self.parked_at).total_seconds()) if self.parked_at else None

    @property
    def exception_text(self) -> str | None:
        return _text(self.delivery, header_names.EXCEPTION_TEXT) if self.is_exception else None

    @property
    def traceback(self) -> str | None:
        return _text(self.delivery, header_names.TRACEBACK) if self.is_exception else None

    @property
    def failures(self) -> int:
        return history.failures(self.delivery.headers, self.failed_queue) if self.failed_queue else 0


def examine(delivery: Delivery, source: Source) -> Parked:
    deaths = sorted(
        history.deaths(delivery.headers), key=lambda d: d.time.timestamp() if d.time else 0, reverse=True
    )
    failed_at = delivery.headers.get(header_names.FAILED_AT)
    times = [time for time in (failed_at, *(death.time for death in deaths)) if isinstance(time, datetime)]
    parked_at = max(times) if times else _published_at(delivery)
    if source.role == "unroutable":
        return Parked(
            delivery, _unrouted_by(delivery), delivery.routing_key, None, UNROUTABLE, False, parked_at
        )

    copied_in = _text(delivery, header_names.QUEUE)
    queue = source.work_queue or _failed_queue(deaths, copied_in)
    # A worker's copy starts with no deaths, so a death in the queue came after any exception.
    reason = next((death.reason for death in deaths if death.queue == queue), None)
    exception = _text(delivery, header_names.EXCEPTION) if not reason and copied_in in (None, queue) else None
    return Parked(
        delivery,
        history.original_exchange(delivery),
        history.original_routing_key(delivery),
        queue,
        reason or exception or UNKNOWN_CAUSE,
        bool(exception),
        parked_at,
    )


def _failed_queue(newest_first: list[Death], copied_in: str | None) -> str | None:
    """An expiry comes last among the clues: it may be only the end of a wait between two attempts."""
    failed = (death.queue for death in newest_first if death.reason != "expired")
    return next(failed, None) or copied_in or next((death.queue for death in newest_first), None)


def _unrouted_by(delivery: Delivery) -> str:
    """An alternate exchange leaves the address as it was. After a rotation, it is in a header."""
    rotated_from = _text(delivery, header_names.EXCHANGE) if delivery.exchange == UNROUTABLE else None
    return rotated_from or delivery.exchange


def _published_at(delivery: Delivery) -> datetime | None:
    seconds = delivery.properties.timestamp
    return datetime.fromtimestamp(seconds, UTC) if seconds and seconds < _LARGEST_SECONDS else None


def _text(delivery: Delivery, header: str) -> str | None:
    value = delivery.headers.get(header)
    return value if isinstance(value, str) else None
