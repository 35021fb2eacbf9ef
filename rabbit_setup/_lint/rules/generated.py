"""Policies that break what `retry`, `error_queue`, `max_delay` and `unroutable` generate."""

from collections import defaultdict
from collections.abc import Iterator

from rabbit_setup._generated import chain
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.names import UNROUTABLE, LadderNames
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.text import listed, printable, quoted
from rabbit_setup._routing.policies import POLICY_KINDS

_GENERATED_NAMES = rf".*\.(error|retry\.\d+\.\w+|delay\.\w+)$|{UNROUTABLE}$"
_HARMS = {
    "message-ttl": "would expire messages early in",
    "expires": "would delete",
    "max-length": "would drop or refuse messages in",
    "max-length-bytes": "would drop or refuse messages in",
    "delivery-limit": "would drop messages that are browsed in",
    "delayed-retry-type": "would hide messages that are browsed in",
    "overflow": "would end crash-safe dead-lettering in",
    "dead-letter-routing-key": "would change the key of messages that are retried from",
}


@rule("policy-harms-generated-queue", "error", warns_in_plan=True)
def policy_harms_generated_queue(context: Context) -> Iterator[Finding]:
    """A policy would empty or delete a generated queue, or break its retries."""
    harmed: dict[tuple[Resource, str], list[Resource]] = defaultdict(list)
    for kind in POLICY_KINDS:
        if not any(_HARMS.keys() & p["definition"].keys() for p in context.every(kind) if not p.generated_by):
            continue
        # An export spells out a chain whose own policy another one has outranked.
        steps = chain.recognise(context.resources)
        for queue in context.every("queue"):
            is_generated = bool(queue.generated_by) or queue.key in steps
            is_ours = is_generated or queue.key in context.declared.ladders
            policy = context.policies.winner(queue, kind) if is_ours else None
            if policy and not policy.generated_by and (key := _harmful_key(policy, queue, is_generated)):
                harmed[policy, key].append(queue)
    for (policy, key), queues in harmed.items():
        names = listed((quoted(queue.key.name) for queue in queues), 3)
        message = f"With {key}, the {named(policy)} {_HARMS[key]} {names}."
        cure = "Leave the queues with retries out of its pattern."
        if not any(queue.key in context.declared.ladders for queue in queues):
            cure = f"Leave generated queues out with the pattern {_without_generated(policy['pattern'])}"
        if policy.origin:
            yield Finding(policy, message, cure, ("definition", key), also=tuple(q.key for q in queues))
        else:
            yield Finding(queues[0], message, cure, severity="warning")


def _harmful_key(policy: Resource, queue: Resource, is_generated: bool) -> str | None:
    definition = policy["definition"]
    present = (key for key in _HARMS if key in definition)
    return next((key for key in present if _is_harmful(key, definition[key], queue, is_generated)), None)


def _is_harmful(key: str, value: object, queue: Resource, is_generated: bool) -> bool:
    arguments = queue["arguments"]
    if key == "overflow":
        return "x-dead-letter-strategy" in arguments and value != "reject-publish"
    is_wait_queue = is_generated and "x-message-ttl" in arguments
    if key == "dead-letter-routing-key":
        return is_wait_queue or not is_generated
    if key == "delayed-retry-type":
        return is_generated and not is_wait_queue and value != "disabled"
    if not is_generated or not isinstance(value, int):
        return False
    if key == "delivery-limit":
        return not is_wait_queue and 0 <= value < arguments["x-delivery-limit"]
    return not (key == "message-ttl" and is_wait_queue and value >= arguments["x-message-ttl"])


def _without_generated(pattern: str) -> str:
    """As a YAML value, ready to paste."""
    if pattern in ("", ".*"):
        rest = ""
    else:
        rest = pattern[1:] if pattern.startswith("^") and "|" not in pattern else f".*(?:{pattern})"
    return "'" + printable(f"^(?!{_GENERATED_NAMES}){rest}").replace("'", "''") + "'"


@rule("dead-letter-policy-conflict", "error")
def dead_letter_policy_conflict(context: Context) -> Iterator[Finding]:
    """A policy that only the broker has competes with the one of `dead_letter_via: policy`."""
    for key, ladder in context.declared.ladders.items():
        ours = context.resources.get(key.sibling("policy", LadderNames(key.name).policy))
        if not (ladder.via_policy and ours):
            continue
        queue = context.resources[key]
        rival = next((p for p in context.policies.candidates(queue) if p.key != ours.key), None)
        if rival and not rival.origin:
            loss = "its retries" if rival["priority"] >= ours["priority"] else listed(rival["definition"])
            message = (
                f"The {named(rival)} also matches the {named(queue)}. "
                f"Only one policy applies, so the queue would lose {loss}."
            )
            cure = (
                f"Declare the policy {quoted(rival.key.name)} in the files; its keys are then carried over."
            )
            yield Finding(ours, message, cure, also=(key,))
