"""Queues, exchanges and vhosts that the broker would not create."""

from collections import Counter
from collections.abc import Iterator

from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES, BUILT_IN_TYPES, LOCAL_RANDOM, SHIPPED_TYPES
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.text import closest, counted, did_you_mean, listed, quoted
from rabbit_setup._model.version import Since


@rule("reserved-name", "error")
def reserved_name(context: Context) -> Iterator[Finding]:
    """A name starts with `amq.`, which the broker keeps for itself."""
    for resource in context.written("queue", "exchange"):
        name = resource.key.name
        if not name.startswith("amq."):
            continue
        if resource.key.kind == "queue" or name not in BUILT_IN_EXCHANGES:
            message = f'The broker refuses to create the {named(resource)}: "amq." is reserved.'
            yield Finding(resource, message, "Choose another name.")
        elif (
            resource["type"] != BUILT_IN_EXCHANGES[name] or not resource["durable"] or resource["auto_delete"]
        ):
            message = f"The {named(resource)} is built in, and the broker refuses to change it."
            yield Finding(resource, message, "Keep only its bindings here.")


@rule("unknown-exchange-type", "error")
def unknown_exchange_type(context: Context) -> Iterator[Finding]:
    """An exchange's type is neither built in nor named like a plugin's."""
    # A plan asks the broker which types it has.
    for exchange in () if context.in_plan else context.written("exchange"):
        written = exchange["type"]
        if written not in BUILT_IN_TYPES and not written.startswith("x-"):
            otherwise = f"Write one of {listed(BUILT_IN_TYPES)}, or a plugin's type."
            cure = did_you_mean(written.lower(), (*BUILT_IN_TYPES, *SHIPPED_TYPES), otherwise)
            yield Finding(exchange, f"The broker has no exchange type {quoted(written)}.", cure, ("type",))
        elif written == LOCAL_RANDOM and context.version < Since.LOCAL_RANDOM_EXCHANGE:
            message = f"RabbitMQ {context.version} has no exchange type {quoted(written)}."
            yield Finding(exchange, message, f"It needs {Since.LOCAL_RANDOM_EXCHANGE} or later.", ("type",))
        elif written not in SHIPPED_TYPES and (near := closest(written.lower(), SHIPPED_TYPES, 0.85)):
            message = f"No exchange type {quoted(written)} ships with RabbitMQ."
            yield Finding(exchange, message, f"Did you mean {quoted(near)}?", ("type",), "warning")


@rule("too-many-queues", "error")
def too_many_queues(context: Context) -> Iterator[Finding]:
    """A vhost would hold more queues than its `max-queues` allows."""
    limited = [
        v for v in context.written("vhost") if v.attributes.get("limits", {}).get("max-queues", -1) >= 0
    ]
    counts = Counter(queue.key.vhost_key for queue in context.every("queue")) if limited else Counter()
    for vhost in limited:
        limit = vhost["limits"]["max-queues"]
        if counts[vhost.key] > limit:
            message = (
                f"The {named(vhost)} would hold {counted(counts[vhost.key], 'queue')}, generated ones "
                f"included, and the broker refuses more than {limit:,}."
            )
            queues = tuple(q.key for q in context.every("queue") if q.origin and q.key.vhost_key == vhost.key)
            yield Finding(vhost, message, "Raise max-queues.", ("limits", "max-queues"), also=queues)
