"""The public `route` function, and finding the queue or exchange that a user names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rabbit_setup._generated.chain import longest_delay, step_of
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.names import ChainNames, delay_headers
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import closest, listed, quoted
from rabbit_setup._model.topology import Declared, Topology
from rabbit_setup._model.units import format_duration
from rabbit_setup._model.version import NEWEST, version_option
from rabbit_setup._routing.deaths import journey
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


def waits(router: Router, message: RoutedMessage, seconds: int) -> list[Key]:
    """The queues in which the message would wait out a delay, before it gets to its exchange."""
    exchange = message.exchange
    if not seconds:
        return []
    gate = exchange.sibling("exchange", ChainNames(exchange.name).gate)
    delayed = replace(message, exchange=gate, headers={**message.headers, **delay_headers(seconds)})
    for first in router.trace(delayed).queues:
        return [death.queue for death in journey(router, first, delayed, "expired") if step_of(death.queue)]
    longest = longest_delay(exchange, router)
    limit = f"has max_delay: {format_duration(longest * 1000)}" if longest else "has no max_delay"
    raise UsageError(f"The exchange {quoted(exchange.name)} {limit}, so it refuses this delay.")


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
