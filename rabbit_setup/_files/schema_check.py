"""Check a document against its JSON schema, and report the faults in plain words.

A `Shape` is a part of a schema with its references resolved. `typed_values.py` reads by the same shapes.
"""

from collections.abc import Hashable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from rabbit_setup._files.problems import Problems
from rabbit_setup._model.located import LocatedMap, locate
from rabbit_setup._model.schemas import schema
from rabbit_setup._model.text import closest, did_you_mean, listed, quoted

if TYPE_CHECKING:
    from jsonschema import ValidationError

Shape = dict[str, Any]

_CHECKS = ("required", "dependentRequired", "enum", "minimum", "maximum", "minItems", "maxItems")
_WALKED = ("properties", "items", "additionalProperties")
_LEFT_TO_THE_READER = ("type", "x-read", "x-one-or-list")
_ANNOTATIONS = ("$schema", "title", "description", "examples")
# The loader drops these keys from the root of each file, where they hold anchors.
_EXTENSION_KEYS: tuple[str, Shape] = ("patternProperties", {"^x-": {}})
_OTHER_NAMES = {
    "args": "arguments",
    "key": "routing_key",
    "routing_keys": "routing_key",
    "source": "exchange",
    "retries": "retry",
    "username": "user",
    "virtual_hosts": "vhosts",
}


def _inlined(shape: Any) -> Any:
    if not isinstance(shape, dict):
        return shape
    target: Any = {}
    if "$ref" in shape:
        target = schema("topology")
        for step in shape["$ref"].split("/")[1:]:
            target = target[step]
        target = _inlined(target)
    return target | {key: _inlined(value) for key, value in shape.items() if key not in ("$ref", "$defs")}


@cache
def shape_of(name: str) -> Shape:
    """A schema with its references resolved. They all lead into the topology's."""
    return dict(_inlined(schema(name)))


def topology_shape() -> Shape:
    return shape_of("topology")


def vhost_shape() -> Shape:
    return dict(topology_shape()["properties"]["vhosts"]["additionalProperties"])


def _checks(shape: Any) -> Any:
    """What is left to check once the reader has given each value its type. It validates much faster."""
    if not isinstance(shape, dict):
        return shape
    for key, value in shape.items():
        if (
            key not in _CHECKS + _WALKED + _LEFT_TO_THE_READER + _ANNOTATIONS
            and (key, value) != _EXTENSION_KEYS
        ):
            raise NotImplementedError(f"Nothing enforces the schema's {key}. Add it to _CHECKS and _report.")
    checks = {key: shape[key] for key in _CHECKS if key in shape}
    if "properties" in shape:
        checks["properties"] = {key: _checks(value) for key, value in shape["properties"].items()}
    for key in ("items", "additionalProperties"):
        if (inner := _checks(shape.get(key, True))) is not True:
            checks[key] = inner
    return checks or True


def _outline(value: Any, checks: Any) -> Hashable:
    """The parts of a value that the checks look at. Values with equal outlines pass or fail alike."""
    if not isinstance(checks, dict):
        return None
    if isinstance(value, dict):
        own, other = checks.get("properties", {}), checks.get("additionalProperties")
        return tuple([(key, _outline(item, own.get(key, other))) for key, item in value.items()])
    if isinstance(value, list):
        return tuple([_outline(item, checks.get("items")) for item in value])
    return str(value)


@cache
def _validator_class() -> Any:
    """Thousands of queues have only a few outlines between them, so each outline is validated once."""
    from jsonschema import Draft202012Validator, validators

    def other_keys(validator: Any, checks: Any, instance: Any, shape: Shape) -> Iterator["ValidationError"]:
        if "properties" in shape or not isinstance(instance, dict):
            yield from Draft202012Validator.VALIDATORS["additionalProperties"](
                validator, checks, instance, shape
            )
            return
        passed = set()
        for name, entry in instance.items():
            outline = _outline(entry, checks) if len(instance) > 1 else None
            if outline not in passed:
                errors = list(validator.descend(entry, checks, path=name))
                yield from errors
                passed |= set() if errors else {outline}

    return validators.extend(Draft202012Validator, {"additionalProperties": other_keys})  # type: ignore[no-untyped-call]


def validate(document: LocatedMap, shape: Shape, problems: Problems, *, is_partial: bool = False) -> None:
    """Report every fault of shape and take the faulty parts out, so that later checks can still run.

    A partial document may lack required keys.
    """
    validator = _validator_class()(_checks(shape))
    while faulty := {
        path
        for error in validator.iter_errors(document)
        if not (is_partial and error.validator == "required")
        for path in _report(error, document, problems)
    }:
        _take_out(faulty, document)
        problems = Problems()  # faults that our own removals cause are not reported


def _take_out(paths: set[tuple[Any, ...]], document: LocatedMap) -> None:
    # Deepest and last first, so that no removal shifts another's path.
    for path in sorted(paths, key=lambda p: (len(p), str(p[-1]).zfill(9)), reverse=True):
        holder: Any = document
        for step in path[:-1]:
            holder = holder[step]
        del holder[path[-1]], holder.spans[path[-1]]


def _report(error: "ValidationError", document: LocatedMap, problems: Problems) -> list[tuple[Any, ...]]:
    """Say one error in the user's words. Returns the paths to take out."""
    path = tuple(error.absolute_path)
    value: Any = error.instance
    expected: Any = error.validator_value
    shape: Any = error.schema
    span = locate(document, path, document.span)
    name = next((step for step in reversed(path) if isinstance(step, str)), "")
    match error.validator:
        case "additionalProperties":
            unknown = [key for key in value if key not in shape["properties"]]
            for key in unknown:
                cure = _cure_for_key(key, list(shape["properties"]))
                problems.error("unknown-key", value.spans[key], f"Unknown key {quoted(key)}.", cure)
            return [(*path, key) for key in unknown]
        case "required":
            # A key that was given, but misspelt or with a bad value, has been reported already.
            for key in expected:
                if key not in value.spans and not closest(key, set(value) - set(shape["properties"])):
                    problems.error("missing-key", span, f"{quoted(key)} is missing here.", f"Add {key}.")
        case "dependentRequired":
            key, (needed,) = next(iter(expected.items()))
            problems.error(
                "missing-key", value.spans[key], f"{key} means nothing without {needed}.", "Remove it."
            )
            return [(*path, key)]
        case "enum":
            cure = did_you_mean(value.lower(), expected, f"Write one of {listed(expected, 6)}.")
            problems.error("invalid-value", span, f"{quoted(value)} is not a valid {name}.", cure)
        case "minimum":
            problems.error("invalid-value", span, f"{name} is too small.", f"Write at least {expected}.")
        case "maximum":
            problems.error("invalid-value", span, f"{name} is too large.", f"Write at most {expected}.")
        case "minItems":
            problems.error(
                "invalid-value", span, f"{name} is an empty list.", "Give a value, or null for none."
            )
        case "maxItems":
            problems.error(
                "invalid-value", span, f"{name} has {len(value)} entries.", f"Keep at most {expected}."
            )
    return [path]


def _cure_for_key(key: str, known: list[str]) -> str:
    if key.startswith("x-") and "arguments" in known:
        return "The broker's arguments go under arguments."
    if key == "apiVersion":
        return "If this is a Kubernetes manifest, `rabbit-setup convert` makes a topology file of it."
    alias = _OTHER_NAMES.get(key.replace("-", "_"))
    near = alias if alias in known else closest(key.lower(), known)
    return f"Did you mean {quoted(near)}?" if near else f"The keys here are {listed(known, 20)}."
