"""One vhost's section of the file, as resources."""

from collections.abc import Iterator
from typing import Any

from rabbit_setup._files.declarations import Declarations
from rabbit_setup._files.ladders import asks_for_ladder
from rabbit_setup._files.problems import Problems
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.base import Kind
from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._kinds.exchange import ALTERNATE, BUILT_IN_EXCHANGES, EXCHANGE
from rabbit_setup._kinds.parameter import OTHER_KINDS_COMPONENTS, PARAMETER
from rabbit_setup._kinds.queue import CLASSIC, QUEUE, QUEUE_TYPES, QUORUM, TYPE_ARGUMENT, type_by_default
from rabbit_setup._kinds.vhost import VHOST
from rabbit_setup._model.located import LocatedMap, Span
from rabbit_setup._model.names import MAX_NAME_BYTES
from rabbit_setup._model.resource import Attributes, Key, Origin, Resource, join_name
from rabbit_setup._model.text import listed, quoted


def drop_empty_policies(document: LocatedMap, problems: Problems) -> None:
    """Files of the original tool hold a policy with every key set to `~`, as a template."""
    for vhost in document.get("vhosts", {}).values():
        for policies in (vhost.get("policies", {}), vhost.get("operator_policies", {})):
            for name, body in list(policies.items()):
                if not body.get("definition") and set(body) <= set(KINDS["policy"].defaults):
                    message = f"The policy {quoted(name)} sets nothing, and is skipped."
                    problems.warning(
                        "empty-policy", policies.spans[name], message, "Fill it in or remove it."
                    )
                    del policies[name]


def declare_vhost(vhost: Key, body: LocatedMap, span: Span, found: Declarations) -> None:
    found.add(Resource(vhost, VHOST.from_file(body), Origin(span, body)))
    for kind in KINDS.values():
        if not kind.in_vhost or kind.section not in body:
            continue
        for name, entry, entry_span in _entries(kind, body[kind.section], found):
            key = vhost.sibling(kind.name, name)
            origin = Origin(entry_span, entry if isinstance(entry, LocatedMap) else None)
            if kind is QUEUE:
                attributes = _queue_attributes(entry, body.get("default_queue_type"), origin, found.problems)
            elif kind is EXCHANGE:
                attributes = _exchange_attributes(name, entry, origin, found.problems)
            else:
                attributes = kind.from_file(entry)
            found.add(Resource(key, attributes, origin))
            if kind.is_destination:
                _declare_bindings(key, entry, found)


def _entries(kind: Kind, section: LocatedMap, found: Declarations) -> Iterator[tuple[str, Any, Span]]:
    for name, entry in section.items():
        span = section.spans[name]
        if not found.accepts_name(name, span):
            continue
        if kind is PARAMETER and name in OTHER_KINDS_COMPONENTS:
            cure = "Use the vhost's policies, operator_policies or limits."
            found.problems.error("invalid-value", span, f"{name} cannot be set as a parameter.", cure)
        elif kind.name_parts > 1:
            for inner, value in entry.items():
                if found.accepts_name(inner, entry.spans[inner]):
                    yield join_name(name, inner), value, entry.spans[inner]
        else:
            yield name, entry, span


def _check_agrees(body: LocatedMap, key: str, argument: str, origin: Origin, problems: Problems) -> None:
    if key in body and body.get("arguments", {}).get(argument, body[key]) != body[key]:
        message = f"The argument {argument} contradicts {key}."
        problems.error("invalid-value", origin.at("arguments", argument), message, "Remove the argument.")


def _queue_attributes(
    body: LocatedMap, vhost_default: str | None, origin: Origin, problems: Problems
) -> Attributes:
    _check_agrees(body, "type", TYPE_ARGUMENT, origin, problems)
    attributes = dict(QUEUE.from_file(body))
    if attributes.get("type", CLASSIC) not in QUEUE_TYPES:
        span = origin.at("arguments", TYPE_ARGUMENT)
        problems.error(
            "invalid-value", span, "This is not a queue type.", f"Write one of {listed(QUEUE_TYPES)}."
        )
        del attributes["type"]
    default = vhost_default or (QUORUM if asks_for_ladder(body) and not origin.is_apps else None)
    if default and "type" not in attributes:
        return {"type": type_by_default(attributes, default), **attributes}
    return attributes


def _exchange_attributes(name: str, body: LocatedMap, origin: Origin, problems: Problems) -> Attributes:
    _check_agrees(body, "alternate_exchange", ALTERNATE, origin, problems)
    # A built-in exchange is listed only to give it bindings, so its type need not be repeated.
    return EXCHANGE.from_file(
        {"type": BUILT_IN_EXCHANGES[name], **body} if name in BUILT_IN_EXCHANGES else body
    )


def _declare_bindings(destination: Key, body: LocatedMap, found: Declarations) -> None:
    if "bindings" not in body:
        return
    for binding, span in zip(body["bindings"], body["bindings"].spans, strict=True):
        source, origin = binding["exchange"], Origin(span, binding)
        if source in ("", "amq.default"):
            message = "Nothing can be bound to the default exchange."
            found.problems.error(
                "invalid-name", span, message, "Remove this; it reaches each queue by name already."
            )
        elif found.accepts_name(source, origin.at("exchange")):
            for routing_key in binding.get("routing_key", ("",)):
                if fault := _routing_key_fault(routing_key, binding):
                    found.problems.error("invalid-name", origin.at("routing_key"), *fault)
                else:
                    found.add(
                        make_binding(source, destination, routing_key, binding.get("arguments"), origin)
                    )


def _routing_key_fault(routing_key: str, binding: LocatedMap) -> tuple[str, str] | None:
    if len(routing_key.encode()) > MAX_NAME_BYTES:
        return f"This routing key is longer than {MAX_NAME_BYTES} bytes.", "Shorten it."
    if "~" in routing_key and binding.get("arguments"):
        # Seen on 3.13.7 and 4.2.5: every list of bindings then answers 500.
        message = 'A binding with arguments and a "~" in its key stops the broker from listing any bindings.'
        return message, "Change the key, or drop the arguments."
    return None
