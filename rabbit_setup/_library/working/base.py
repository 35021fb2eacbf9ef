"""What Worker and AsyncWorker share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Unpack

from rabbit_setup._amqp.endpoint import Urls
from rabbit_setup._library.health import Health
from rabbit_setup._library.working.handlers import Handler
from rabbit_setup._library.working.run import WorkerRun
from rabbit_setup._library.working.settings import WorkerOptions, WorkerSettings
from rabbit_setup._library.working.signals import stopping_on_signals
from rabbit_setup._model.errors import UsageError


class BaseWorker:
    def __init__(
        self,
        urls: Urls,
        queues: str | Sequence[str],
        handler: Handler,
        **options: Unpack[WorkerOptions],
    ) -> None:
        self._settings = WorkerSettings(urls, queues, handler, **options)
        self._run: WorkerRun | None = None
        self._is_stop_wanted = self._has_timed_out = False

    def stop(self) -> None:
        """Have `run` finish the messages in hand and return. Any thread, handler or signal may call it."""
        self._is_stop_wanted = True
        if run := self._run:
            run.stop()

    def health(self) -> Health:
        """Any thread may call it, and it never waits. `connected` means that the worker is consuming."""
        run = self._run
        return run.health() if run else Health(connected=False)

    @contextmanager
    def _running(self) -> Iterator[WorkerRun]:
        if self._run:
            raise UsageError("This worker is already running. For more at once, raise its concurrency.")
        self._run = WorkerRun(self._settings)
        try:
            if self._is_stop_wanted:
                self._run.stop()
            with stopping_on_signals(self.stop):
                yield self._run
        finally:
            self._has_timed_out = self._run.has_timed_out
            self._run, self._is_stop_wanted = None, False
