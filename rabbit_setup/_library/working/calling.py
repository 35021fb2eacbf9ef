"""Call a plain handler inside its processors, and give up on one that takes too long."""

import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from contextvars import copy_context

from rabbit_setup._library.errors import HandlerTimeout, NeedsLoop, Stop
from rabbit_setup._library.message import Message
from rabbit_setup._library.working.handlers import Processor


def call_within(processors: Sequence[Processor], call: Callable[[Message], None], message: Message) -> None:
    if not processors:
        return call(message)
    with ExitStack() as stack:
        for processor in processors:
            context = processor(message)
            if not isinstance(context, AbstractContextManager):
                raise NeedsLoop(f"The processor {processor!r} did not return a plain context manager.")
            stack.enter_context(context)
        return call(message)


def require_finished(result: object) -> None:
    """A handler that returns a coroutine or generator has not run, and an ack would lose its message."""
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isawaitable(result):
        raise Stop("The handler returned something to await. Use AsyncWorker, and await it in the handler.")
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise Stop("The handler is a generator, so calling it does nothing. Remove its `yield`.")


def start_thread(function: Callable[[], object]) -> threading.Thread:
    """A daemon, so that a handler which never returns cannot keep the process from exiting."""
    thread = threading.Thread(target=copy_context().run, args=[function], name="worker", daemon=True)
    thread.start()
    return thread


def timeout_error(seconds: float | None, stuck: threading.Thread | None = None) -> HandlerTimeout:
    """`stuck` is the thread that still runs the handler."""
    error = HandlerTimeout(f"The handler took longer than the handler_timeout of {seconds:g} s.")
    if stuck and (frame := sys._current_frames().get(stuck.ident or 0)):
        error.add_note("It is still at:\n" + "".join(traceback.format_stack(frame, 10)))
    return error
