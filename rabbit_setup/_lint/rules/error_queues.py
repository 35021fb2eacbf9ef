"""Delivery limits, and the queues where failed messages rest."""

from collections.abc import Iterator

from rabbit_setup._frameworks import messenger
from rabbit_setup._kinds.queue import QUORUM
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.names import BROWSABLE_DELIVERY_LIMIT
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._model.units import format_duration
from rabbit_setup._model.version import Since
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE, delivery_limit, is_wait_queue
from rabbit_setup._routing.policies import POLICY_KINDS, type_of

_AT_LIMIT = ("arguments", "x-delivery-limit")
_MANY_QUEUES = 5
_SHORT_EXPIRY_MS = 60_000
_NOT_RENEWED = "Declaring a quorum queue does not renew its x-expires"


def _work_queues(context: Context) -> Iterator[Resource]:
    """The quorum queues that someone consumes, as far as the files show."""
    for queue in context.written("queue"):
        # Messenger answers a redelivery with a new copy, so it reaches no limit.
        if type_of(queue) == QUORUM and not (
            queue.key in context.error_queues or messenger.retries_itself(queue)
        ):
            yield queue


def _is_negative(limit: object) -> bool:
    return isinstance(limit, int) and limit < 0


@rule("delivery-limit-drops", "warning")
def delivery_limit_drops(context: Context) -> Iterator[Finding]:
    """A quorum queue drops the messages that pass its delivery limit."""
    for queue in _work_queues(context):
        settings, limit = context.router.settings(queue.key), delivery_limit(context.router, queue.key)
        has_somewhere = DEAD_LETTER_EXCHANGE in settings
        if _is_negative(settings.get("delivery-limit")) and context.version < Since.NEGATIVE_LIMIT_IS_NONE:
            message = (
                f"On RabbitMQ {context.version} a negative limit does not mean none: the {named(queue)} "
                f"{'dead-letters' if has_somewhere else 'drops'} a message at its first requeue."
            )
            yield Finding(queue, message, f"For no limit, write {BROWSABLE_DELIVERY_LIMIT}.", _AT_LIMIT)
        elif limit is not None and not has_somewhere:
            whose = "its delivery limit" if "delivery-limit" in settings else "the default delivery limit"
            message = (
                f"The {named(queue)} has no dead-letter exchange, so it drops a message "
                f"that is requeued more than {counted(limit, 'time')}, {whose}."
            )
            yield Finding(
                queue, message, "Add error_queue: true, retry or a dead-letter exchange.", _AT_LIMIT
            )


@rule("no-delivery-limit", "warning")
def no_delivery_limit(context: Context) -> Iterator[Finding]:
    """Nothing stops a message that crashes its consumer from coming back for ever."""
    for queue in _work_queues(context):
        limit = context.router.settings(queue.key).get("delivery-limit")
        is_unlimited = (
            _is_negative(limit) if context.version >= Since.DEFAULT_DELIVERY_LIMIT else limit is None
        )
        if is_unlimited and not is_wait_queue(context.router, queue.key):
            message = f"The {named(queue)} redelivers for ever a message that crashes its consumer."
            cure = "Set x-delivery-limit, such as 20, with error_queue: true or retry."
            yield Finding(queue, message, cure, _AT_LIMIT)


@rule("fragile-error-queue", "warning")
def fragile_error_queue(context: Context) -> Iterator[Finding]:
    """A queue of dead letters can expire, or be emptied by looking at it."""
    for queue in (context.resources[key] for key in context.error_queues):
        if queue.generated_by:
            continue
        settings, limit = context.router.settings(queue.key), delivery_limit(context.router, queue.key)
        for key, harm in (("message-ttl", "drops them after"), ("expires", "is deleted once unused for")):
            if isinstance(settings.get(key), int):
                message = (
                    f"The {named(queue)} holds dead letters, and {harm} {format_duration(settings[key])}."
                )
                yield Finding(queue, message, f"Take {key} off this queue.", ("arguments", f"x-{key}"))
        if limit is not None:
            message = (
                f"The {named(queue)} holds dead letters, and drops one that is browsed "
                f"more than {counted(limit, 'time')}."
            )
            yield Finding(queue, message, f"Set x-delivery-limit: {BROWSABLE_DELIVERY_LIMIT}.", _AT_LIMIT)


@rule("shared-error-queue", "warning")
def shared_error_queue(context: Context) -> Iterator[Finding]:
    """Many queues dead-letter into one."""
    for key, feeders in context.error_queues.items():
        if len(feeders) >= _MANY_QUEUES and key not in context.declared.named_error_queues:
            message = (
                f"{len(feeders):,} queues ({listed((quoted(q.name) for q in feeders), 3)}) dead-letter into "
                f"{quoted(key.name)}, so one team's flood buries the failures of the others."
            )
            yield Finding(context.resources[key], message, "Give each its own with error_queue: true.")


@rule("short-expires", "warning")
def short_expires(context: Context) -> Iterator[Finding]:
    """`expires` is so short that a declared queue will vanish."""
    for queue in context.written("queue"):
        expires = context.router.settings(queue.key).get("expires")
        if not (isinstance(expires, int) and 0 < expires < _SHORT_EXPIRY_MS) or messenger.is_delay_queue(
            queue
        ):
            continue
        message = (
            f"expires is in milliseconds: the {named(queue)} will vanish, with its messages, "
            f"once it has been unused for {format_duration(expires)}."
        )
        yield _at_expires(context, queue, message, "Write the time with its unit, such as 30m, or remove it.")


def _at_expires(context: Context, queue: Resource, message: str, cure: str) -> Finding:
    """The finding, at the policy or the argument that is in force."""
    expires = context.router.settings(queue.key)["expires"]
    for kind in POLICY_KINDS:
        policy = context.policies.winner(queue, kind)
        if policy and policy.origin and policy["definition"].get("expires") == expires:
            return Finding(policy, message, cure, ("definition", "expires"))
    return Finding(queue, message, cure, ("arguments", "x-expires"))


def _early_expiry(context: Context, queue: Resource) -> tuple[str, str] | None:
    """Why the queue can expire under messages that wait in it, and the cure."""
    settings, waits = context.router.settings(queue.key), is_wait_queue(context.router, queue.key)
    expires, ttl = settings.get("expires"), settings.get("message-ttl")
    if not isinstance(expires, int):
        return None
    if type_of(queue) == QUORUM and (waits or queue.is_apps):
        return _NOT_RENEWED, "Keep it classic, or take expires off it."
    if waits and isinstance(ttl, int) and expires <= ttl:
        return (
            f"Its messages wait {format_duration(ttl)} and expires is {format_duration(expires)}",
            "Take expires off it. Or make that longer than the TTL, "
            "and declare the queue before each publish.",
        )
    # An application that sets x-expires itself is taken to renew it.
    if waits and not queue.is_apps and "x-expires" not in queue["arguments"]:
        return "Publishing does not renew a policy's expires", "Keep that policy off this queue."
    return None


@rule("expires-too-soon", "warning", warns_in_plan=True)
def expires_too_soon(context: Context) -> Iterator[Finding]:
    """A queue can expire while messages wait in it."""
    for queue in context.written("queue"):
        if found := _early_expiry(context, queue):
            why, cure = found
            message = f"{why}, so without a consumer the {named(queue)} vanishes with its messages."
            yield _at_expires(context, queue, message, cure)
    in_use = {key.vhost_key for key in messenger.delay_exchanges(context.resources)}
    for vhost in context.written("vhost"):
        if vhost.key in in_use and vhost.attributes.get("default_queue_type") == QUORUM:
            message = (
                f"{_NOT_RENEWED}, so Messenger's delay queues in "
                f"{quoted(vhost.key.name)} vanish with retries in them."
            )
            yield Finding(vhost, message, messenger.KEEP_DELAYS_CLASSIC, ("default_queue_type",))


@rule("failures-doubled", "warning", warns_in_plan=True)
def failures_doubled(context: Context) -> Iterator[Finding]:
    """A queue dead-letters what Messenger has copied already."""
    for queue in filter(messenger.retries_itself, context.written("queue")):
        if queue.key in context.dead_letter_exchanges:
            message = (
                f"Messenger copies a failed message and then rejects it, so the {named(queue)} "
                "also dead-letters it at every attempt."
            )
            cure = (
                "Take its dead-letter exchange off. Or turn Messenger's retries off, "
                "and add framework_retries: false."
            )
            yield Finding(queue, message, cure, ("arguments", "x-dead-letter-exchange"))


@rule("unknown-error-queue", "error", needs_every_file=True)
def unknown_error_queue(context: Context) -> Iterator[Finding]:
    """`error_queue` names no other queue."""
    for end, queues in context.declared.named_error_queues.items():
        is_missing = not (context.find(end) or context.may_be_elsewhere(end))
        for queue in (queue for queue in queues if is_missing or queue == end):
            message = f"error_queue names {quoted(end.name)}, but there is no other queue of that name."
            cure = context.suggest(end, "Declare it, or write true to have one generated.", but=queue)
            yield Finding(context.resources[queue], message, cure, ("error_queue",))
