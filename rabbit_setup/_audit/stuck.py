"""Messages that are safe, and do not move."""

from collections.abc import Iterator

from rabbit_setup._audit.context import AuditContext, about, audit_rule
from rabbit_setup._kinds.providers import is_plugins_queue
from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._lint.registry import Finding
from rabbit_setup._management.leftovers import CURE
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, quoted


@audit_rule("alarm", "error")
def alarm(context: AuditContext) -> Iterator[Finding]:
    """A node has a memory or disk alarm."""
    for which in context.activity.alarms or ():
        cure = "Free memory or disk on that node, such as by draining its longest queues."
        yield about((), f"Every publisher is blocked by an alarm: {which}.", cure)


@audit_rule("no-leader", "error")
def no_leader(context: AuditContext) -> Iterator[Finding]:
    """A queue has no leader, or is down."""
    leaderless = context.activity.leaderless
    for queue, counts in context.activity.queues.items():
        if queue in leaderless or counts.is_stopped:
            why = "it has no leader" if queue in leaderless else counts.why_unknown
            cure = "Start the nodes that hold it: a quorum queue needs more than half of them."
            yield about(queue, f"The queue {quoted(queue.name)} takes and gives no message: {why}.", cure)


@audit_rule("link-down", "error")
def link_down(context: AuditContext) -> Iterator[Finding]:
    """A shovel or a federation link is not running."""
    for link in context.activity.links:
        if link.state == "down":
            evidence = f"The {link.kind} {quoted(link.name)} is down: {link.detail}."
            cure = "Check the address, login and permissions at each end. The broker's log has the cause."
            yield about(link.key.sibling(link.kind, link.name), evidence, cure)


def _left(context: AuditContext, id: str) -> Iterator[Finding]:
    for left in context.activity.leftovers:
        if left.id == id:
            yield about(left.subject, left.message, CURE, None if left.is_urgent else "warning")


@audit_rule("left-traced", "error")
def left_traced(context: AuditContext) -> Iterator[Finding]:
    """A killed replacement has left a vhost traced."""
    return _left(context, "left-traced")


@audit_rule("unfinished-replacement", "error")
def unfinished_replacement(context: AuditContext) -> Iterator[Finding]:
    """A replacement stopped half way."""
    return _left(context, "unfinished-replacement")


@audit_rule("unfinished-rename", "warning")
def unfinished_rename(context: AuditContext) -> Iterator[Finding]:
    """A rename stopped half way."""
    return _left(context, "unfinished-rename")


def unread_queues(context: AuditContext) -> Iterator[Key]:
    """Those that nobody is seen to read. The longest first, and no streams or plugins' queues."""
    queues = context.activity.queues
    unread = (
        key
        for key, c in queues.items()
        if c.ready
        and c.consumers == 0
        and not (c.deliver_rate or c.has_poller)
        and not is_plugins_queue(key.name)
    )
    for key in sorted(unread, key=lambda key: -(queues[key].ready or 0)):
        if key not in context.resources or context.resources[key].attributes.get("type") != STREAM:
            yield key


@audit_rule("no-consumer", "warning")
def no_consumer(context: AuditContext) -> Iterator[Finding]:
    """Messages wait in a queue that nobody reads."""
    for key in unread_queues(context):
        if context.activity.queues[key].has_counters and not context.needs_no_consumer(key):
            backlog = counted(context.activity.queues[key].ready or 0, "message")
            cure = "Start its consumer. If it has none any more, unbind or delete it."
            yield about(key, f"The queue {quoted(key.name)} has {backlog} ready, and no consumer.", cure)


@audit_rule("unlimited-prefetch", "warning")
def unlimited_prefetch(context: AuditContext) -> Iterator[Finding]:
    """A consumer is sent every message at once."""
    for queue, consumer in context.consumers():
        if consumer.acknowledges and consumer.prefetch == 0 and not consumer.has_global_prefetch:
            evidence = (
                f"{quoted(queue.name)} is consumed with no prefetch limit by {consumer.client}, "
                f"whose channel holds {counted(consumer.unacknowledged or 0, 'message')}."
            )
            how = "the header prefetch-count" if "STOMP" in (consumer.client.protocol or "") else "basic.qos"
            yield about(queue, evidence, f"Set a prefetch for each consumer with {how}, such as 20.")
