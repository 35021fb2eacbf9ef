"""The public `route` function, and finding the queue or exchange that a user names."""

from collections.abc import Mapping
from dataclasses import dataclass

from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import closest, listed, quoted
from rabbit_setup._model.topology import Declared, Topology
from rabbit_setup._model.version import NEWEST, version_option
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._routing.router import Router


@dataclass(frozen=True)
class Route:
    """Where a message would go."""

    queues: tuple[str, ...]
    """The queues that get it, sorted."""
    possible_queues: tuple[str, ...]
    """Those behind a plugin's exchange, or one that is not declared, which may get it as well."""


def route(
    topology: Topology,
    exchange: str,
    routing_key: str = "",
    *,
    headers: Mapping[str, object] | None = None,
    vhost: str | None = None,
    connection: str | None = None,
    rabbitmq: str | None = None,
) -> Route:
    """Simulate a publish, with no broker. `vhost` is needed only if several have the exchange."""
    declared = topology._declared.narrowed(connection, vhost)
    router = router_for(declared, rabbitmq)
    trace = router.trace(RoutedMessage(locate(router, "exchange", exchange), routing_key, headers or {}))
    return Route(*(tuple(key.name for key in keys) for keys in (trace.queues, trace.possible_queues)))


def router_for(declared: Declared, rabbitmq: str | None = None) -> Router:
    return Router(declared.resources, version_option(rabbitmq) or declared.rabbitmq or NEWEST)


def locate(router: Router, kind: str, name: str) -> Key:
    """The one queue or exchange of this name."""
    name = "" if (kind, name) == ("exchange", "amq.default") else name
    keys = (key.sibling(kind, name) for key in router.resources if key.kind == "vhost")
    found = [key for key in keys if router.find(key) or router.bindings_from(key)]
    if not found:
        near = closest(name, (key.name for key in router.resources if key.kind == kind))
        hint = f" Did you mean {quoted(near)}?" if near else ""
        raise UsageError(f"The files declare no {kind} {quoted(name)}.{hint}")
    if len(vhosts := dict.fromkeys(key.vhost for key in found)) > 1:
        places = listed(map(quoted, vhosts))
        raise UsageError(f"The vhosts {places} each have the {kind} {quoted(name)}. Choose the vhost.")
    if len(found) > 1:
        places = listed(quoted(key.connection) for key in found)
        raise UsageError(
            f"The connections {places} each have the {kind} {quoted(name)}. Choose the connection."
        )
    return found[0]
