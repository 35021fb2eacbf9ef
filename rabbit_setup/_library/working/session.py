"""A worker's connections to one broker, and reconnecting when they end."""

import random
import time
from contextlib import ExitStack, suppress

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.endpoint import Endpoint
from rabbit_setup._amqp.errors import AccessRefusedError, LoginRefusedError, UnavailableError
from rabbit_setup._amqp.requests import QueueCounts, is_stream, queue_counts
from rabbit_setup._library.errors import WorkerError
from rabbit_setup._library.options import connection_name, log
from rabbit_setup._library.working.inbox import Inbox
from rabbit_setup._library.working.outbox import Outbox
from rabbit_setup._library.working.settings import WorkerSettings
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.text import listed, quoted

_FIRST_DELAY, _LAST_DELAY = 0.2, 5.0
_STEADY_SECONDS = 10


class WorkerSession:
    """If any part ends, the whole does, and the broker hands out its unsettled messages again."""

    def __init__(self, endpoint: Endpoint, settings: WorkerSettings) -> None:
        name = connection_name(settings.name)
        with ExitStack() as stack:
            self._consuming, self._publishing = (
                stack.enter_context(Connection(endpoint, name=label, timeout=settings.timeout))
                for label in (name, f"{name} (failures)")
            )
            self.outbox = Outbox(self._publishing)
            # First, so that a mistyped name does not read as a missing ladder.
            counts = {queue: self._counts(queue) for queue in settings.queues}
            for queue in settings.queues:
                if settings.park_to:
                    self._refuse_stream(queue)
                    self.outbox.require_place(*settings.park_to)
                    continue
                try:
                    self.outbox.require_ladder(queue)
                except WorkerError:
                    self._refuse_stream(queue)
                    raise
            for following in set(settings.next_queues.values()):
                if following and (settings.park_to or following not in settings.queues):
                    self.outbox.require_ladder(following)
            self.inbox = Inbox(self._consuming, counts, settings.prefetch, take_turns=settings.take_turns)
            stack.callback(self.inbox.close)
            self.close = stack.pop_all().close

    @property
    def end(self) -> BaseException | None:
        return self.inbox.end or (None if self._publishing.is_open else self._publishing.error())

    @property
    def is_blocked(self) -> bool:
        return bool(self._publishing.alarm)

    def _counts(self, queue: str) -> QueueCounts | None:
        with suppress(AccessRefusedError):
            return queue_counts(self._consuming, queue)
        return None

    def _refuse_stream(self, queue: str) -> None:
        if is_stream(self._consuming, queue):
            raise WorkerError(
                f"{quoted(queue)} is a stream, and streams are not consumed by a worker: a stream cannot "
                "retry or park a message. Bind a quorum queue beside it, or use a stream client."
            ) from None


class Reconnector:
    """Opens one session after another, trying each URL in turn, with growing pauses between rounds."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.current: WorkerSession | None = None
        self.has_worked = False
        self.last_error: BaseException | None = None
        self._settings = settings
        self._delay = _FIRST_DELAY
        self._opened_at = self._next_round = 0.0

    def open_if_due(self) -> None:
        """Until a session has worked, what waiting cannot cure raises WorkerError."""
        if time.monotonic() < self._next_round:
            return
        errors = []
        for endpoint in self._settings.endpoints:
            try:
                self.current = WorkerSession(endpoint, self._settings)
            except (BrokerError, WorkerError) as error:
                if not self.has_worked and not isinstance(error, UnavailableError):
                    raise WorkerError(str(error)) from None
                errors.append(error)
            else:
                self.has_worked, self._opened_at = True, time.monotonic()
                queues = listed(map(quoted, self._settings.queues))
                log.info("Consuming %s at %s", queues, endpoint, extra={"broker": str(endpoint)})
                return
        if not self.has_worked and all(isinstance(error, LoginRefusedError) for error in errors):
            raise WorkerError(str(errors[0]))
        self._pause(WorkerError("; ".join(map(str, errors))))

    def drop(self, reason: BaseException) -> None:
        self.close()
        if time.monotonic() - self._opened_at > _STEADY_SECONDS:
            self._delay = _FIRST_DELAY
        self._pause(reason)

    def close(self) -> None:
        session, self.current = self.current, None
        if session:
            session.close()

    def _pause(self, reason: BaseException) -> None:
        # The random part keeps a fleet of workers from returning all at once.
        pause = self._delay * random.uniform(0.5, 1)
        self.last_error = reason
        self._next_round = time.monotonic() + pause
        self._delay = min(2 * self._delay, _LAST_DELAY)
        log.warning("Not consuming; trying again in %.1f s. %s", pause, reason)
