"""What Worker and AsyncWorker share."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Unpack

from rabbit_setup._amqp.endpoint import Urls
from rabbit_setup._library.reports import Health
from rabbit_setup._library.working.handlers import Handler
from rabbit_setup._library.working.run import WorkerRun
from rabbit_setup._library.working.settings import WorkerOptions, WorkerSettings
from rabbit_setup._model.errors import UsageError


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `stop`, and any handler that the program had. The second acts as usual."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    is_over = False

    def on_signal(number: int, frame: FrameType | None) -> None:
        before = previous[signal.Signals(number)]
        signal.signal(number, before)
        stop()
        if is_over:  # workers that shared a loop ended out of order, and a later one put this back
            signal.raise_signal(number)
        elif callable(before) and before is not signal.default_int_handler:
            before(number, frame)

    for number, before in previous.items():
        if before not in (None, signal.SIG_IGN):
            signal.signal(number, on_signal)
    try:
        yield
    finally:
        is_over = True
        for number, before in previous.items():
            if signal.getsignal(number) is on_signal:
                signal.signal(number, before)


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
