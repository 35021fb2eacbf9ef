"""OpenTelemetry spans. The trace travels in a message's headers, which the spool and every copy keep."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._library.errors import AlreadyHandled, PublishError, PublishResult
from rabbit_setup._library.message import Message
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import printable

try:
    from opentelemetry import propagate, trace
    from opentelemetry.context import Context
except ImportError:
    raise UsageError("Tracing needs a package: pip install opentelemetry-api") from None

_tracer = trace.get_tracer("rabbit_setup")


def in_current_trace(message: Outgoing) -> Outgoing:
    """Call it where the application calls us. A trace that the headers already name is kept."""
    if trace.get_current_span(_context(message.properties.headers)).get_span_context().is_valid:
        return message
    return _carrying(message, None)


def start_with_spans(
    start: Callable[[Sequence[Outgoing]], Callable[[], list[PublishResult]]], messages: Sequence[Outgoing]
) -> Callable[[], list[PublishResult]]:
    """Each message has a span, which lasts until it is confirmed, spooled or refused."""
    spans, traced = [], []
    for message in messages:
        parent, properties = _context(message.properties.headers), message.properties
        attributes = _attributes("send", message, None, properties.message_id, properties.correlation_id)
        name = f"send {message.destination or 'amq.default'}"  # without the key, which may differ every time
        spans.append(_tracer.start_span(name, parent, trace.SpanKind.PRODUCER, attributes))
        traced.append(_carrying(message, trace.set_span_in_context(spans[-1], parent)))
    wait = start(traced)

    def finish() -> list[PublishResult]:
        results = wait()
        for span, result in zip(spans, results, strict=True):
            if isinstance(result, PublishError):
                _mark_failed(span, result.reason, result)
            else:
                span.set_attribute("rabbit_setup.status", result.status)
            span.end()
        return results

    return finish


@contextmanager
def consumer_span(message: Message) -> Iterator[None]:
    """A processor."""
    attributes = _attributes("process", message, message.queue, message.id, message.correlation_id)
    with _tracer.start_as_current_span(
        f"process {message.queue}",
        _context(message.headers),
        trace.SpanKind.CONSUMER,
        {**attributes, "rabbit_setup.attempt": message.attempt},
        record_exception=False,  # its text would be exported unmasked
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as error:
            if not isinstance(error, AlreadyHandled):
                _mark_failed(span, type(error).__qualname__, error)
            raise


def _context(headers: Mapping[str, Any]) -> Context:
    return propagate.extract({k: v for k, v in headers.items() if isinstance(v, str)}, Context())


def _carrying(message: Outgoing, context: Context | None) -> Outgoing:
    added: dict[str, str] = {}
    propagate.inject(added, context)
    if not added:
        return message
    properties = message.properties
    return message._replace(properties=properties._replace(headers=properties.headers.adding(added)))


def _attributes(
    operation: str, message: Outgoing | Message, queue: str | None, id: str | None, correlation_id: str | None
) -> dict[str, str | int]:
    exchange = message.destination if isinstance(message, Outgoing) else message.exchange
    parts = exchange, message.routing_key, queue != message.routing_key and queue
    texts = {
        "messaging.system": "rabbitmq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": ":".join(part for part in parts if part) or "amq.default",
        "messaging.rabbitmq.destination.routing_key": message.routing_key,
        "messaging.message.id": id,
        "messaging.message.conversation_id": correlation_id,
    }
    return {name: printable(text) for name, text in texts.items() if text} | {
        "messaging.message.body.size": len(message.body)
    }


def _mark_failed(span: trace.Span, kind: str, error: BaseException) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR, printable(redact(str(error)[:20_000])[:1_000]))
