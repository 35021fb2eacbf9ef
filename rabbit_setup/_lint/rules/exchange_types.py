"""The exchange types that ship with RabbitMQ beside the four of AMQP, and the rules that each has."""

import re
from collections import defaultdict
from collections.abc import Iterator

from rabbit_setup._kinds.binding import destination_of, slot_of, source_of
from rabbit_setup._kinds.exchange import (
    BUILT_IN_TYPES,
    CONSISTENT_HASH,
    JMS_TOPIC,
    LOCAL_RANDOM,
    RECENT_HISTORY,
)
from rabbit_setup._kinds.queue import CLASSIC
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.text import did_you_mean, listed, quoted
from rabbit_setup._routing.policies import type_of

_HEADER, _PROPERTY, _LENGTH = "hash-header", "hash-property", "x-recent-history-length"
TYPE_OF_ARGUMENT = {_HEADER: CONSISTENT_HASH, _PROPERTY: CONSISTENT_HASH, _LENGTH: RECENT_HISTORY}
_PROPERTIES = ("correlation_id", "message_id", "timestamp")
_SELECTOR = "rjms_erlang_selector"
_HEAVIEST = 10_000
_KEY = ("routing_key",)


def bindings_from(context: Context, *types: str) -> Iterator[tuple[Resource, str]]:
    """The written bindings from exchanges of these types, each with the words for its exchange."""
    present = {*BUILT_IN_TYPES, *(exchange["type"] for exchange in context.every("exchange"))}
    for binding in context.written("binding") if present.intersection(types) else ():
        source = context.find(source_of(binding))
        if source and source["type"] in types:
            yield binding, f"{source['type']} exchange {quoted(source.key.name)}"


def refused_arguments(exchange: Resource) -> Iterator[tuple[str, str]]:
    """An argument, and its cure."""
    arguments = exchange["arguments"]
    if exchange["type"] == CONSISTENT_HASH:
        if _HEADER in arguments and _PROPERTY in arguments:
            yield _PROPERTY, f"Keep either it or {_HEADER}."
        elif not isinstance(arguments.get(_HEADER, ""), str):
            yield _HEADER, "Write the name of one header."
        elif _PROPERTY in arguments and arguments[_PROPERTY] not in _PROPERTIES:
            otherwise = f"Write one of {listed(_PROPERTIES)}, or use {_HEADER}."
            yield _PROPERTY, did_you_mean(str(arguments[_PROPERTY]), _PROPERTIES, otherwise)
    elif exchange["type"] == RECENT_HISTORY:
        length = arguments.get(_LENGTH, 1)
        if type(length) is not int or length < 1:
            yield _LENGTH, "Write a whole number above zero."


def refused_bindings(context: Context) -> Iterator[Finding]:
    for binding, source in bindings_from(context, CONSISTENT_HASH):
        if not re.fullmatch(r"\+?0*[1-9][0-9]*", key := binding["routing_key"]):
            message = f"The {source} refuses the key {quoted(key)}."
            yield Finding(binding, message, "Write the queue's weight, such as 1.", _KEY)
        elif int(key) > _HEAVIEST:
            message = f"The newest brokers refuse a weight above {_HEAVIEST:,} on the {source}."
            yield Finding(binding, message, "Scale the weights down.", _KEY, "warning")
    for binding, source in bindings_from(context, LOCAL_RANDOM):
        destination = context.find(destination_of(binding))
        if binding["routing_key"]:
            yield Finding(binding, f"The {source} refuses every key.", "Remove the key.", _KEY)
        elif destination and (destination.key.kind != "queue" or type_of(destination) != CLASSIC):
            message = f"The {source} refuses the {named(destination)}: it takes only classic queues."
            yield Finding(binding, message, "Bind a queue with type: classic.")
    for binding, source in bindings_from(context, JMS_TOPIC):
        if not isinstance(binding["arguments"].get(_SELECTOR), str):
            message = f"The {source} refuses a binding that has no selector."
            yield Finding(binding, message, f"Add the argument {_SELECTOR}, or use a topic exchange.")


@rule("repeated-binding", "warning", warns_in_plan=True)
def repeated_binding(context: Context) -> Iterator[Finding]:
    """An exchange keeps one binding to a destination, and the files give it several."""
    for exchange_type, harm, cure in (
        (CONSISTENT_HASH, "only the first weight counts", "Keep one binding, with the weight as its key."),
        (JMS_TOPIC, "only the last selector counts", "Give each selector a routing key of its own."),
    ):
        seen: dict[object, int] = defaultdict(int)
        for binding, source in bindings_from(context, exchange_type):
            destination = destination_of(binding)
            slot = slot_of(binding, exchange_type)
            seen[slot] += 1
            if seen[slot] == 2:
                message = (
                    f"The {source} has several bindings to {quoted(destination.name)}: {harm}, "
                    "and removing any of them stops them all."
                )
                yield Finding(binding, message, cure)
