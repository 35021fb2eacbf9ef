"""The worker for coroutine functions."""

import asyncio
import inspect
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack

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
        taking = asyncio.Lock()  # so that waiting for a message occupies one thread
        with self._running() as run:
            threads = ThreadPoolExecutor(_MAX_THREADS, "worker")
            try:
                async with asyncio.TaskGroup() as tasks:
                    for _ in range(self._settings.concurrency):
                        tasks.create_task(self._work(run, taking, threads))
            finally:
                run.stop()
                threads.shutdown(wait=False)
                await asyncio.to_thread(run.close)
            return run.result()

    async def _work(self, run: Run, taking: asyncio.Lock, threads: Executor) -> None:
        loop = asyncio.get_running_loop()

        async def next_job() -> Job | None:
            async with taking:
                return run.job_at_hand() or await loop.run_in_executor(threads, run.next_job)

        try:
            while job := run.job_at_hand() or await next_job():
                error = await self._error_of(job.message)
                if run.settles_at_once(job, error):
                    run.settle(job, error)
                    await asyncio.sleep(0)  # a handler that never waits must not starve the loop
                else:
                    await loop.run_in_executor(threads, run.settle, job, error)
        except Exception as failure:
            run.fail(failure)

    async def _error_of(self, message: Message) -> BaseException | None:
        error = None
        try:
            await self._handle(message)
        except BaseException as raised:
            error = raised
        # A CancelledError from something that the handler awaited is a failure like any other. But once
        # this task is cancelled, the handler may have been cut short, whatever it raised or swallowed.
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError
        return error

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
