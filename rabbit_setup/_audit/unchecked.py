"""What the login or the broker's settings keep from the rules."""

from collections.abc import Iterator

from rabbit_setup._audit.context import AuditContext
from rabbit_setup._audit.stuck import unread_queues
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._model.version import NEWEST, Since, Version


def unchecked(context: AuditContext, target: Version | None) -> Iterator[str]:
    """Each is what was not checked, and why."""
    activity = context.activity
    for reason in dict.fromkeys(clients.blind_spot for clients in activity.clients.values()):
        if reason:
            yield f"Publishers, consumers and unused users: {reason}."
    if activity.traffic is None:
        yield "Dropped messages, unused queues and unused exchanges: the broker does not count messages."
    if silent := [k.name for k, c in activity.queues.items() if c.messages is None and not c.is_stopped]:
        names = listed(map(quoted, silent), 3)
        yield f"Backlog and use of {counted(len(silent), 'queue')} ({names}): the broker has no statistics."
    unread = unread_queues(context)
    if guessed := [k.name for k in unread if context.needs_no_consumer(k) and not context.keeps_messages(k)]:
        names = listed(map(quoted, guessed), 3)
        yield f"The unread backlog of {names}: only the name suggests that these messages have failed."
    for kind, reason in dict.fromkeys((k.kind, k.detail) for k in activity.links if k.state == "unknown"):
        yield f"The state of {kind}s: {reason}."
    if not activity.cluster.grants("policymaker"):
        yield "Shovels and upstreams: to list them, the login needs the policymaker tag."
    if activity.alarms is None:
        yield "Alarms: the broker does not say."
    if activity.cluster.version < Since.LEADER_HEALTH_CHECK:
        yield f"Leaders: RabbitMQ {activity.cluster.version} shows the lack of one only if nodes are down."
    if target is None:
        yield "Readiness for an upgrade, and for quorum queues: add --rabbitmq VERSION."
        return
    if activity.feature_flags is None:
        yield "Feature flags: the broker does not show them to this login."
    if activity.cluster.version >= Since.NO_GLOBAL_PREFETCH_IN_LISTS:
        yield f"Global prefetch: RabbitMQ {activity.cluster.version} does not show it."
    if target > NEWEST:
        yield f"What changes after RabbitMQ {NEWEST}, the newest that this release knows."
