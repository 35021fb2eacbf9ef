"""The publisher."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self, Unpack

from rabbit_setup._amqp.endpoint import Urls
from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._library.bodies import is_model
from rabbit_setup._library.errors import PublishError, PublishResult
from rabbit_setup._library.events import Event
from rabbit_setup._library.publishing.broker_link import lane_of
from rabbit_setup._library.publishing.builder import (
    MessageBuilder,
    MessageOptions,
    Publication,
    event_arguments,
)
from rabbit_setup._library.publishing.fallbacks import Fallbacks
from rabbit_setup._library.publishing.settings import PublisherOptions, PublisherSettings
from rabbit_setup._library.reports import Health, Receipt
from rabbit_setup._model.errors import UsageError

_BATCH_SIZE, _BATCH_BYTES = 250, 2**20
_BATCHES_IN_FLIGHT = 4


class Publisher:
    """Publishes persistent, mandatory, confirmed messages: to each URL in turn, then to the spool.

    Threads may share one, and a forked child may go on using it. It connects on first use.
    A URL may be a function, which is called before each connection.

    - `spool`: a folder for messages that no broker takes; `spool_limit`: its size in bytes (1 GiB).
    - `timeout`: seconds to wait for each broker (5).
    - `on_fallback`: gets an `Outage` when the first broker fails, and when it is back.
    - `envelope`: wrap JSON bodies as `{"headers": {"date", "exchange", "routingkey"}, "body": …}`.
    - `name`: of the connection, in the management page. `metrics`: count for Prometheus.
    - `tracing`: make OpenTelemetry spans, and pass the trace on in the headers.
    - `ca_file`, `cert_file`, `key_file`: for amqps URLs.
    """

    def __init__(self, urls: Urls, **options: Unpack[PublisherOptions]) -> None:
        self._settings = PublisherSettings(urls, **options)
        self._is_closed = False
        # By process id: a forked child has none of its parent's threads, and must not use its sockets.
        self._locks: dict[int, threading.Lock] = {}
        self._running: dict[int, Fallbacks] = {}
        if self._settings.spool:
            _draining.add(self)
            self._fallbacks()  # its thread drains what any process spools

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(
        self, exchange: str, routing_key: str, body: object, **options: Unpack[MessageOptions]
    ) -> Receipt:
        """Send bytes, text or JSON. It is confirmed or on disk when this returns; else PublishError.

        With `delay`, a timedelta or seconds, it reaches the exchange that much later. That needs `max_delay`.
        """
        message = self._message(MessageBuilder(exchange, routing_key, options), body)
        [result] = self._start([message])()
        if isinstance(result, PublishError):
            raise result
        return result

    def publish_many(
        self, exchange: str, routing_key: str, bodies: Iterable[object], **options: Unpack[MessageOptions]
    ) -> list[Receipt]:
        """Send a message for each body, without waiting for one confirm before sending the next.

        Every body is tried. If any failed, the PublishError is the first one's, and has all the `receipts`.
        """
        if isinstance(bodies, str | bytes | bytearray | memoryview | Mapping) or is_model(type(bodies)):
            raise UsageError("publish_many takes several bodies, such as a list. For one, use publish.")
        if options.get("message_id"):
            raise UsageError(
                "publish_many gives each message its own message_id. To choose them, use publish_batch."
            )
        builder = MessageBuilder(exchange, routing_key, options)
        return self._publish_all((builder, body) for body in bodies)

    def publish_batch(self, publications: Iterable[Publication]) -> list[Receipt]:
        """As `publish_many`, for messages that each have their own address, id and headers."""
        return self._publish_all(map(_parts, publications))

    def send(
        self, event: Event, *, routing_key: str | None = None, **options: Unpack[MessageOptions]
    ) -> Receipt:
        """Publish a typed message where its class says, or with another routing key."""
        exchange, routing_key, body, options = event_arguments(event, routing_key, options)
        return self.publish(exchange, routing_key, body, **options)

    def health(self) -> Health:
        """It does not wait for a broker. If none is connected, that is tried in the background."""
        return Health(connected=False) if self._is_closed else self._fallbacks().health()

    def drain(self) -> int:
        """Send what waits in the spool now. Raises PublishError if no broker is up.

        Returns how many this publisher has drained since the last call, also in the background.
        """
        drainer = self._fallbacks().background.drainer
        return drainer.drain_all() if drainer else 0

    def close(self) -> None:
        """What is still in the spool stays there for the next publisher."""
        with self._lock():
            self._is_closed = True
        _draining.discard(self)
        if fallbacks := self._running.pop(os.getpid(), None):
            fallbacks.background.stop_soon()
            fallbacks.background.join()

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _fallbacks(self) -> Fallbacks:
        process = os.getpid()
        if fallbacks := self._running.get(process):
            return fallbacks
        with self._lock():
            if self._is_closed:
                raise UsageError("The publisher is closed.")
            if process not in self._running:
                self._running[process] = Fallbacks(self._settings)
                weakref.finalize(self, self._running[process].background.stop_soon)
            return self._running[process]

    def _message(self, builder: MessageBuilder, body: object) -> Outgoing:
        message = builder.message(body, envelope=self._settings.envelope)
        if self._settings.tracing:
            from rabbit_setup._library.tracing import in_current_trace

            return in_current_trace(message)
        return message

    def _start(self, messages: Sequence[Outgoing]) -> Callable[[], list[PublishResult]]:
        start = self._fallbacks().start
        if self._settings.tracing:
            from rabbit_setup._library.tracing import start_with_spans

            return start_with_spans(start, messages)
        return start(messages)

    def _publish_all(self, parts: Iterable[tuple[MessageBuilder, object]]) -> list[Receipt]:
        source_error: Exception | None = None

        def messages() -> Iterator[Outgoing | PublishError]:
            nonlocal source_error
            try:
                for builder, body in parts:
                    try:
                        yield self._message(builder, body)
                    except PublishError as unencodable:
                        yield unencodable
            except Exception as raised:  # held back, so that what came before it is still seen through
                source_error = raised

        results = list(self._pipeline(messages()))
        error = next((result for result in results if isinstance(result, PublishError)), None)
        receipts = [result if isinstance(result, Receipt) else None for result in results]
        if source_error is not None:
            if error:
                source_error.add_note(f"Some of the bodies before this were not published. {error}")
            raise source_error
        if error:
            error.receipts = receipts
            raise error
        return list(filter(None, receipts))

    def _pipeline(self, messages: Iterable[Outgoing | PublishError]) -> Iterator[PublishResult]:
        in_flight: deque[Callable[[], list[PublishResult]] | PublishError] = deque()
        lane = None

        def finish_oldest() -> list[PublishResult]:
            oldest = in_flight.popleft()
            return [oldest] if isinstance(oldest, PublishError) else oldest()

        for batch in _batches(messages):
            if isinstance(batch, list):
                previous, lane = lane, lane_of(batch)
                while in_flight and lane != previous:  # on another channel it could overtake
                    yield from finish_oldest()
            in_flight.append(batch if isinstance(batch, PublishError) else self._start(batch))
            if len(in_flight) >= _BATCHES_IN_FLIGHT:
                yield from finish_oldest()
        while in_flight:
            yield from finish_oldest()


_draining: weakref.WeakSet[Publisher] = weakref.WeakSet()


def _drain_in_child() -> None:
    for publisher in list(_draining):
        if not publisher._is_closed:
            publisher._fallbacks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drain_in_child)


def _parts(publication: Publication) -> tuple[MessageBuilder, object]:
    if not isinstance(publication, Publication):
        raise UsageError(f"publish_batch takes Publication objects, not {type(publication).__name__}.")
    return publication._builder, publication._body


def _batches(messages: Iterable[Outgoing | PublishError]) -> Iterator[list[Outgoing] | PublishError]:
    batch: list[Outgoing] = []
    size = 0
    for message in messages:
        if isinstance(message, Outgoing):
            batch.append(message)
            size += len(message.body)
        if batch and (isinstance(message, PublishError) or len(batch) >= _BATCH_SIZE or size >= _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        if isinstance(message, PublishError):
            yield message
    if batch:
        yield batch
