"""The worker for coroutine functions."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from functools import partial

from rabbit_setup._library.errors import NeedsLoop, Stop
from rabbit_setup._library.message import Message
from rabbit_setup._library.working.base import BaseWorker
from rabbit_setup._library.working.calling import call_within, require_finished, start_thread, timeout_error
from rabbit_setup._library.working.handlers import routes_to_plain
from rabbit_setup._library.working.limits import Ending
from rabbit_setup._library.working.run import WorkerRun
from rabbit_setup._library.working.settings import WorkerSettings
from rabbit_setup._library.working.settling import Job

_MAX_THREADS = 32


class AsyncWorker(BaseWorker):
    """`Worker` for an async handler. `concurrency` counts tasks, and processors may be async too.

    The plain handlers of a `Dispatcher` or `Chain` run in threads.
    """

    async def run(self) -> Ending:
        """As `Worker.run`. Cancelling it cancels the handlers, and their messages return to the queue."""
        with self._running() as run:
            threads = ThreadPoolExecutor(_MAX_THREADS, "worker")
            crew = _Crew(run, self._settings, threads)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for _ in range(self._settings.concurrency):
                        tasks.create_task(crew.work())
            finally:
                run.stop()
                # Not on the default executor, which cancelled handlers may have filled with hung calls.
                closed = asyncio.wrap_future(threads.submit(run.close))
                threads.shutdown(wait=False)
                await asyncio.shield(closed)
            return run.result()


class _Caller:
    """Calls the handler inside its processors, for one task."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._processors_need_loop = False
        self.busy_thread: threading.Thread | None = None
        """The thread of a plain handler that has not returned."""

    async def handle(self, message: Message) -> None:
        processors = self._settings.processors
        if not routes_to_plain(self._settings.handler, message):
            return await (self._within(self._call, message) if processors else self._call(message))
        if not self._processors_need_loop:
            # Beside the handler where they can, since sessions and connections often belong to one thread.
            try:
                return await self._in_thread(partial(call_within, processors, self._call_plain), message)
            except NeedsLoop:
                self._processors_need_loop = True
        return await self._within(partial(self._in_thread, self._call_plain), message)

    async def _within(self, call: Callable[[Message], Awaitable[None]], message: Message) -> None:
        async with AsyncExitStack() as stack:
            for processor in self._settings.processors:
                context = processor(message)
                if isinstance(context, AbstractAsyncContextManager):
                    await stack.enter_async_context(context)
                elif isinstance(context, AbstractContextManager):
                    stack.enter_context(context)
                else:
                    raise Stop(f"The processor {processor!r} did not return a context manager.")
            return await call(message)

    async def _call(self, message: Message) -> None:
        await _finish(self._settings.handler(message))

    def _call_plain(self, message: Message) -> None:
        if (result := self._settings.handler(message)) is not None:
            asyncio.run_coroutine_threadsafe(_finish(result), self._loop).result()

    async def _in_thread(self, call: Callable[[Message], None], message: Message) -> None:
        ended: Future[BaseException | None] = Future()
        ended.set_running_or_notify_cancel()

        def run() -> None:
            try:
                call(message)
            except BaseException as error:
                ended.set_result(error)  # as a result, since asyncio converts or refuses some exceptions
            else:
                ended.set_result(None)

        self.busy_thread = start_thread(run)
        error = await asyncio.wrap_future(ended)
        self.busy_thread = None
        if error is not None:
            raise error


async def _finish(result: object) -> None:
    if inspect.isawaitable(result):
        result = await result
    if inspect.iscoroutine(result) or not (result is None or inspect.isawaitable(result)):
        require_finished(result)


class _Crew:
    """The tasks of one run. Whatever would block them goes to `threads`."""

    def __init__(self, run: WorkerRun, settings: WorkerSettings, threads: Executor) -> None:
        parent = asyncio.current_task()
        assert parent
        self._run = run
        self._settings = settings
        self._in_thread = partial(asyncio.get_running_loop().run_in_executor, threads)
        self._taking = asyncio.Lock()  # so that waiting for a message occupies one thread
        self._parent = parent
        self._earlier_cancellations = parent.cancelling()

    async def work(self) -> None:
        run, caller = self._run, _Caller(self._settings)
        try:
            while job := run.job_at_hand() or await self._next_job():
                error = job.verdict or await self._error_of(caller, job.message)
                if error is not None and caller.busy_thread:
                    await self._in_thread(run.abandon, job, error)
                elif run.settles_at_once(job, error):
                    run.settle(job, error)
                    await asyncio.sleep(0)  # a handler that never waits must not starve the loop
                else:
                    await self._in_thread(run.settle, job, error)
        except Exception as failure:
            run.fail(failure)

    async def _next_job(self) -> Job | None:
        async with self._taking:
            return self._run.job_at_hand() or await self._in_thread(self._run.next_job)

    async def _error_of(self, caller: _Caller, message: Message) -> BaseException | None:
        error, limit = None, self._settings.handler_timeout
        deadline = asyncio.timeout(limit) if limit else None
        try:
            if deadline:
                async with deadline:
                    await caller.handle(message)
            else:
                await caller.handle(message)
        except BaseException as raised:
            error = raised
        if deadline and deadline.expired():  # it was cut short, whatever it raised or swallowed
            cause, error = error, timeout_error(limit, caller.busy_thread)
            error.__cause__ = cause
        # A CancelledError from something that the handler awaited is a failure like any other. But once
        # the run is cancelled, the handler may have been cut short, whatever it raised or swallowed.
        if self._parent.cancelling() > self._earlier_cancellations:
            raise asyncio.CancelledError
        return error
