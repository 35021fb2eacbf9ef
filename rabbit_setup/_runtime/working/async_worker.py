"""The worker for coroutine functions."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from functools import partial

from rabbit_setup._runtime.errors import Stop
from rabbit_setup._runtime.message import Message
from rabbit_setup._runtime.working.base import BaseWorker, require_finished
from rabbit_setup._runtime.working.budget import Ending
from rabbit_setup._runtime.working.run import Run
from rabbit_setup._runtime.working.settling import Job

_MAX_THREADS = 32


class AsyncWorker(BaseWorker):
    """`Worker` for an async handler. `concurrency` counts tasks, and processors may be async too."""

    async def run(self) -> Ending:
        """As `Worker.run`. Cancelling it cancels the handlers, and their messages return to the queue."""
        with self._running() as run:
            threads = ThreadPoolExecutor(_MAX_THREADS, "worker")
            crew = _Crew(run, self._handle, threads)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for _ in range(self._settings.concurrency):
                        tasks.create_task(crew.work())
            finally:
                run.stop()
                threads.shutdown(wait=False)
                await asyncio.to_thread(run.close)
            return run.result()

    async def _handle(self, message: Message) -> None:
        if not self._settings.processors:
            return await self._call(message)
        async with AsyncExitStack() as stack:
            for processor in self._settings.processors:
                context = processor(message)
                if isinstance(context, AbstractAsyncContextManager):
                    await stack.enter_async_context(context)
                elif isinstance(context, AbstractContextManager):
                    stack.enter_context(context)
                else:
                    raise Stop(f"The processor {processor!r} did not return a context manager.")
            return await self._call(message)

    async def _call(self, message: Message) -> None:
        result = self._settings.handler(message)
        if inspect.isawaitable(result):
            result = await result
        if inspect.iscoroutine(result) or not (result is None or inspect.isawaitable(result)):
            require_finished(result)


class _Crew:
    """The tasks of one run. Whatever would block them goes to `threads`."""

    def __init__(self, run: Run, handle: Callable[[Message], Awaitable[None]], threads: Executor) -> None:
        parent = asyncio.current_task()
        assert parent
        self._run = run
        self._handle = handle
        self._in_thread = partial(asyncio.get_running_loop().run_in_executor, threads)
        self._taking = asyncio.Lock()  # so that waiting for a message occupies one thread
        self._parent = parent
        self._earlier_cancellations = parent.cancelling()

    async def work(self) -> None:
        run = self._run
        try:
            while job := run.job_at_hand() or await self._next_job():
                error = await self._error_of(job.message)
                if run.settles_at_once(job, error):
                    run.settle(job, error)
                    await asyncio.sleep(0)  # a handler that never waits must not starve the loop
                else:
                    await self._in_thread(run.settle, job, error)
        except Exception as failure:
            run.fail(failure)

    async def _next_job(self) -> Job | None:
        async with self._taking:
            return self._run.job_at_hand() or await self._in_thread(self._run.next_job)

    async def _error_of(self, message: Message) -> BaseException | None:
        error = None
        try:
            await self._handle(message)
        except BaseException as raised:
            error = raised
        # A CancelledError from something that the handler awaited is a failure like any other. But once
        # the run is cancelled, the handler may have been cut short, whatever it raised or swallowed.
        if self._parent.cancelling() > self._earlier_cancellations:
            raise asyncio.CancelledError
        return error
