"""Prove, with no broker, that typed messages reach a queue."""

from collections.abc import Iterable

from rabbit_setup._amqp import header_names
from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Topology
from rabbit_setup._model.version import NEWEST
from rabbit_setup._routing.messages import Message
from rabbit_setup._routing.router import Router, find
from rabbit_setup._runtime.events import Declaration, Event, declaration_of


class NotRoutedError(RabbitSetupError, AssertionError):
    pass


def assert_routed(topology: Topology, classes: Iterable[type[Event]], *, vhost: str | None = None) -> None:
    """Raise an AssertionError naming each class whose messages would reach no queue but `unroutable`.

    A class must be routed in every vhost that has its exchange, unless `vhost` names one.
    """
    declared = topology._declared.narrowed(vhost=vhost)
    declarations = {kind: declaration_of(kind) for kind in classes}
    if not declarations:
        raise UsageError("There are no message classes to check.")
    router = Router(declared.resources, declared.rabbitmq or NEWEST)
    faults = []
    for kind, message in declarations.items():
        candidates = [place.key.sibling("exchange", message.exchange) for place in declared.of_kind("vhost")]
        exchanges = [key for key in candidates if not key.name or find(declared.resources, key)]
        if not exchanges:
            faults.append(f"{kind.__name__}: the files declare no exchange {quoted(message.exchange)}.")
        for exchange in exchanges:
            if fault := _fault(router, exchange, message):
                place = f"exchange {quoted(exchange.name)} of vhost {quoted(exchange.vhost)}"
                faults.append(
                    f"{kind.__name__}: routing key {quoted(message.routing_key)} on {place} {fault}."
                )
    if faults:
        raise NotRoutedError("\n".join(faults))


def _fault(router: Router, exchange: Key, message: Declaration) -> str | None:
    found = find(router.resources, exchange)
    if found and found.attributes.get("internal"):
        return "is refused, since the exchange is internal"
    trace = router.trace(Message(exchange, message.routing_key, {header_names.VERSION: message.version}))
    if any(queue.name != UNROUTABLE for queue in trace.queues):
        return None
    return "reaches no queue" if trace.is_certain else "passes an exchange that cannot be simulated"
