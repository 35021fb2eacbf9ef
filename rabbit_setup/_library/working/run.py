"""One run of a worker. It calls no handler, so it serves both threads and asyncio."""

import logging
import threading
import time

from rabbit_setup._amqp import history
from rabbit_setup._amqp.errors import AccessRefusedError, DeniedError, UnavailableError
from rabbit_setup._library.errors import HandlerTimeout, NotDue, Park, Retry, WorkerError
from rabbit_setup._library.message import Message, log_fields
from rabbit_setup._library.options import log
from rabbit_setup._library.reports import Health
from rabbit_setup._library.working.handlers import policy_for
from rabbit_setup._library.working.limits import Ending, LimitTracker
from rabbit_setup._library.working.outcomes import HandlerOutcome, cause_of
from rabbit_setup._library.working.prechecks import Prechecks
from rabbit_setup._library.working.session import Reconnector, WorkerSession
from rabbit_setup._library.working.settings import WorkerSettings
from rabbit_setup._library.working.settling import Job, Settler
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.text import printable, quoted

_GLANCE_SECONDS = 0.1
_LOG_LEVELS = {"duplicate": logging.INFO, "retried": logging.WARNING}
_RETRY_ON_HINT = ". To have this error retried, list its class in retry_on."


class WorkerRun:
    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._limits = LimitTracker(settings.limits)
        self._sessions = Reconnector(settings)
        self._settler = Settler(settings, lambda: not (self._is_stopped or self._limits.is_out_of_time()))
        self._count_failures = history.rejections if settings.park_to else history.failures
        self._taking = threading.Lock()
        self._prechecks = Prechecks(has_ladder=not settings.park_to)
        self._in_hand: dict[Job, bool] = {}
        self._is_stopped = self.has_timed_out = False
        self._ending: Ending | None = None
        self._failure: BaseException | None = None

    def stop(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self._is_stopped = True

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stop()

    def health(self) -> Health:
        session, began = self._sessions.current, [job.began for job in self._in_hand.copy()]
        return Health(
            connected=bool(session and not session.end),
            blocked=bool(session and session.is_blocked),
            oldest_handler_age=time.perf_counter() - min(began) if began else None,
        )

    def next_job(self) -> Job | None:
        """Wait for a message, connecting as needed. None when the run is over."""
        with self._taking:
            while not self._is_over():
                if job := self._take(wait=True):
                    return job
                if self._limits.is_idle_too_long():
                    self._ending = "idle_timeout"
        return None

    def job_at_hand(self) -> Job | None:
        """The same, if it takes no waiting."""
        if not self._taking.acquire(blocking=False):
            return None
        try:
            return None if self._is_over() else self._take(wait=False)
        finally:
            self._taking.release()

    def settles_at_once(self, job: Job, error: BaseException | None) -> bool:
        return error is None and not self._settings.next_queues[job.subscription.queue]

    def settle(self, job: Job, error: BaseException | None) -> None:
        """Call it with what the job's handler raised. Only the first call for a job counts."""
        if self._in_hand.pop(job, False):
            self._settle(job, error)

    def has_in_hand(self, job: Job) -> bool:
        return job in self._in_hand

    def abandon(self, job: Job, error: BaseException) -> bool:
        """Settle a job whose handler cannot be stopped, and end the run. False if it has just finished."""
        if not self._in_hand.pop(job, False):
            return False
        cure = "A plain handler cannot be stopped, so this process should exit."
        self.fail(
            WorkerError(f"The worker stopped at a message of {quoted(job.message.queue)}. {error} {cure}")
        )
        self._settle(job, error)
        return True

    def _settle(self, job: Job, error: BaseException | None) -> None:
        settings, message = self._settings, job.message
        seconds = time.perf_counter() - job.began
        if isinstance(error, HandlerTimeout):
            self.has_timed_out = True
        policy = (
            policy_for(settings.handler, message, settings.policy) if error is not None else settings.policy
        )
        outcome = policy.outcome(error, message.attempt)
        if outcome == "requeued":
            assert error is not None
            self.fail(_stop_error(message, error))
        elif (limit := job.subscription.timed_out_after) and seconds >= limit:
            outcome, error = "requeued", self._prechecks.remember_outlasted(job.delivery, seconds)
        elif job.feed.is_narrow and not self._is_stopped:
            job.feed.widen_after(job.delivery)
        try:
            outcome = self._settler.settle(job, outcome, error)
        except DeniedError as refusal:
            outcome, error = "requeued", refusal
            self.fail(
                WorkerError(
                    f"A message is back in {quoted(message.queue)}, since its copy was refused. {refusal}"
                )
            )
        except UnavailableError as loss:
            outcome, error = "requeued", loss
        if isinstance(job.verdict, NotDue):  # it has only passed through
            return
        self._limits.count_finished()
        if error is not None:
            could_retry = (
                (outcome, message.attempt) == ("parked", 1)
                and not isinstance(error, (Park, Retry, policy.retry_on))
                and not job.outbox.lacks_step(message.queue, 1)
            )
            _log(
                message,
                outcome,
                error,
                _RETRY_ON_HINT if could_retry else "",
                with_traceback=not policy.foresees(error),
            )
        if settings.metrics:
            settings.metrics.handled(message.queue, message.type, outcome, seconds)

    def close(self) -> None:
        self.stop()
        with self._taking:
            self._sessions.close()

    def result(self) -> Ending:
        if self._failure:
            raise self._failure
        if self._ending and self._sessions.last_error and not self._sessions.has_worked:
            raise WorkerError(f"No broker could be reached. {self._sessions.last_error}")
        return self._ending or "stopped"

    def _is_over(self) -> bool:
        if not (self._is_stopped or self._ending):
            self._ending = self._limits.spent()
        return self._is_stopped or self._ending is not None

    def _take(self, *, wait: bool) -> Job | None:
        session = self._sessions.current
        taken = session.inbox.take_first() if session and not session.end else None
        if not taken and wait and (session := self._working_session()):
            try:
                taken = session.inbox.take(_GLANCE_SECONDS) or (
                    None if self._is_over() else session.inbox.take(0)
                )
            except AccessRefusedError as error:  # by a later queue, which is subscribed to only now
                self.fail(WorkerError(str(error)))
            except BrokerError as error:
                self._sessions.drop(error)
        if not (session and taken):
            return None
        feed, delivery = taken
        queue, failures, verdict = feed.subscription.queue, 0, None
        if delivery.headers or delivery.redelivered:
            failures, verdict = (
                self._count_failures(delivery.headers, queue),
                self._prechecks.on(delivery, queue),
            )
        if feed.is_narrow and self._settings.concurrency > 1:
            feed.widen_after(delivery)  # a lone handler loses nothing by waiting until it is done
        if not isinstance(verdict, NotDue):
            self._limits.count_taken()
        message = Message._received(delivery, queue, failures + 1)
        job = Job(message, delivery, feed, feed.subscription, session.outbox, verdict)
        self._in_hand[job] = True
        return job

    def _working_session(self) -> WorkerSession | None:
        sessions = self._sessions
        if sessions.current and (reason := sessions.current.end):
            sessions.drop(reason)
        if not sessions.current:
            sessions.open_if_due()
            if sessions.current:
                self._limits.restart_idle_time()
            else:
                time.sleep(_GLANCE_SECONDS)
        return sessions.current


def _summary(error: BaseException) -> str:
    cause = cause_of(error)
    return printable(f"{cause.exception}: {cause.text[:500]}" if cause.text else cause.exception)


def _stop_error(message: Message, error: BaseException) -> BaseException:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return error
    stopped = WorkerError(
        f"The worker stopped, and its message is back in {quoted(message.queue)}. {_summary(error)}"
    )
    stopped.__cause__ = error
    return stopped


def _log(
    message: Message, outcome: HandlerOutcome, error: BaseException, hint: str, *, with_traceback: bool
) -> None:
    log.log(
        _LOG_LEVELS.get(outcome, logging.ERROR),
        "Message %s in %s, attempt %d: %s (%s)%s",
        printable(message.id or "without id"),
        quoted(message.queue),
        message.attempt,
        outcome,
        _summary(error),
        hint,
        exc_info=error if with_traceback else None,
        extra={**log_fields(message), "outcome": outcome},
    )
