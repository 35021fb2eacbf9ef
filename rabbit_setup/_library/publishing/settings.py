"""A publisher's options, checked."""

import inspect
from collections.abc import Callable
from importlib import import_module

from rabbit_setup._amqp.endpoint import File, Urls, endpoints
from rabbit_setup._library.metrics import shared_metrics
from rabbit_setup._library.options import ConnectionOptions, require_positive
from rabbit_setup._library.publishing.spool import DEFAULT_LIMIT, Spool
from rabbit_setup._library.reports import Outage
from rabbit_setup._model.errors import UsageError


class PublisherOptions(ConnectionOptions, total=False):
    spool: File | None
    spool_limit: int
    on_fallback: Callable[[Outage], object] | None
    envelope: bool
    metrics: bool
    tracing: bool


class PublisherSettings:
    def __init__(
        self,
        urls: Urls,
        *,
        spool: File | None = None,
        spool_limit: int = DEFAULT_LIMIT,
        timeout: float = 5,
        on_fallback: Callable[[Outage], object] | None = None,
        envelope: bool = False,
        name: str | None = None,
        metrics: bool = False,
        tracing: bool = False,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
    ) -> None:
        require_positive(timeout=timeout or 0, spool_limit=spool_limit or 0)
        if not (on_fallback is None or callable(on_fallback)):
            raise UsageError("on_fallback must be a function that takes an Outage.")
        if inspect.iscoroutinefunction(on_fallback):
            raise UsageError("on_fallback is async, so it needs AsyncPublisher.")
        self.endpoints = endpoints(urls, ca_file, cert_file, key_file)
        self.spool = None if spool is None else Spool(spool, spool_limit, timeout, heals=True)
        self.timeout = timeout
        self.on_fallback = on_fallback
        self.envelope = envelope
        self.name = name
        self.metrics = shared_metrics() if metrics else None
        self.tracing = tracing
        if tracing:
            import_module("rabbit_setup._library.tracing")  # a missing extra should show now
