"""Small processors."""

import inspect
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from rabbit_setup._library.message import Message, log_fields
from rabbit_setup._library.options import log
from rabbit_setup._library.working.handlers import Processor
from rabbit_setup._model.text import printable, quoted


def after_each(clean_up: Callable[[], object]) -> Processor:
    """A processor that calls `clean_up` after every message, failed or not. It may be async."""

    @contextmanager
    def plain(_: Message) -> Iterator[None]:
        try:
            yield
        finally:
            clean_up()

    @asynccontextmanager
    async def awaiting(_: Message) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if inspect.isawaitable(result := clean_up()):
                await result

    return awaiting if inspect.iscoroutinefunction(clean_up) else plain


@contextmanager
def log_handled(message: Message) -> Iterator[None]:
    """A processor that logs each success with its duration. The worker logs failures by itself."""
    start = time.perf_counter()
    yield
    if log.isEnabledFor(logging.INFO):
        seconds = time.perf_counter() - start
        log.info(
            "Message %s in %s, attempt %d: handled in %.3f s",
            printable(message.id or "without id"),
            quoted(message.queue),
            message.attempt,
            seconds,
            extra={**log_fields(message), "duration": seconds},
        )
