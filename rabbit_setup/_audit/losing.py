"""Messages that are being lost."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from rabbit_setup._audit.activity import Traffic
from rabbit_setup._audit.context import AuditContext, about, audit_rule, connection_key
from rabbit_setup._frameworks import messenger
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._lint.registry import Finding
from rabbit_setup._model.clients import named
from rabbit_setup._model.diagnostic import Severity
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._routing.policies import type_of


@audit_rule("dropping-unroutable", "error")
def dropping_unroutable(context: AuditContext) -> Iterator[Finding]:
    """The broker has dropped messages that matched no binding."""
    used: dict[Key, dict[Key, Traffic]] = defaultdict(dict)
    for exchange, traffic in (context.activity.traffic or {}).items():
        if traffic.published:
            used[exchange.vhost_key][exchange] = traffic
    for vhost, drops in context.activity.drops.items():
        if not drops.total:
            continue
        publishers = context.activity.clients[vhost].dropped
        severity: Severity | None = None if publishers or drops.rate else "warning"
        when = f", some from {named(publishers)}" if publishers else "" if drops.rate else ", none just now"
        dropped = f"dropped {counted(drops.total, 'message')}{when}."
        # The broker counts drops by vhost. An exchange that routed fewer than it took must have had some.
        short = {key: own for key, own in used[vhost].items() if own.routed < own.published}
        for key, own in short.items():
            if not _is_caught(context, key):
                which = f"exchange {quoted(key.name)}" if key.name else "default exchange"
                evidence = (
                    f"The {which} took {own.published:,} and routed {own.routed:,}. Its vhost {dropped}"
                )
                yield about(key, evidence, _cure(context, key), severity)
        suspects = [key for key in used[vhost] if key.name and not _is_caught(context, key)]
        if suspects and not short:
            evidence = f"The broker does not say at which exchange, but the vhost {dropped}"
            yield about(suspects, evidence, _cure(context, suspects[0]), severity)


def _is_caught(context: AuditContext, exchange: Key) -> bool:
    alternate = context.router.alternate(exchange) if exchange.name else None
    return alternate is not None and context.router.leads_to_a_queue(alternate)


def _cure(context: AuditContext, exchange: Key) -> str:
    if not exchange.name:
        return "Publish with mandatory, to find the name of the queue that is missing."
    if name := context.router.settings(exchange).get(ALTERNATE):
        return f"Declare its alternate exchange {quoted(str(name))}, with a queue bound to it."
    show = f"rabbit-setup errors show --vhost {shlex.quote(exchange.vhost)} --queue unroutable"
    return f"Catch them, and read their keys with `{show}`."


@audit_rule("no-acknowledgements", "warning")
def no_acknowledgements(context: AuditContext) -> Iterator[Finding]:
    """A consumer takes messages with automatic acknowledgement."""
    cure = "Turn automatic acknowledgement off, and ack after the work."
    for queue, consumer in context.consumers():
        # A stream keeps what it delivers.
        if not consumer.acknowledges and type_of(context.resources[queue]) != STREAM:
            evidence = (
                f"{quoted(queue.name)} is consumed with no acknowledgements by {consumer.client}, "
                "which loses all that it was sent if it stops."
            )
            yield about(queue, evidence, cure)
    for vhost, clients in context.activity.clients.items():
        for client in dict.fromkeys(poller.client for poller in clients.pollers if not poller.acknowledges):
            evidence = (
                f"A queue is polled with no acknowledgements by {client}, "
                "which loses its message if it stops."
            )
            yield about(connection_key(vhost, client), evidence, cure)


@audit_rule("no-confirms", "warning")
def no_confirms(context: AuditContext) -> Iterator[Finding]:
    """A publisher uses neither confirms nor transactions."""
    with_messenger = {key.vhost_key for key in messenger.delay_exchanges(context.resources)}
    for vhost, clients in context.activity.clients.items():
        for client in clients.unconfirmed:
            evidence = f"Messages are published with no confirms by {client}, which never learns of a loss."
            cure = "Turn publisher confirms on, and send again what is not confirmed."
            cure += " In Messenger, set confirm_timeout." if vhost in with_messenger else ""
            yield about(connection_key(vhost, client), evidence, cure)
