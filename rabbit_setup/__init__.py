"""RabbitMQ topology as YAML, and a publisher and worker that fit it.

Names load on first use, so an application that only publishes never imports the topology tools.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rabbit_setup._api.broker import Broker
    from rabbit_setup._api.files import lint, load
    from rabbit_setup._explain.route import Route, route
    from rabbit_setup._library.errors import Park, PublishError, Retry, SpoolError, Stop, WorkerError
    from rabbit_setup._library.events import Event
    from rabbit_setup._library.message import Message
    from rabbit_setup._library.patterns.chain import Chain
    from rabbit_setup._library.patterns.dispatcher import Dispatcher
    from rabbit_setup._library.patterns.idempotent import Idempotent
    from rabbit_setup._library.patterns.processors import after_each, log_handled
    from rabbit_setup._library.publishing.async_publisher import AsyncPublisher
    from rabbit_setup._library.publishing.builder import Publication
    from rabbit_setup._library.publishing.publisher import Publisher
    from rabbit_setup._library.reports import Health, Outage, Receipt
    from rabbit_setup._library.working.async_worker import AsyncWorker
    from rabbit_setup._library.working.worker import Worker
    from rabbit_setup._model.diagnostic import Diagnostic
    from rabbit_setup._model.errors import (
        BrokerError,
        PartialApplyError,
        RabbitSetupError,
        RefusedError,
        TopologyError,
        UsageError,
    )
    from rabbit_setup._model.topology import Topology
    from rabbit_setup._plan.plans import Plan, compare, load_plan
    from rabbit_setup._testing.recording import AsyncRecordingPublisher, RecordingPublisher
    from rabbit_setup._testing.routes import assert_routed

_HOMES = {
    "AsyncPublisher": "_library.publishing.async_publisher",
    "AsyncRecordingPublisher": "_testing.recording",
    "AsyncWorker": "_library.working.async_worker",
    "Broker": "_api.broker",
    "BrokerError": "_model.errors",
    "Chain": "_library.patterns.chain",
    "Diagnostic": "_model.diagnostic",
    "Dispatcher": "_library.patterns.dispatcher",
    "Event": "_library.events",
    "Health": "_library.reports",
    "Idempotent": "_library.patterns.idempotent",
    "Message": "_library.message",
    "Outage": "_library.reports",
    "Park": "_library.errors",
    "PartialApplyError": "_model.errors",
    "Plan": "_plan.plans",
    "Publication": "_library.publishing.builder",
    "PublishError": "_library.errors",
    "Publisher": "_library.publishing.publisher",
    "RabbitSetupError": "_model.errors",
    "Receipt": "_library.reports",
    "RecordingPublisher": "_testing.recording",
    "RefusedError": "_model.errors",
    "Retry": "_library.errors",
    "Route": "_explain.route",
    "SpoolError": "_library.errors",
    "Stop": "_library.errors",
    "Topology": "_model.topology",
    "TopologyError": "_model.errors",
    "UsageError": "_model.errors",
    "Worker": "_library.working.worker",
    "WorkerError": "_library.errors",
    "after_each": "_library.patterns.processors",
    "assert_routed": "_testing.routes",
    "compare": "_plan.plans",
    "lint": "_api.files",
    "load": "_api.files",
    "load_plan": "_plan.plans",
    "log_handled": "_library.patterns.processors",
    "route": "_explain.route",
}

__all__ = [
    "AsyncPublisher",
    "AsyncRecordingPublisher",
    "AsyncWorker",
    "Broker",
    "BrokerError",
    "Chain",
    "Diagnostic",
    "Dispatcher",
    "Event",
    "Health",
    "Idempotent",
    "Message",
    "Outage",
    "Park",
    "PartialApplyError",
    "Plan",
    "Publication",
    "PublishError",
    "Publisher",
    "RabbitSetupError",
    "Receipt",
    "RecordingPublisher",
    "RefusedError",
    "Retry",
    "Route",
    "SpoolError",
    "Stop",
    "Topology",
    "TopologyError",
    "UsageError",
    "Worker",
    "WorkerError",
    "after_each",
    "assert_routed",
    "compare",
    "lint",
    "load",
    "load_plan",
    "log_handled",
    "route",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
