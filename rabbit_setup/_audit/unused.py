"""What has not been used, as far as the broker remembers."""

from collections.abc import Iterator

from rabbit_setup._audit.context import AuditContext, audit_rule
from rabbit_setup._frameworks import messenger
from rabbit_setup._generated import chain
from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES
from rabbit_setup._lint.context import named
from rabbit_setup._lint.registry import Finding

_DELETE = "Ask its owner before you delete it: it may be new, or needed only now and then."


@audit_rule("unused-queue", "warning")
def unused_queue(context: AuditContext) -> Iterator[Finding]:
    """A queue is empty, has no consumer, and has not been published to."""
    for queue in context.written("queue"):
        counts = context.activity.queues.get(queue.key)
        is_idle = (
            counts and counts.messages == counts.consumers == counts.published == 0 and not counts.has_poller
        )
        if (
            is_idle
            and context.counts_every_publish(queue.key)
            and queue.key not in context.activity.leaderless
            and not context.needs_no_consumer(queue.key)
        ):
            yield Finding(queue, f"The {named(queue)} is empty, with no consumer and no publish.", _DELETE)


@audit_rule("unused-exchange", "warning")
def unused_exchange(context: AuditContext) -> Iterator[Finding]:
    """Nothing has been published to an exchange, and nothing else feeds it."""
    # The broker counts only what clients publish to an exchange itself.
    fed = context.alternates | set(context.dead_letter_exchanges.values())
    fed |= messenger.delay_exchanges(context.resources)  # idle for as long as nothing fails
    fed |= {key for own, part in chain.recognise(context.resources).items() for key in (own, part.owner)}
    for exchange in context.written("exchange"):
        key, traffic = exchange.key, (context.activity.traffic or {}).get(exchange.key)
        is_idle = traffic is not None and not traffic.published and key.name not in BUILT_IN_EXCHANGES
        if (
            is_idle
            and context.counts_every_publish(key)
            and key not in fed
            and not context.router.bindings_to(key)
        ):
            yield Finding(exchange, f"Nothing has been published to the {named(exchange)}.", _DELETE)


@audit_rule("unused-user", "warning")
def unused_user(context: AuditContext) -> Iterator[Finding]:
    """A user has no connection."""
    vhosts = context.activity.clients.values()
    if any(clients.blind_spot for clients in vhosts):
        return
    seen = {context.activity.cluster.login, *(one.user for clients in vhosts for one in clients.connected)}
    for user in context.written("user"):
        if user.key.name not in seen:
            http = " It may be using the HTTP API." if user.attributes.get("tags") else ""
            yield Finding(user, f"The {named(user)} has no connection to the audited vhosts.{http}", _DELETE)
