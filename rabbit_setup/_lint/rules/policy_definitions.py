"""Policies and patterns that the broker refuses, and keys of a policy that it ignores."""

from collections.abc import Iterator

from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.queue import CLASSIC, QUORUM, STREAM
from rabbit_setup._kinds.settings import POLICY_KEYS, QUEUE_ARGUMENTS, SHARDING_KEYS, checked_policy_key
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._lint.values import cure_for
from rabbit_setup._model.resource import Attributes
from rabbit_setup._model.text import did_you_mean, quoted
from rabbit_setup._model.version import Since
from rabbit_setup._routing import patterns
from rabbit_setup._routing.policies import APPLY_TO, POLICY_KINDS, type_of

_KNOWN_KEYS = POLICY_KEYS | SHARDING_KEYS
_TIMEOUT = "consumer-timeout"


@rule("ignored-policy-key", "warning")
def ignored_policy_key(context: Context) -> Iterator[Finding]:
    """A policy has a key that means nothing to the objects that it applies to."""
    for policy in context.written(*POLICY_KINDS):
        if policy["apply_to"] == "all":
            continue
        for name in policy["definition"]:
            needed = "exchanges" if name in (ALTERNATE, *SHARDING_KEYS) else "queues"
            is_for_one = name in _KNOWN_KEYS and not name.startswith("federation-")
            if is_for_one and (needed == "exchanges") != (policy["apply_to"] == "exchanges"):
                message = f"The {named(policy)} applies to {policy['apply_to']}, which ignore {name}."
                yield Finding(policy, message, f"Move it to a policy for {needed}.", ("definition", name))
    if context.version >= Since.ONLY_QUORUM_TIMES_CONSUMERS:
        yield from _ignored_timeouts(context)


def _ignored_timeouts(context: Context) -> Iterator[Finding]:
    policies = [policy for policy in context.written("policy") if _TIMEOUT in policy["definition"]]
    others = (queue for queue in context.every("queue") if policies and type_of(queue) != QUORUM)
    reached = {won.key: named(queue) for queue in others if (won := context.policies.winner(queue, "policy"))}
    for policy in policies:
        if policy.key in reached or policy["apply_to"] in (APPLY_TO[CLASSIC], APPLY_TO[STREAM]):
            message = (
                f"On RabbitMQ {context.version} only quorum queues have a {_TIMEOUT}, so the {named(policy)} "
                f"sets none on the {reached.get(policy.key, policy['apply_to'])}."
            )
            cure = "Use quorum queues, with apply_to: quorum_queues, or remove the key."
            yield Finding(policy, message, cure, ("definition", _TIMEOUT))


@rule("unknown-policy-key", "error")
def unknown_policy_key(context: Context) -> Iterator[Finding]:
    """A policy has a key that the broker does not know, so it refuses the policy."""
    for policy in context.written(*POLICY_KINDS):
        for name in policy["definition"]:
            bare = name.lower().replace("_", "-").removeprefix("x-")
            if name in _KNOWN_KEYS:
                if policy.key.kind == "policy" or _KNOWN_KEYS[name].operator_since:
                    continue
                cure = "An operator policy takes only a few limits. Move this key to a policy."
            elif bare not in POLICY_KEYS and f"x-{bare}" in QUEUE_ARGUMENTS:
                cure = f"Only a queue's argument can set this: x-{bare}."
            else:
                cure = did_you_mean(bare, _KNOWN_KEYS, "Remove it. If a plugin adds it, silence this rule.")
            message = f"The broker refuses the key {quoted(name)} in the {named(policy)}."
            yield Finding(policy, message, cure, ("definition", name))


@rule("invalid-policy", "error")
def invalid_policy(context: Context) -> Iterator[Finding]:
    """The broker refuses a value in a policy, or a combination of keys."""
    for policy in context.written(*POLICY_KINDS):
        cures = dict(_bad_combinations(policy["definition"]))
        for name, value in policy["definition"].items():
            setting = checked_policy_key(name, context.version)
            if cure := (setting and cure_for(value, setting)) or cures.get(name):
                message = f"The broker refuses this {name} in the {named(policy)}."
                yield Finding(policy, message, cure, ("definition", name))


def _bad_combinations(definition: Attributes) -> Iterator[tuple[str, str]]:
    """A key, and its cure."""
    federation = [
        name for name in definition if name.startswith("federation-upstream") and name in POLICY_KEYS
    ]
    if len(federation) > 1:
        yield federation[1], f"Keep either it or {federation[0]}."
    if "routing-key" in definition and "shards-per-node" not in definition:
        yield "routing-key", "Add shards-per-node, or write dead-letter-routing-key if you mean that."
    least, most = definition.get("delayed-retry-min"), definition.get("delayed-retry-max")
    if least is None and definition.get("delayed-retry-type", "disabled") != "disabled":
        yield "delayed-retry-type", "Add delayed-retry-min."
    if isinstance(least, int) and isinstance(most, int) and most < least:
        yield "delayed-retry-max", "Make it at least delayed-retry-min."
    mode, count = definition.get("ha-mode"), definition.get("ha-params")
    if mode is None:
        yield from (
            (name, "Add ha-mode.") for name in definition if name.startswith("ha-") and name in POLICY_KEYS
        )
    elif mode == "all" and count is not None:
        yield "ha-params", "Remove it: ha-mode all takes none."
    elif mode == "exactly" and not (type(count) is int and count > 0):
        yield "ha-mode", "Set ha-params to the number of copies."
    elif mode == "nodes" and not (isinstance(count, list) and count):
        yield "ha-mode", "Set ha-params to a list of nodes."


@rule("invalid-pattern", "error", warns_in_plan=True)
def invalid_pattern(context: Context) -> Iterator[Finding]:
    """A pattern is no regular expression, or is too long for the broker."""
    for resource, field in context.patterns():
        if resource.generated_by:
            continue
        pattern, what = resource[field], f"{field} of the {named(resource)}"
        if patterns.is_too_long(pattern):
            message = f"The broker refuses the {what}: it is too long."
            yield Finding(resource, message, "Match the names by a prefix that they share.", (field,))
        elif fault := patterns.syntax_fault(pattern):
            cure = 'Write a regular expression: ".*" is any text, and a backslash makes a sign plain.'
            yield Finding(resource, f"The broker refuses the {what}: {fault}.", cure, (field,))
        elif patterns.compiled(pattern) is None:
            message = f"The {what} cannot be read here, so lint and plan take it to match nothing."
            cure = "Keep to the syntax that PCRE and Python share."
            yield Finding(resource, message, cure, (field,), "warning")
