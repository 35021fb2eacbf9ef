"""Prove, with no broker, that messages reach a queue."""

from collections.abc import Iterable, Mapping
from typing import Any

from rabbit_setup._amqp import header_names
from rabbit_setup._library.errors import Reason
from rabbit_setup._library.events import Event, declaration_of
from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Topology
from rabbit_setup._model.version import NEWEST
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._routing.router import Router, find


class NotRoutedError(RabbitSetupError, AssertionError):
    pass


def assert_routed(topology: Topology, classes: Iterable[type[Event]], *, vhost: str | None = None) -> None:
    """Raise an AssertionError naming each class whose messages would reach no queue but `unroutable`.

    A class must be routed in every vhost that has its exchange, unless `vhost` names one.
    """
    routes = Routes(topology, vhost)
    declarations = {kind: declaration_of(kind) for kind in classes}
    if not declarations:
        raise UsageError("There are no message classes to check.")
    faults = [
        f"{kind.__name__}: {text}."
        for kind, sent in declarations.items()
        for text, _ in routes.faults(sent.exchange, sent.routing_key, {header_names.VERSION: sent.version})
    ]
    if faults:
        raise NotRoutedError("\n".join(faults))


class Routes:
    def __init__(self, topology: Topology, vhost: str | None) -> None:
        declared = topology._declared.narrowed(vhost=vhost)
        self._vhosts = [place.key for place in declared.of_kind("vhost")]
        self._router = Router(declared.resources, declared.rabbitmq or NEWEST)

    def faults(self, exchange: str, routing_key: str, headers: Mapping[str, Any]) -> list[tuple[str, Reason]]:
        """Why such a message would reach no queue, for each vhost that has the exchange."""
        candidates = [vhost.sibling("exchange", exchange) for vhost in self._vhosts]
        keys = [key for key in candidates if not key.name or find(self._router.resources, key)]
        if not keys:
            return [(f"the files declare no exchange {quoted(exchange)}", "missing-exchange")]
        faults = []
        for key in keys:
            if fault := self._fault(key, routing_key, headers):
                place = f"exchange {quoted(key.name)} of vhost {quoted(key.vhost)}"
                faults.append((f"routing key {quoted(routing_key)} on {place} {fault[0]}", fault[1]))
        return faults

    def _fault(
        self, exchange: Key, routing_key: str, headers: Mapping[str, Any]
    ) -> tuple[str, Reason] | None:
        found = find(self._router.resources, exchange)
        if found and found.attributes.get("internal"):
            return "is refused, since the exchange is internal", "not-permitted"
        trace = self._router.trace(RoutedMessage(exchange, routing_key, dict(headers)))
        if any(queue.name != UNROUTABLE for queue in trace.queues):
            return None
        text = "reaches no queue" if trace.is_certain else "passes an exchange that cannot be simulated"
        return text, "unroutable"
