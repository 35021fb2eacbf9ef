"""What the given version of RabbitMQ does not have yet, or no longer has."""

from collections.abc import Iterator

from rabbit_setup._kinds.parameter import SHOVEL, UPSTREAM
from rabbit_setup._kinds.queue import CLASSIC
from rabbit_setup._kinds.settings import PARAMETER_KEYS_SINCE, POLICY_KEYS
from rabbit_setup._kinds.vhost import PROTECTED
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.names import ChainNames, LadderNames
from rabbit_setup._model.resource import Resource, split_name
from rabbit_setup._model.version import Since, Version
from rabbit_setup._routing.policies import APPLY_TO, POLICY_KINDS, type_of

_UPGRADE = "Remove it, or upgrade the broker."


@rule("needs-newer-rabbitmq", "error")
def needs_newer_rabbitmq(context: Context) -> Iterator[Finding]:
    """A feature is newer than the broker."""

    def lacks(feature: str, since: Version) -> str:
        return f"{feature} needs RabbitMQ {since}, and this is {context.version}."

    for vhost in context.written("vhost") if context.version < Since.DEFAULT_QUEUE_TYPE else ():
        if "default_queue_type" in vhost.attributes:
            message = lacks("default_queue_type", Since.DEFAULT_QUEUE_TYPE)
            yield Finding(vhost, message, "Set type under queue_defaults instead.", ("default_queue_type",))
    for vhost in context.written("vhost") if context.version < Since.DELETION_PROTECTION else ():
        if vhost.attributes.get(PROTECTED):
            yield Finding(vhost, lacks(PROTECTED, Since.DELETION_PROTECTION), _UPGRADE, (PROTECTED,))
    for key, ladder in context.declared.ladders.items() if context.version < Since.LADDERS else ():
        message = lacks(ladder.keyword, Since.LADDERS)
        parts = (key.sibling("exchange", LadderNames(key.name).dead),)
        yield Finding(context.resources[key], message, _UPGRADE, ladder.origin.span, also=parts)
    for key in context.declared.chains if context.version < Since.LADDERS else ():
        parts = (key.sibling("exchange", ChainNames(key.name).gate),)
        yield Finding(
            context.resources[key], lacks("max_delay", Since.LADDERS), _UPGRADE, ("max_delay",), also=parts
        )
    for parameter in context.written("parameter"):
        value = parameter["value"]
        is_known = split_name(parameter.key.name)[0] in (SHOVEL, UPSTREAM) and isinstance(value, dict)
        for name, first in PARAMETER_KEYS_SINCE.items() if is_known else ():
            if name in value and context.version < first:
                yield Finding(parameter, lacks(f"{name} in the {named(parameter)}", first), _UPGRADE, (name,))
        for name in ("src-protocol", "dest-protocol") if is_known else ():
            if value.get(name) == "local" and context.version < Since.LOCAL_SHOVELS:
                message = lacks(f"{name}: local in the {named(parameter)}", Since.LOCAL_SHOVELS)
                yield Finding(parameter, message, "Write amqp091, or upgrade the broker.", (name,))
    for policy in context.written(*POLICY_KINDS):
        if policy["apply_to"] in APPLY_TO.values() and context.version < Since.APPLY_TO_QUEUE_TYPE:
            message = lacks(f"apply_to: {policy['apply_to']}", Since.APPLY_TO_QUEUE_TYPE)
            yield Finding(policy, message, "Write queues, and narrow the pattern.", ("apply_to",))
        for name in policy["definition"].keys() & POLICY_KEYS.keys():
            setting = POLICY_KEYS[name]
            since = setting.policy_since if policy.key.kind == "policy" else setting.operator_since
            if since and context.version < since:
                message = lacks(f"{name} in the {named(policy)}", since)
                yield Finding(policy, message, _UPGRADE, ("definition", name))


@rule("removed-feature", "error")
def removed_feature(context: Context) -> Iterator[Finding]:
    """A feature is gone in this version, or goes in a later one."""

    def gone(subject: Resource, what: str, until: Version, cure: str, *at: str) -> Finding:
        if context.version >= until:
            message = f"RabbitMQ {context.version} refuses {what}, which the {named(subject)} uses."
            return Finding(subject, message, cure, at)
        message = f"The {named(subject)} uses {what}, which RabbitMQ refuses from {until} on."
        return Finding(subject, message, cure, at, "warning")

    for resource in context.written("queue", *POLICY_KINDS):
        is_queue = resource.key.kind == "queue"
        section, prefix = ("arguments", "x-") if is_queue else ("definition", "")
        settings = resource[section]
        if is_queue and not resource["durable"] and type_of(resource) == CLASSIC:
            cure = "Make it durable. For a temporary queue, add x-expires."
            yield gone(resource, "durable: false", Since.NO_TRANSIENT_QUEUES, cure, "durable")
        mirroring = [name for name in settings if name.startswith("ha-") and name in POLICY_KEYS]
        if mirroring and not is_queue:
            cure = "Remove the ha- keys, and replicate with quorum queues."
            yield gone(
                resource, f"mirroring ({mirroring[0]})", Since.NO_MIRRORING, cure, section, mirroring[0]
            )
        if (name := f"{prefix}queue-master-locator") in settings:
            cure = f"From RabbitMQ {Since.CLASSIC_LEADER_LOCATOR}, write {prefix}queue-leader-locator."
            yield gone(resource, name, Since.NO_MASTER_LOCATOR, cure, section, name)
        if settings.get(name := f"{prefix}queue-version") == 1 and is_queue:
            yield gone(resource, f"{name}: 1", Since.NO_QUEUE_VERSION_1, "Remove it.", section, name)
