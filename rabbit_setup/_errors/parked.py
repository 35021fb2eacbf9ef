"""Where, why and when a parked message failed, as far as its headers tell."""

from dataclasses import dataclass
from datetime import UTC, datetime

from rabbit_setup._amqp import header_names, history
from rabbit_setup._amqp.history import Death
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._frameworks import FRAMEWORKS
from rabbit_setup._frameworks.base import Failure
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._routing.messages import RoutedMessage

UNKNOWN_CAUSE = "unknown"
WAITING = "waiting"
"""Stands in for the cause of a message in a work queue."""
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
    failure: Failure | None = None
    """What another framework recorded, if it was that which parked the message."""

    def age(self, now: datetime) -> float | None:
        return max(0, (now - self.parked_at).total_seconds()) if self.parked_at else None

    def has_failed_outside(self, source: ParkingQueue) -> bool:
        """One that failed in this very queue has come back for another try, and is work."""
        has_sign = self.failed_queue is not None or self.is_exception or self.failure is not None
        return has_sign and self.failed_queue != source.key.name

    @property
    def type(self) -> str | None:
        own = (f.failures.message_type(self.delivery) for f in FRAMEWORKS if f.failures)
        return self.delivery.properties.type or next(filter(None, own), None)

    @property
    def exception_text(self) -> str | None:
        if self.failure:
            return self.failure.text
        return _text(self.delivery, header_names.EXCEPTION_TEXT) if self.is_exception else None

    @property
    def traceback(self) -> str | None:
        if self.failure:
            return self.failure.traceback
        return _text(self.delivery, header_names.TRACEBACK) if self.is_exception else None

    @property
    def failures(self) -> int:
        return history.recorded_failures(self.delivery.headers, self.failed_queue) if self.failed_queue else 0


def examine(delivery: Delivery, source: ParkingQueue) -> Parked:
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

    if source.role == "work":
        return Parked(
            delivery, delivery.exchange, delivery.routing_key, source.key.name, WAITING, False, parked_at
        )

    copied_in = _text(delivery, header_names.QUEUE)
    queue = source.work_queue or _failed_queue(deaths, copied_in) or _only_feeder(source)
    # A worker's copy starts with no deaths, so a death in the queue came after any exception.
    reason = next((death.reason for death in deaths if death.queue == queue), None)
    exception = _text(delivery, header_names.EXCEPTION) if not reason and copied_in in (None, queue) else None
    exchange, key = history.original_exchange(delivery), history.original_routing_key(delivery)
    is_ours = exception or (reason and source.work_queue)
    failure = None if is_ours else read_failure(delivery, source.key.name)
    if failure is None or _has_failed_since(failure, deaths):
        cause = reason or exception or UNKNOWN_CAUSE
        return Parked(delivery, exchange, key, queue, cause, bool(exception), parked_at)

    rejected_by = next((death.queue for death in deaths if death.reason != "expired"), _only_feeder(source))
    queue = source.work_queue or failure.queue or rejected_by or _only_queue_at(failure, delivery, source)
    return Parked(
        delivery,
        *(failure.address or (exchange, key)),
        queue,
        failure.exception or UNKNOWN_CAUSE,
        bool(failure.exception),
        failure.time or parked_at or failure.sent,
        failure,
    )


def read_failure(delivery: Delivery, parked_in: str) -> Failure | None:
    """As the first framework that knows the message has recorded it."""
    found = (framework.failures.read(delivery, parked_in) for framework in FRAMEWORKS if framework.failures)
    return next(filter(None, found), None)


def _only_feeder(source: ParkingQueue) -> str | None:
    return source.named_by[0] if len(source.named_by) == 1 else None


def _has_failed_since(failure: Failure, deaths: list[Death]) -> bool:
    """A message that was moved back by hand keeps the headers of its earlier failure."""
    return any(d.reason != "expired" and d.time and failure.time and d.time > failure.time for d in deaths)


def _only_queue_at(failure: Failure, delivery: Delivery, source: ParkingQueue) -> str | None:
    """For a failure that records only the address. If that leads to several queues, any may have failed."""
    if failure.address is None:
        return None
    exchange, key = failure.address
    trace = source.router.trace(
        RoutedMessage(source.key.sibling("exchange", exchange), key, delivery.headers)
    )
    is_direct = all(hop.how != "alternate" for hop in trace.hops)
    queues = [queue.name for queue in (*trace.queues, *trace.possible_queues) if queue != source.key]
    return queues[0] if is_direct and len(queues) == 1 else None


def _failed_queue(newest_first: list[Death], copied_in: str | None) -> str | None:
    """An expiry counts only if nothing else names a queue: it may be just the wait before a retry."""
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
