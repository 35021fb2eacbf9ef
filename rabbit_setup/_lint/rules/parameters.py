"""Shovels and federation."""

from collections.abc import Iterator
from typing import Any

from rabbit_setup._kinds.parameter import SHOVEL, UPSTREAM, UPSTREAM_SET
from rabbit_setup._kinds.settings import PARAMETER_CHOICES, SHOVEL_KEYS, UPSTREAM_KEYS
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.resource import Attributes, Resource, join_name, secrets_in, split_name
from rabbit_setup._model.text import did_you_mean, listed, quoted

Fault = tuple[str, str, str]
"""The key to point at, what is wrong, and the cure."""


@rule("invalid-parameter", "error")
def invalid_parameter(context: Context) -> Iterator[Finding]:
    """A shovel, an upstream or an upstream set lacks a key, or has one that the broker refuses."""
    for parameter in context.written("parameter"):
        for key, fault, cure in _faults(split_name(parameter.key.name)[0], parameter["value"]):
            yield Finding(parameter, f"The broker refuses the {named(parameter)}: {fault}.", cure, (key,))


def _faults(component: str, value: Any) -> Iterator[Fault]:
    if component == UPSTREAM_SET:
        members = value or []
        if not isinstance(members, list) or not all(isinstance(member, dict) for member in members):
            yield "", "it is no list of maps", "Write [{upstream: name}]."
        else:
            for member in members:
                yield from _key_faults(member, (*UPSTREAM_KEYS, "upstream"), ["upstream"])
    elif component in (SHOVEL, UPSTREAM) and not isinstance(value, dict):
        yield "", "it is no map", "Write name: value pairs."
    elif component == UPSTREAM:
        yield from _key_faults(value, UPSTREAM_KEYS, ["uri"])
    elif component == SHOVEL:
        yield from _shovel_faults(value)


def _shovel_faults(shovel: Attributes) -> Iterator[Fault]:
    addressed = [f"{end}-address" for end in ("src", "dest") if shovel.get(f"{end}-protocol") == "amqp10"]
    yield from _key_faults(shovel, SHOVEL_KEYS, ["src-uri", "dest-uri", *addressed])
    for end in ("src", "dest"):
        if f"{end}-queue" in shovel and f"{end}-exchange" in shovel:
            yield f"{end}-exchange", f"it has both {end}-queue and {end}-exchange", "Keep one."
    if "src-address" not in addressed and not shovel.keys() & {"src-queue", "src-exchange"}:
        yield "", "it has no source", "Add src-queue or src-exchange."


def _key_faults(value: Attributes, known: tuple[str, ...], required: list[str]) -> Iterator[Fault]:
    yield from (("", f"it has no {key}", f"Add {key}.") for key in required if key not in value)
    for key, item in value.items():
        if key not in known:
            yield key, f"it has no key {quoted(key)}", did_you_mean(key, known, "Remove it.")
        elif key in PARAMETER_CHOICES and item not in PARAMETER_CHOICES[key]:
            yield key, f"this is no {key}", f"Write one of {listed(PARAMETER_CHOICES[key])}."
        elif key.endswith("uri"):
            uris = [uri.value.lower() for uri in secrets_in(item) if uri.value is not None]
            if not all(uri.startswith(("amqp://", "amqps://")) for uri in uris):
                yield key, f"{key} is no AMQP URI", "Start it with amqp:// or amqps://."


@rule("self-deleting-shovel", "error")
def self_deleting_shovel(context: Context) -> Iterator[Finding]:
    """A shovel deletes itself, so the broker never comes to match the files."""
    for parameter in context.written("parameter"):
        shovel = parameter["value"]
        if split_name(parameter.key.name)[0] != SHOVEL or not isinstance(shovel, dict):
            continue
        # The broker reads the old spelling only where the new one is absent.
        count = "src-delete-after" if "src-delete-after" in shovel else "delete-after"
        for key in (count, "src-delete-after-duration"):
            if shovel.get(key, "never") != "never":
                message = (
                    f"With {key}, the {named(parameter)} deletes itself, "
                    "so every apply would create it anew and move messages again."
                )
                cure = f"Remove {key}. To move messages once, use rabbitmqctl set_parameter shovel."
                yield Finding(parameter, message, cure, (key,))


@rule("unknown-upstream", "warning", needs_every_file=True)
def unknown_upstream(context: Context) -> Iterator[Finding]:
    """A policy or an upstream set names an upstream that is not declared."""
    for resource, component, name, at in _references(context):
        key = resource.key.sibling("parameter", join_name(component, name))
        if key not in context.resources:
            siblings = [split_name(p.key.name) for p in context.every("parameter") if p.key[:3] == key[:3]]
            names = [other for kind, other in siblings if kind == component]
            message = (
                f"The {named(resource)} names the {component} {quoted(name)}, which is not declared, "
                "so nothing is federated from it."
            )
            yield Finding(resource, message, did_you_mean(name, names, "Declare it under parameters."), at)


def _references(context: Context) -> Iterator[tuple[Resource, str, str, tuple[str, ...]]]:
    for policy in context.written("policy"):
        for component in (UPSTREAM, UPSTREAM_SET):
            name = policy["definition"].get(component)
            if isinstance(name, str) and (component, name) != (UPSTREAM_SET, "all"):
                yield policy, component, name, ("definition", component)
    for parameter in context.written("parameter"):
        if split_name(parameter.key.name)[0] == UPSTREAM_SET and isinstance(parameter["value"], list):
            for member in parameter["value"]:
                if isinstance(member, dict) and isinstance(member.get("upstream"), str):
                    yield parameter, UPSTREAM, member["upstream"], ()
