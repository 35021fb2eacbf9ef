"""RabbitMQ topology as YAML, and a publisher and worker that fit it.

Names load on first use, so an application that only publishes never imports the topology tools.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rabbit_setup._api.broker import Broker
    from rabbit_setup._api.files import lint, load
    from rabbit_setup._api.routes import route
    from rabbit_setup._model.diagnostic import Diagnostic
    from rabbit_setup._model.errors import (
        BrokerError,
        PartialApplyError,
        RabbitSetupError,
        RefusedError,
        TopologyError,
    )
    from rabbit_setup._model.plan import Plan
    from rabbit_setup._model.topology import Topology

_HOMES = {
    "Broker": "_api.broker",
    "BrokerError": "_model.errors",
    "Diagnostic": "_model.diagnostic",
    "PartialApplyError": "_model.errors",
    "Plan": "_model.plan",
    "RabbitSetupError": "_model.errors",
    "RefusedError": "_model.errors",
    "Topology": "_model.topology",
    "TopologyError": "_model.errors",
    "lint": "_api.files",
    "load": "_api.files",
    "route": "_api.routes",
}

__all__ = [
    "Broker",
    "BrokerError",
    "Diagnostic",
    "PartialApplyError",
    "Plan",
    "RabbitSetupError",
    "RefusedError",
    "Topology",
    "TopologyError",
    "lint",
    "load",
    "route",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
