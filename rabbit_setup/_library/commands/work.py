"""`work`."""

import logging
import os
import pkgutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rabbit_setup._library.commands.options import AmqpOptions
from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import printable, quoted
from rabbit_setup._model.units import parse_size
from rabbit_setup._terminal.options import seconds
from rabbit_setup._terminal.output import EXIT_FAILED, say

if TYPE_CHECKING:
    from rabbit_setup._library.working.settings import WorkerOptions

_EXIT_SECONDS = 10
_ENDINGS = {
    "max_messages": "it has handled --max-messages",
    "time_limit": "--time-limit has passed",
    "memory_limit": "it is over --memory-limit",
    "idle_timeout": "no message came within --idle-timeout",
    "stopped": "it was asked to stop",
}


def _option(metavar: str, help: str, **limits: Any) -> object:
    return typer.Option(metavar=metavar, help=help, **limits)


@dataclass(frozen=True)
class WorkFlags:
    max_messages: Annotated[int | None, _option("N", "Leave after this many messages.", min=1)] = None
    time_limit: Annotated[str | None, _option("DURATION", "Take no message after this long.")] = None
    memory_limit: Annotated[str | None, _option("SIZE", "Leave once the process is larger than this.")] = None
    idle_timeout: Annotated[str | None, _option("DURATION", "Leave after this long without a message.")] = (
        None
    )
    handler_timeout: Annotated[
        str | None, _option("DURATION", "Retry a message after this long. A plain handler's worker exits 1.")
    ] = None
    tracing: Annotated[bool, typer.Option("--tracing", help="Make OpenTelemetry spans.")] = False
    concurrency: Annotated[int, _option("N", "Messages to handle at once.", min=1)] = 1
    prefetch: Annotated[int | None, _option("N", "Messages to hold for each queue.", min=1)] = None
    retry_on: Annotated[
        list[str] | None, _option("CLASS", "Retry on this exception, not on timeouts and connection errors.")
    ] = None
    stop_on: Annotated[
        list[str] | None, _option("CLASS", "Requeue and exit 1 on this exception, such as app:DatabaseGone.")
    ] = None
    max_attempts: Annotated[int | None, _option("N", "Park after this many attempts.", min=1)] = None
    park_to: Annotated[
        tuple[str, str] | None, _option("EXCHANGE KEY", "For a hand-written dead-letter loop: park there.")
    ] = None
    trust_loop: Annotated[
        bool,
        typer.Option("--trust-loop", help="With --park-to: the queue does dead-letter, so park no spares."),
    ] = False
    take_turns: Annotated[
        bool, typer.Option("--take-turns", help="Serve the queues in turn, not in order of priority.")
    ] = False
    processor: Annotated[list[str] | None, _option("MODULE:NAME", "Wrap the handler; outermost first.")] = (
        None
    )

    def options(self) -> "WorkerOptions":
        options: WorkerOptions = {
            "max_messages": self.max_messages,
            "time_limit": seconds(self.time_limit, "--time-limit") if self.time_limit else None,
            "memory_limit": _size(self.memory_limit) if self.memory_limit else None,
            "idle_timeout": seconds(self.idle_timeout, "--idle-timeout") if self.idle_timeout else None,
            "handler_timeout": seconds(self.handler_timeout, "--handler-timeout")
            if self.handler_timeout
            else None,
            "tracing": self.tracing,
            "concurrency": self.concurrency,
            "prefetch": self.prefetch,
            "stop_on": tuple(map(_exception_class, self.stop_on or ())),
            "max_attempts": self.max_attempts,
            "park_to": self.park_to,
            "trust_loop": self.trust_loop,
            "take_turns": self.take_turns,
            "processors": list(map(_imported, self.processor or ())),
        }
        if self.retry_on:
            options["retry_on"] = tuple(map(_exception_class, self.retry_on))
        return options


def command(
    handler: Annotated[
        str, typer.Argument(metavar="MODULE:HANDLER", help="The function, imported from the current folder.")
    ],
    flags: WorkFlags,
    broker: AmqpOptions,
    queue: Annotated[list[str] | None, _option("NAME", "The queue; repeat it in order of priority.")] = None,
    metrics_port: Annotated[
        int | None, _option("PORT", "Serve Prometheus metrics.", min=1, max=65535)
    ] = None,
    metrics_host: Annotated[str, _option("ADDRESS", "Where to listen for that.")] = "127.0.0.1",
    health_port: Annotated[int | None, _option("PORT", "Serve /livez and /readyz.", min=1, max=65535)] = None,
    health_host: Annotated[str, _option("ADDRESS", "Where to listen for probes.")] = "0.0.0.0",
) -> None:
    """Call a Python function for each message of a queue.

    The function, or handler, is plain or async. A message that fails is retried or parked, which means kept
    in the queue's error queue. On SIGTERM the worker finishes the messages in hand, and exits.

    Example: rabbit-setup work app.pictures:handle --queue thumbnails --sandbox --vhost media
    # Call handle() of app/pictures.py for each message

    Example: rabbit-setup work app.pictures:handle --queue thumbnails --concurrency 4 --health-port 8080
    # In a container, with the broker in RABBIT_SETUP_AMQP_URL
    """
    import asyncio

    from rabbit_setup._library.patterns.chain import Chain
    from rabbit_setup._library.working.async_worker import AsyncWorker
    from rabbit_setup._library.working.handlers import is_async
    from rabbit_setup._library.working.probes import serve_probes
    from rabbit_setup._library.working.worker import Worker

    sys.path.insert(0, str(Path.cwd()))
    function = _imported(handler)
    queues = queue or (function.queues if isinstance(function, Chain) else None)
    if not queues:
        raise UsageError("Name the queue with --queue.")
    options: WorkerOptions = {**flags.options(), **broker.connection_options(), "metrics": bool(metrics_port)}
    worker = (AsyncWorker if is_async(function) else Worker)(broker.urls(), queues, function, **options)
    if metrics_port:
        from prometheus_client import start_http_server

        with _listening("metrics", metrics_host, metrics_port):
            start_http_server(metrics_port, metrics_host)
    if health_port:
        with _listening("probes", health_host, health_port):
            serve_probes(worker, health_host, health_port)
    # This does nothing if the application has set up logging itself.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with ExitStack() as stack:
        try:
            if isinstance(worker, AsyncWorker):
                runner = stack.enter_context(asyncio.Runner())  # its `run` has Ctrl-C cancel the handlers
                ending = runner.get_loop().run_until_complete(worker.run())
            else:
                ending = worker.run()
        finally:
            if worker._has_timed_out:
                threading.Thread(target=_exit_despite_threads, daemon=True).start()
    say(f"The worker has ended: {_ENDINGS[ending]}.")


def _exit_despite_threads() -> None:
    """Python would wait for the threads that a timed-out handler left, and no supervisor would restart us."""
    time.sleep(_EXIT_SECONDS)
    try:
        say(f"error: The worker ended {_EXIT_SECONDS} s ago. Exiting without the threads that still run.")
        sys.stdout.flush()
    finally:
        os._exit(EXIT_FAILED)


def _imported(name: str) -> Any:
    if ".py:" in name or "/" in name or not ({":", "."} & set(name)):
        raise UsageError(f"Write {quoted(name)} as module:name, such as app.pictures:handle.")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise RabbitSetupError(f"Cannot load {quoted(name)}: {printable(redact(str(error)))}") from None


def _exception_class(name: str) -> Any:
    return _imported(f"builtins:{name}" if name.isidentifier() else name)


def _size(text: str) -> int:
    size = parse_size(text)
    if size is None:
        raise UsageError(f"--memory-limit takes a size such as 500MB or 1GiB, not {quoted(text)}.")
    return size


@contextmanager
def _listening(what: str, host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RabbitSetupError(f"Cannot serve {what} on {printable(host)}:{port}: {error.strerror}") from None
