"""`retry` and `error_queue`: the rules for using them, and their expansion."""

from dataclasses import replace
from typing import Any

from rabbit_setup._files.declarations import Declarations
from rabbit_setup._frameworks import messenger
from rabbit_setup._generated.ladder import dead_letter_policy, dead_letter_settings, expand
from rabbit_setup._generated.shorthands import as_arguments
from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._kinds.settings import LONGEST_TTL_MS
from rabbit_setup._model.located import LocatedMap
from rabbit_setup._model.names import MAX_NAME_BYTES, LadderNames
from rabbit_setup._model.resource import Attributes, Key, Origin, Resource
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Ladder
from rabbit_setup._model.units import format_duration
from rabbit_setup._model.version import Version
from rabbit_setup._routing.limits import LENGTH_LIMITS
from rabbit_setup._routing.policies import Policies, type_of

_DEAD_LETTER_KEYS = ("dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy")


def asks_for_ladder(body: LocatedMap) -> bool:
    return body.get("retry", False) is not False or body.get("error_queue") is True


def _delays(retry: Any) -> tuple[int, ...]:
    if not isinstance(retry, dict):
        return tuple(retry or ())
    growing = (retry["delay"] * retry.get("multiplier", 1) ** step for step in range(retry["attempts"] - 1))
    return tuple(round(min(delay, retry.get("max_delay", LONGEST_TTL_MS))) for delay in growing)


def expand_ladders(found: Declarations, version: Version) -> dict[Key, Ladder]:
    policies = Policies(found.resources.values(), version)
    ladders = {}
    for queue in list(found.resources.values()):
        body = queue.origin.body if queue.origin and queue.key.kind == "queue" else None
        if body is None or not asks_for_ladder(body):
            continue
        ladder = _ladder(queue, body)
        displaced = policies.winner(queue)
        settings = _settings_in_force(queue, displaced)
        if fault := _fault(queue, body, ladder, settings, displaced):
            found.problems.error("invalid-retry", ladder.origin.span, *fault)
            continue
        needed = dead_letter_settings(queue.key.name, type_of(queue), settings.get("overflow"))
        generated = list(expand(queue.key, ladder.delays, ladder.origin))
        if ladder.via_policy:
            generated.append(dead_letter_policy(queue.key, needed, displaced, ladder.origin))
        if any(len(r.key.name.encode()) > MAX_NAME_BYTES for r in generated if r.key.kind != "binding"):
            message = f"A name generated for this queue is longer than {MAX_NAME_BYTES} bytes."
            found.problems.error("invalid-name", ladder.origin.span, message, "Shorten the queue's name.")
            continue
        if not (ladder.via_policy or queue.is_apps):
            arguments = {**queue["arguments"], **as_arguments(needed)}
            found.resources[queue.key] = replace(
                queue, attributes={**queue.attributes, "arguments": arguments}
            )
        for resource in generated:
            found.add(resource)
        ladders[queue.key] = ladder
    return ladders


def _ladder(queue: Resource, body: LocatedMap) -> Ladder:
    delays = _delays(body.get("retry"))
    key = "error_queue" if body.get("retry", False) is False else "retry"
    line = f"retry: [{', '.join(map(format_duration, delays))}]" if delays else "error_queue: true"
    origin = Origin(body.spans[key], generated_by=queue.key, shorthand=line)
    via_policy = not _app_sends_ours(queue) if queue.is_apps else body.get("dead_letter_via") == "policy"
    return Ladder(delays, via_policy, origin)


def _app_sends_ours(queue: Resource) -> bool:
    """An application may name the ladder's exchange in its own declaration."""
    return (
        queue.is_apps and queue["arguments"].get("x-dead-letter-exchange") == LadderNames(queue.key.name).dead
    )


def _settings_in_force(queue: Resource, policy: Resource | None) -> Attributes:
    own = {key.removeprefix("x-"): value for key, value in queue["arguments"].items() if key.startswith("x-")}
    return {**(policy["definition"] if policy else {}), **own}


def _fault(
    queue: Resource, body: LocatedMap, ladder: Ladder, settings: Attributes, policy: Resource | None
) -> tuple[str, str] | None:
    """What is wrong and its cure."""
    shorthand = ladder.keyword
    if type_of(queue) == STREAM:
        return f"A stream cannot have {shorthand}: it never dead-letters.", f"Set {shorthand}: false here."
    if body.get("error_queue") is False:
        message = "retry needs the error queue, to keep a message that fails its last attempt."
        return message, "Remove either error_queue: false or retry."
    if isinstance(body.get("error_queue"), str):
        message = f"retry parks failures in {quoted(LadderNames(queue.key.name).error)}, and nowhere else."
        return message, "Remove either the name under error_queue, or retry."
    if messenger.retries_itself(queue):
        message = (
            f"Messenger copies a failed message and then rejects it, so with {shorthand} both would live on, "
            "and multiply at each attempt."
        )
        cure = (
            f"Remove {shorthand}, and name its failure queue with error_queue: NAME. Or give the transport "
            "max_retries: 0 and no failure_transport, deploy that, and add framework_retries: false here."
        )
        return message, cure
    if queue.is_apps and ladder.via_policy and body.get("dead_letter_via") == "arguments":
        return "Nothing can be added to the arguments that an application sends.", "Remove dead_letter_via."
    for key in ("dead-letter-routing-key",) if _app_sends_ours(queue) else _DEAD_LETTER_KEYS:
        if f"x-{key}" in queue["arguments"] and queue.is_apps:
            return (
                f"{shorthand} works here by a policy, and the application's own x-{key} would beat that.",
                f"Stop sending the argument, or remove {shorthand}.",
            )
        if f"x-{key}" in queue["arguments"]:
            return (
                f"{shorthand} sets the dead-letter settings, but x-{key} is given too.",
                "Remove one of the two.",
            )
        # A policy's exchange and strategy yield to ours. Its routing key would replace the original one.
        if policy and key in settings and key == "dead-letter-routing-key":
            message = (
                f"The policy {quoted(policy.key.name)} sets {key}, so retries would lose their routing key."
            )
            return message, "Leave this queue out of the policy's pattern."
    if "overflow" not in settings and any(key in settings for key in LENGTH_LIMITS):
        message = f"This queue has a length limit, so {shorthand} needs to know what happens when it is full."
        cure = (
            "Set x-overflow: reject-publish to refuse new messages, "
            "or drop-head to move the oldest to the error queue. With drop-head, "
            "a crash of the broker can lose a failed message."
        )
        return message, cure
    return None
