"""A worker's options, checked."""

from collections.abc import Iterable, Sequence

from rabbit_setup._amqp.endpoint import File, Urls, endpoints
from rabbit_setup._amqp.headers import short_string
from rabbit_setup._amqp.subscription import MAX_PREFETCH
from rabbit_setup._library.metrics import shared_metrics
from rabbit_setup._library.options import ConnectionOptions, require_counts, require_positive
from rabbit_setup._library.working.handlers import Handler, Processor, next_queue, require_parameters
from rabbit_setup._library.working.limits import Limits
from rabbit_setup._library.working.outcomes import DEFAULT_RETRY_ON, Errors, FailurePolicy, checked_errors
from rabbit_setup._model.errors import UsageError

_USUAL_PREFETCH = 10


class WorkerOptions(ConnectionOptions, total=False):
    retry_on: Errors
    stop_on: Errors
    max_attempts: int | None
    park_to: tuple[str, str] | None
    trust_loop: bool
    take_turns: bool
    processors: Sequence[Processor]
    concurrency: int
    prefetch: int | None
    max_messages: int | None
    time_limit: float | None
    memory_limit: int | None
    idle_timeout: float | None
    handler_timeout: float | None
    metrics: bool
    tracing: bool


class WorkerSettings:
    def __init__(
        self,
        urls: Urls,
        queues: str | Sequence[str],
        handler: Handler,
        *,
        retry_on: Errors = DEFAULT_RETRY_ON,
        stop_on: Errors = (),
        max_attempts: int | None = None,
        park_to: tuple[str, str] | None = None,
        trust_loop: bool = False,
        take_turns: bool = False,
        processors: Sequence[Processor] = (),
        concurrency: int = 1,
        prefetch: int | None = None,
        max_messages: int | None = None,
        time_limit: float | None = None,
        memory_limit: int | None = None,
        idle_timeout: float | None = None,
        handler_timeout: float | None = None,
        tracing: bool = False,
        timeout: float = 10,
        name: str | None = None,
        metrics: bool = False,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
    ) -> None:
        self.limits = Limits(max_messages, time_limit, memory_limit, idle_timeout)
        require_positive(**self.limits._asdict(), max_attempts=max_attempts, prefetch=prefetch)
        require_positive(concurrency=concurrency or 0, timeout=timeout or 0, handler_timeout=handler_timeout)
        require_counts(concurrency=concurrency, prefetch=prefetch, max_messages=max_messages)
        if not isinstance(processors, Iterable):
            raise UsageError("processors takes a list, such as [log_handled].")
        self.processors = tuple(processors)
        for function in (handler, *self.processors):
            if not callable(function):
                raise UsageError("The handler and each processor must be a function that takes a message.")
            require_parameters(function, "message")
        if tracing:
            from rabbit_setup._library.tracing import consumer_span

            self.processors = (consumer_span, *self.processors)
        self.handler_timeout = handler_timeout
        self.endpoints = endpoints(urls, ca_file, cert_file, key_file)
        self.queues = _checked_queues(queues)
        self.handler = handler
        self.next_queues = {queue: next_queue(handler, queue) for queue in self.queues}
        self.policy = FailurePolicy(
            checked_errors("retry_on", retry_on), checked_errors("stop_on", stop_on), max_attempts
        )
        self.park_to = _checked_park_to(park_to, max_attempts)
        if self.park_to in [("", queue) for queue in self.queues]:
            raise UsageError("park_to is the worker's own queue, so a failure would come back without end.")
        self.trust_loop = trust_loop
        self.take_turns = take_turns
        self.concurrency = concurrency
        self.prefetch = _prefetch(prefetch, concurrency, len(self.queues), max_messages)
        self.timeout = timeout
        self.name = name
        self.metrics = shared_metrics() if metrics else None


def _checked_queues(queues: str | Sequence[str]) -> list[str]:
    names = [queues] if isinstance(queues, str) else list(queues or ())
    if not names or not all(name and isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise UsageError("Name one queue, or several different ones.")
    for name in names:
        short_string(name)
    return names


def _checked_park_to(park_to: tuple[str, str] | None, max_attempts: int | None) -> tuple[str, str] | None:
    match park_to:
        case None:
            return None
        case (str(exchange), str(routing_key)) if max_attempts:
            return exchange, routing_key
    raise UsageError("park_to is (exchange, routing key), and needs max_attempts to end the loop.")


def _prefetch(wanted: int | None, concurrency: int, queue_count: int, max_messages: int | None) -> int:
    if wanted is None:
        # Messages of a later queue may wait long, so they should wait in the queue.
        wanted = concurrency if queue_count > 1 else min(max(_USUAL_PREFETCH, 2 * concurrency), MAX_PREFETCH)
    if not concurrency <= wanted <= MAX_PREFETCH:
        raise UsageError(f"prefetch must be at least the concurrency, and at most {MAX_PREFETCH:,}.")
    # Hold no more than the next run will handle: each exit counts as a delivery of what is held.
    return min(wanted, max_messages or wanted)
