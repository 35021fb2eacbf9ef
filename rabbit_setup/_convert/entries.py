"""One object as its entry in a file: defaults left out, keys sorted, durations and sizes with units."""

from collections.abc import Mapping
from typing import Any

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.queue import CLASSIC
from rabbit_setup._kinds.settings import (
    PARAMETER_TYPES,
    POLICY_KEY_TYPES,
    QUEUE_ARGUMENT_TYPES,
)
from rabbit_setup._kinds.user import ALGORITHM_PREFIX
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.units import format_duration, format_size

_LARGEST_WITH_UNIT = 10**18


def entry(resource: Resource, vhost: Resource | None) -> Any:
    kind = resource.key.kind
    body = KINDS[kind].to_file(resource)
    if "value" in resource.attributes:
        return _with_units(_in_order(body), PARAMETER_TYPES) if isinstance(body, dict) else _in_order(body)
    body = {name: _in_order(value) for name, value in body.items()}
    if kind == "queue":
        if "arguments" in body:
            body["arguments"] = _with_units(body["arguments"], QUEUE_ARGUMENT_TYPES)
        if vhost and body.get("type") == _implied_type(resource, vhost):
            body.pop("type", None)
    elif "definition" in body:
        body["definition"] = _with_units(body["definition"], POLICY_KEY_TYPES)
    elif "hashing_algorithm" in body:
        body["hashing_algorithm"] = body["hashing_algorithm"].removeprefix(ALGORITHM_PREFIX)
    return body


def _implied_type(queue: Resource, vhost: Resource) -> str | None:
    """The type that the vhost's default gives. None if it is not obvious, so that it is written out."""
    default: str | None = vhost.attributes.get("default_queue_type")
    return default if default == CLASSIC or (queue["durable"] and not queue["auto_delete"]) else None


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list) else value


def _with_units(table: Mapping[str, Any], types: Mapping[str, str]) -> dict[str, Any]:
    return {key: _with_unit(value, types.get(key)) for key, value in table.items()}


def _with_unit(value: Any, value_type: str | None) -> Any:
    if type(value) is not int or not 0 < value < _LARGEST_WITH_UNIT:
        return value
    if value_type == "size" and (value % 1000 == 0 or value % 1024 == 0):
        return format_size(value)
    return format_duration(value) if value_type == "duration" else value
