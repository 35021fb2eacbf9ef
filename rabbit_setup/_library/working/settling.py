"""Carry out an outcome. A message is acked only once whatever must follow it is confirmed."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from rabbit_setup._amqp import copies, header_names
from rabbit_setup._amqp.errors import DeniedError, NackedError, UnavailableError
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._amqp.subscription import Subscription
from rabbit_setup._library.errors import NotDue
from rabbit_setup._library.message import Message
from rabbit_setup._library.options import log
from rabbit_setup._library.working.inbox import Feed
from rabbit_setup._library.working.outbox import Outbox
from rabbit_setup._library.working.outcomes import HandlerOutcome, cause_of
from rabbit_setup._library.working.settings import WorkerSettings
from rabbit_setup._model.names import resend_to_step
from rabbit_setup._model.text import quoted

# Permanent: a step that is handled twice must give its successor the same id, in any version.
_STEP_IDS = uuid.UUID("6f1c1d0e-5b0a-4c57-9d55-3f0e8f6a7b21")
_LONGEST_PAUSE_SECONDS = 60


@dataclass(slots=True, eq=False)
class Job:
    """A message in hand, tied to the channel that it came on."""

    message: Message
    delivery: Delivery
    feed: Feed
    subscription: Subscription
    outbox: Outbox
    verdict: Exception | None
    """What to settle it with, if the handler is not to be called."""
    began: float = field(default_factory=time.perf_counter)


class Settler:
    def __init__(self, settings: WorkerSettings, keep_waiting: Callable[[], bool]) -> None:
        self._next_queues = settings.next_queues
        self._park_to = settings.park_to
        self._keep_waiting = keep_waiting
        self._unproven_loops = set(settings.queues if settings.park_to and not settings.trust_loop else ())
        """AMQP does not tell whether a queue dead-letters. Only a rejected message that comes back does."""

    def settle(self, job: Job, outcome: HandlerOutcome, error: BaseException | None) -> HandlerOutcome:
        """What really became of the message. After a BrokerError it is unsettled, and will come back."""
        if self._unproven_loops and job.message.attempt > 1:
            self._unproven_loops.discard(job.subscription.queue)
        if outcome == "requeued":
            return outcome  # when its channel closes; any sooner, and the broker would hand it straight back
        if outcome in ("done", "duplicate"):
            if following := self._next_queues[job.subscription.queue]:
                self._send(job, _next_step(job.delivery, following))
        elif isinstance(error, NotDue):
            self._send(
                job, copies.postponed_copy(job.delivery, job.subscription.queue, job.message.attempt - 1)
            )
        elif outcome == "retried" and self._park_to:
            if getattr(error, "after", None):
                log.warning(
                    "Retry(after=…) needs the queue's `retry`. With park_to, the loop's own delay applies."
                )
            if job.subscription.queue in self._unproven_loops:
                assert error is not None
                self._send_failure(job, outcome, cause_of(error))
                log.warning(
                    "Parked a spare copy of a retried message, since none has yet come back to %s. With no "
                    "dead-letter exchange, that copy is all that is left. If the queue has one, "
                    "set trust_loop.",
                    quoted(job.subscription.queue),
                )
            job.subscription.reject(job.delivery.tag)
            return outcome
        else:
            assert error is not None
            self._send_failure(job, outcome, cause_of(error))
        job.subscription.ack(job.delivery.tag)
        if outcome == "retried" and job.outbox.lacks_step(job.subscription.queue, job.message.attempt):
            return "parked"
        return outcome

    def _send_failure(self, job: Job, outcome: HandlerOutcome, cause: copies.Cause) -> None:
        attempt = job.message.attempt
        to = resend_to_step(attempt) if outcome == "retried" else header_names.TO_ERROR_QUEUE

        def copy(cause: copies.Cause) -> Outgoing:
            for_ladder = copies.failure_copy(job.delivery, job.subscription.queue, attempt, cause, to)
            return copies.readdressed(for_ladder, *self._park_to) if self._park_to else for_ladder

        try:
            self._send(job, copy(cause))
        except NackedError:
            raise
        except DeniedError:
            self._send(job, copy(cause._replace(traceback=None)))

    def _send(self, job: Job, copy: Outgoing) -> None:
        """It outwaits a full queue. Each exit would count as a delivery, and use up the message's limit."""
        pause = 1
        while not job.subscription.ended.done():
            try:
                return job.outbox.send(copy, self._keep_waiting)
            except NackedError as nack:
                log.warning("A message's copy was refused; trying again in %d s. %s", pause, nack)
                end, pause = time.monotonic() + pause, min(2 * pause, _LONGEST_PAUSE_SECONDS)
                while time.monotonic() < end and not job.subscription.ended.done():
                    if not self._keep_waiting():
                        raise
                    time.sleep(0.1)
        # The original is back in its queue, so a copy would double it.
        raise UnavailableError(str(job.subscription.ended.exception() or "The channel is closed."))


def _next_step(delivery: Delivery, queue: str) -> Outgoing:
    copy = copies.replay_copy(delivery, queue)
    if (previous := delivery.properties.message_id) is None:
        return copy
    derived = uuid.uuid5(_STEP_IDS, f"{previous}\n{queue}".encode(errors="surrogateescape").hex()).hex
    return copy._replace(properties=copy.properties._replace(message_id=derived))
