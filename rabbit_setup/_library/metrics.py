"""Prometheus metrics, in prometheus-client's default registry."""

import threading

from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import printable

_MAX_LABEL_VALUES = 200
_DURATION_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        try:
            from prometheus_client import Counter, Gauge, Histogram
        except ImportError:
            raise UsageError("Metrics need a package: pip install prometheus-client") from None

        self._durations = Histogram(
            "rabbit_setup_handler_duration_seconds",
            "Time in the handler and its processors.",
            ["queue", "type"],
            buckets=_DURATION_BUCKETS,
        )
        self._handled = Counter("rabbit_setup_handled", "Messages handled.", ["queue", "type", "outcome"])
        self._published = Counter("rabbit_setup_published", "Messages published.", ["exchange", "status"])
        self._fallbacks = Counter("rabbit_setup_fallbacks", "Messages that a fallback took.", ["to"])
        self._spooled = Gauge("rabbit_setup_spool_messages", "Messages in a spool.", ["spool", "state"])
        self._types: set[str] = set()

    def handled(self, queue: str, message_type: str | None, outcome: str, seconds: float) -> None:
        # Any publisher chooses the type, and each value is a series that is kept for good.
        label = printable(message_type or "")
        if len(self._types) < _MAX_LABEL_VALUES:
            self._types.add(label)
        elif label not in self._types:
            label = "other"
        self._durations.labels(queue, label).observe(seconds)
        self._handled.labels(queue, label, outcome).inc()

    def published(self, exchange: str, status: str) -> None:
        self._published.labels(exchange, status).inc()

    def fell_back(self, to: str, count: int) -> None:
        self._fallbacks.labels(to).inc(count)

    def spool_depth(self, spool: str, *, waiting: int, set_aside: int) -> None:
        self._spooled.labels(spool, "waiting").set(waiting)
        self._spooled.labels(spool, "set-aside").set(set_aside)


_lock = threading.Lock()
_metrics: Metrics | None = None


def shared_metrics() -> Metrics:
    """The one instance: a registry takes each name once."""
    global _metrics
    with _lock:
        _metrics = _metrics or Metrics()
        return _metrics
