"""The worker for plain functions."""

import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Unpack

from rabbit_setup._amqp.endpoint import Urls
from rabbit_setup._library.message import Message
from rabbit_setup._library.working.base import BaseWorker
from rabbit_setup._library.working.calling import call_within, require_finished, start_thread, timeout_error
from rabbit_setup._library.working.handlers import PlainHandler, is_async
from rabbit_setup._library.working.limits import Ending
from rabbit_setup._library.working.run import WorkerRun
from rabbit_setup._library.working.settings import WorkerOptions
from rabbit_setup._library.working.settling import Job
from rabbit_setup._model.errors import UsageError

_GLANCE_SECONDS = 0.05


class Worker(BaseWorker):
    """Passes each message to `handler`. Of several queues, it always takes from the earliest with work.

    The handler returns to ack. `Retry` and `retry_on` (timeouts and connection errors) take the next step
    of the ladder. `Stop` and `stop_on` requeue and end the worker. Anything else parks the message.

    - `max_attempts`: park sooner than the ladder would.
    - `park_to=(exchange, routing_key)`: for a hand-written dead-letter loop; needs `max_attempts`.
    - `processors`: functions from a message to a context manager around the handler, outermost first.
    - `concurrency`: handlers at once (1). `prefetch`: messages held for each queue.
    - `max_messages`, `time_limit`, `memory_limit` (bytes), `idle_timeout`: when `run` returns.
    - `handler_timeout`: seconds after which the message is retried, and `run` raises WorkerError.
    - `timeout`: seconds to wait for a broker's answer (10).
    - `name`, `metrics`, `tracing`, `ca_file`, `cert_file`, `key_file`: as for `Publisher`.
    """

    def __init__(
        self, urls: Urls, queues: str | Sequence[str], handler: PlainHandler, **options: Unpack[WorkerOptions]
    ) -> None:
        super().__init__(urls, queues, handler, **options)

    def run(self) -> Ending:
        """Work until a budget is spent or the worker is stopped, and say which. Raises WorkerError.

        The calling thread runs handlers too, unless it has to watch them for `handler_timeout`.
        """
        if is_async(self._settings.handler):
            raise UsageError("The handler is async, so it needs AsyncWorker.")
        with self._running() as run:
            limit, latest = self._settings.handler_timeout, dict[threading.Thread, Job]()
            work = partial(self._work, run, latest)
            try:
                others = [start_thread(work) for _ in range(self._settings.concurrency - (not limit))]
                if limit:
                    _watch(run, others, latest, limit)
                else:
                    work()
                    for thread in others:
                        thread.join()
            finally:
                run.close()
            return run.result()

    def _work(self, run: WorkerRun, latest: dict[threading.Thread, Job]) -> None:
        thread, processors = threading.current_thread(), self._settings.processors
        try:
            while job := run.next_job():
                if job.verdict:
                    run.settle(job, job.verdict)
                    continue
                latest[thread] = job
                try:
                    call_within(processors, self._call, job.message)
                except BaseException as error:
                    run.settle(job, error)
                else:
                    run.settle(job, None)
        except Exception as error:
            run.fail(error)

    def _call(self, message: Message) -> None:
        if (result := self._settings.handler(message)) is not None:
            require_finished(result)


def _watch(
    run: WorkerRun, threads: list[threading.Thread], latest: dict[threading.Thread, Job], limit: float
) -> None:
    """Return once each thread has ended, or is given up for its handler."""
    while threads := [thread for thread in threads if thread.is_alive()]:
        threads[0].join(_GLANCE_SECONDS)
        for thread, job in latest.copy().items():
            is_overdue = time.perf_counter() - job.began > limit and run.has_in_hand(job)
            if is_overdue and run.abandon(job, timeout_error(limit, thread)):
                threads.remove(thread)
