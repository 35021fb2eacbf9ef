"""What stands between the broker and the version of the context."""

from collections.abc import Iterator
from dataclasses import replace

from rabbit_setup._audit.context import AuditContext, about, audit_rule, connection_key
from rabbit_setup._kinds.queue import CLASSIC, QUORUM
from rabbit_setup._kinds.settings import checked_argument
from rabbit_setup._lint.context import named
from rabbit_setup._lint.registry import Finding
from rabbit_setup._model.clients import LEAST_FRAME_MAX
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.version import Since, Version
from rabbit_setup._routing.policies import type_of

# The newest series that each can be upgraded to in one step, by RabbitMQ's upgrade guide and release notes.
_FURTHEST = {
    Version(3, 10): Version(3, 11),
    Version(3, 11): Version(3, 12),
    Version(3, 12): Version(3, 13),
    Version(3, 13): Version(4, 2),
    Version(4, 0): Version(4, 2),
    Version(4, 1): Version(4, 2),
    Version(4, 2): Version(4, 3),
}
_NEW_CLUSTER = "Build a new cluster, and move the applications to it."
# A quorum queue does what these ask for by itself.
_NEEDLESS_ON_QUORUM = ("ha-", "queue-mode", "queue-version", "queue-master-locator")
# The version that refuses each deprecated feature by default.
_REFUSED_FROM = {
    "classic_queue_mirroring": Since.NO_MIRRORING,
    **dict.fromkeys(
        ("amqp_address_v1", "amqp_filter_set_bug", "global_qos", "queue_master_locator", "ram_node_type"),
        Version(4, 3),
    ),
}


@audit_rule("no-direct-upgrade", "error")
def no_direct_upgrade(context: AuditContext) -> Iterator[Finding]:
    """The version cannot be reached in one step."""
    now, target = context.activity.cluster.version, context.version
    khepri = (context.activity.feature_flags or {}).get("khepri_db")
    stops = [now]
    while _FURTHEST.get(stops[-1], target) < target:
        stops.append(_FURTHEST[stops[-1]])
    if target < now:
        yield about((), f"RabbitMQ {now} cannot go back to {target}.", _NEW_CLUSTER)
    elif now.major < target.major and now.major == 3 and khepri and khepri.is_on:
        yield about(
            (), f"RabbitMQ {now} with the flag khepri_db cannot be upgraded to {target}.", _NEW_CLUSTER
        )
    elif stops[1:]:
        cure = (
            f"Go by way of {listed(map(str, stops[1:]))}, and enable all stable feature flags at each stop."
        )
        yield about((), f"RabbitMQ {now} cannot be upgraded to {target} in one step.", cure)


@audit_rule("feature-flags-off", "error")
def feature_flags_off(context: AuditContext) -> Iterator[Finding]:
    """Stable feature flags are off, and a newer node may not start without them."""
    flags = context.activity.feature_flags or {}
    if off := sorted(name for name, flag in flags.items() if flag.is_stable and not flag.is_on):
        evidence = (
            f"Stable feature flags are off, and a newer node may not start: {listed(map(quoted, off))}."
        )
        is_upgrade = context.version > context.activity.cluster.version
        cure = "Run `rabbitmqctl enable_feature_flag all`."
        yield about((), evidence, cure, None if is_upgrade else "warning")


@audit_rule("deprecated-feature", "error")
def deprecated_feature(context: AuditContext) -> Iterator[Finding]:
    """Something that an export does not show uses a deprecated feature."""
    until = Since.NO_TRANSIENT_QUEUES
    for queue in context.activity.transient_queues:
        if queue not in context.resources:
            evidence = (
                f"The queue {quoted(queue.name)} is transient and not exclusive, "
                f"which RabbitMQ refuses from {until} on."
            )
            cure = "Have its client declare it exclusive, or durable with x-expires."
            yield about(queue, evidence, cure, None if context.version >= until else "warning")
    for name in context.activity.deprecated_in_use or ():
        # The broker also counts the STOMP plugin's transient queues, which are no obstacle.
        if name != "transient_nonexcl_queues":
            is_refused = name in _REFUSED_FROM and context.version >= _REFUSED_FROM[name]
            evidence = f"The broker says that the deprecated feature {quoted(name)} is in use."
            cure = "Stop using it. `rabbitmqctl list_deprecated_features` links to its description."
            yield about((), evidence, cure, None if is_refused else "warning")


@audit_rule("small-frame-max", "error")
def small_frame_max(context: AuditContext) -> Iterator[Finding]:
    """A client asks for smaller frames than the version takes."""
    since = Since.LARGER_FIRST_FRAME
    for vhost, clients in context.activity.clients.items():
        for client in clients.with_small_frames if context.version >= since else ():
            evidence = (
                f"From {since} on, RabbitMQ refuses {client}: its frame_max is under {LEAST_FRAME_MAX}."
            )
            cure = "Leave frame_max to the broker. Upgrade amqplib to 0.10.7 or later."
            yield about(connection_key(vhost, client), evidence, cure)


@audit_rule("global-prefetch", "warning")
def global_prefetch(context: AuditContext) -> Iterator[Finding]:
    """A channel has one prefetch for all its consumers."""
    for vhost, clients in context.activity.clients.items():
        for client in clients.with_global_prefetch:
            evidence = f"A global prefetch is set by {client}. It is deprecated, and quorum queues refuse it."
            yield about(connection_key(vhost, client), evidence, "Call basic.qos with global: false.")


def classic_queues(context: AuditContext) -> list[Resource]:
    return [queue for queue in context.written("queue") if type_of(queue) == CLASSIC]


@audit_rule("cannot-become-quorum", "warning")
def cannot_become_quorum(context: AuditContext) -> Iterator[Finding]:
    """A classic queue uses what a quorum queue lacks."""
    for queue in classic_queues(context):
        if obstacles := list(_obstacles(context, queue)):
            evidence = f"The {named(queue)} cannot become quorum as it is: {'; '.join(obstacles)}."
            yield Finding(queue, evidence, "Do without that, or keep it classic and on one node.")


def _obstacles(context: AuditContext, queue: Resource) -> Iterator[str]:
    if not queue["durable"]:
        yield "it is transient"
    if queue["auto_delete"]:
        yield "it is auto-delete"
    for name in queue["arguments"]:
        if (setting := checked_argument(name, context.version)) and QUORUM not in setting.argument_on:
            yield f"it has {name}"
    counts = context.activity.queues.get(queue.key)
    if "expires" in context.router.settings(queue.key) and not (counts and counts.takers):
        yield "it expires and has no consumer, and declaring a quorum queue does not renew that"
    if context.router.settings(queue.key).get("overflow") == "reject-publish-dlx":
        yield "its overflow is reject-publish-dlx"
    if policy := context.policies.winner(queue):
        after = context.policies.definition(replace(queue, attributes={**queue.attributes, "type": QUORUM}))
        lost = [
            key
            for key in policy["definition"]
            if key not in after and not key.startswith(_NEEDLESS_ON_QUORUM)
        ]
        if lost:
            yield f"the {named(policy)} would skip it, and take {listed(lost)} along"
    clients = context.activity.clients.get(queue.key.vhost_key)
    consumers = clients.of(queue.key.name) if clients else ()
    if any(consumer.has_global_prefetch for consumer in consumers):
        yield "a consumer has a global prefetch"
    if any(consumer.is_exclusive for consumer in consumers):
        yield "a consumer is exclusive, which a quorum queue ignores"
