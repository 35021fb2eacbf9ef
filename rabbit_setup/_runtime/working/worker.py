"""The worker for plain functions."""

import threading
from contextlib import AbstractContextManager, ExitStack

from rabbit_setup._model.errors import UsageError
from rabbit_setup._runtime.errors import Stop
from rabbit_setup._runtime.message import Message
from rabbit_setup._runtime.working.base import BaseWorker, require_finished
from rabbit_setup._runtime.working.budget import Ending
from rabbit_setup._runtime.working.handlers import is_async
from rabbit_setup._runtime.working.run import Run


class Worker(BaseWorker):
    """Passes each message to `handler`. Of several queues, it always takes from the earliest with work.

    The handler returns to ack. `Retry` and `retry_on` (timeouts and connection errors) take the next step
    of the ladder. `Stop` and `stop_on` requeue and end the worker. Anything else parks the message.

    - `max_attempts`: park sooner than the ladder would.
    - `park_to=(exchange, routing_key)`: for a hand-written dead-letter loop; needs `max_attempts`.
    - `processors`: functions from a message to a context manager around the handler, outermost first.
    - `concurrency`: handlers at once (1). `prefetch`: messages held for each queue.
    - `max_messages`, `time_limit`, `memory_limit` (bytes), `idle_timeout`: when `run` returns.
    - `timeout`: seconds to wait for a broker's answer (10).
    - `name`, `metrics`, `ca_file`, `cert_file`, `key_file`: as for `Publisher`.
    """

    def run(self) -> Ending:
        """Work until a budget is spent or the worker is stopped, and say which. Raises WorkerError.

        The calling thread runs handlers too, so with a concurrency of 1 it runs them all.
        """
        if is_async(self._settings.handler):
            raise UsageError("The handler is async, so it needs AsyncWorker.")
        with self._running() as run:
            others = [
                threading.Thread(target=self._work, args=[run], name=f"worker {number}", daemon=True)
                for number in range(1, self._settings.concurrency)
            ]
            try:
                for thread in others:
                    thread.start()
                self._work(run)
                for thread in others:
                    thread.join()
            finally:
                run.close()
            return run.result()

    def _work(self, run: Run) -> None:
        try:
            while job := run.next_job():
                try:
                    self._handle(job.message)
                except BaseException as error:
                    run.settle(job, error)
                else:
                    run.settle(job, None)
        except Exception as error:
            run.fail(error)

    def _handle(self, message: Message) -> None:
        if not self._settings.processors:
            return self._call(message)
        with ExitStack() as stack:
            for processor in self._settings.processors:
                context = processor(message)
                if not isinstance(context, AbstractContextManager):
                    raise Stop(f"The processor {processor!r} did not return a plain context manager.")
                stack.enter_context(context)
            return self._call(message)

    def _call(self, message: Message) -> None:
        if (result := self._settings.handler(message)) is not None:
            require_finished(result)
