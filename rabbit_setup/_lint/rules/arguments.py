"""The arguments of queues and exchanges."""

from collections.abc import Collection, Iterator
from functools import lru_cache

from rabbit_setup._kinds.exchange import ALTERNATE, BUILT_IN_TYPES, SHIPPED_TYPES
from rabbit_setup._kinds.queue import CLASSIC
from rabbit_setup._kinds.settings import (
    EXCHANGE_ARGUMENT_TYPES,
    POLICY_KEYS,
    QUEUE_ARGUMENTS,
    checked_argument,
)
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._lint.rules.exchange_types import TYPE_OF_ARGUMENT, refused_arguments
from rabbit_setup._lint.values import cure_for
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.text import closest, quoted
from rabbit_setup._routing.policies import type_of

_MEANT_FOR: dict[str, Collection[str]] = {
    "queue": QUEUE_ARGUMENTS,
    "exchange": EXCHANGE_ARGUMENT_TYPES,
}
# Custom arguments are welcome, so only a near miss counts.
_SIMILARITY = 0.85


@rule("unknown-argument", "warning", warns_in_plan=True)
def unknown_argument(context: Context) -> Iterator[Finding]:
    """An argument is misspelt or misplaced, so the broker stores it and ignores it."""
    for resource in context.written("queue", "exchange"):
        for name in resource["arguments"]:
            is_known = name in _MEANT_FOR[resource.key.kind]
            if cure := _other_type(resource, name) if is_known else _cure(resource.key.kind, name):
                message = f"The broker would ignore the argument {quoted(name)} of the {named(resource)}."
                yield Finding(resource, message, cure, ("arguments", name))


def _other_type(resource: Resource, name: str) -> str | None:
    """A plugin that we do not know may take any argument."""
    needed = TYPE_OF_ARGUMENT.get(name)
    is_ignored = (
        needed and resource["type"] != needed and resource["type"] in (*BUILT_IN_TYPES, *SHIPPED_TYPES)
    )
    return f"Remove it, or set type: {needed}." if is_ignored else None


@lru_cache(maxsize=1024)
def _cure(kind: str, name: str) -> str | None:
    bare = name.lower().replace("_", "-").removeprefix("x-")
    known = {argument.removeprefix("x-"): argument for argument in _MEANT_FOR[kind]}
    if bare not in known and (bare == ALTERNATE or f"x-{bare}" in QUEUE_ARGUMENTS):
        return f"It belongs on {'an exchange' if kind == 'queue' else 'a queue'}."
    if bare not in known and bare in POLICY_KEYS:
        return f"Only a policy can set {bare}."
    near = closest("message-ttl" if bare == "ttl" else bare, known, _SIMILARITY)
    return f"Did you mean {quoted(known[near])}?" if near else None


@rule("invalid-argument", "error")
def invalid_argument(context: Context) -> Iterator[Finding]:
    """The broker refuses the value of an argument."""
    for queue in context.written("queue"):
        for name, value in queue["arguments"].items():
            setting = checked_argument(name, context.version)
            cure = cure_for(value, setting) if setting else None
            if name == "x-dead-letter-routing-key" and "x-dead-letter-exchange" not in queue["arguments"]:
                cure = 'Add the argument x-dead-letter-exchange; "" is the default exchange.'
            if cure:
                message = f"The broker refuses this {name} on the {named(queue)}."
                yield Finding(queue, message, cure, ("arguments", name))
    for exchange in context.written("exchange"):
        cures = dict(refused_arguments(exchange))
        if not isinstance(exchange["arguments"].get(ALTERNATE, ""), str):
            cures[ALTERNATE] = "Write one name."
        for name, cure in cures.items():
            message = f"The broker refuses this {name} on the {named(exchange)}."
            yield Finding(exchange, message, cure, ("arguments", name))


@rule("wrong-queue-type", "error", warns_in_plan=True)
def wrong_queue_type(context: Context) -> Iterator[Finding]:
    """A queue has an argument or a property that its type does not support."""
    for queue in context.written("queue"):
        for name in queue["arguments"]:
            setting = checked_argument(name, context.version)
            if setting and type_of(queue) not in setting.argument_on:
                yield _misfit(queue, name, setting.argument_on)
        for name, needed in (("durable", True), ("auto_delete", False)):
            if type_of(queue) != CLASSIC and queue[name] != needed:
                message = f"The broker refuses {name}: {str(not needed).lower()} on the {_typed(queue)}."
                yield Finding(queue, message, "Remove it, or set type: classic.", (name,))


def _typed(queue: Resource) -> str:
    return f"{type_of(queue)} {named(queue)}"


def _misfit(queue: Resource, argument: str, types: tuple[str, ...]) -> Finding:
    cure, at = f"Remove it, or set type: {' or '.join(types)}.", ("arguments", argument)
    if "type" in queue.attributes:
        return Finding(queue, f"The broker refuses {argument} on the {_typed(queue)}.", cure, at)
    message = f"The {named(queue)} has no type. If the broker's default is classic, it refuses {argument}."
    return Finding(queue, message, cure, at, "warning")
