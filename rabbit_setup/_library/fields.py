"""An event's fields to and from JSON, by pydantic. Only programs that have events import this."""

import dataclasses
import inspect
import json
import typing
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from rabbit_setup._model.errors import UsageError

# It holds for dataclasses, which refuse "1" for a number. A model keeps its own configuration.
_CONFIG = ConfigDict(strict=True, arbitrary_types_allowed=True, ser_json_inf_nan="constants")
_JSON_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "an object",
    "NoneType": "null",
}


class MisfitError(ValueError):
    """A value is not what its field declares. The text names the field, and leaves out the value."""


def require_json_forms(kind: type) -> None:
    """For a class that is being defined, so `@dataclass` has yet to see it."""
    for name, annotation in inspect.get_annotations(kind).items():
        alone = type(
            kind.__name__, (), {"__annotations__": {name: annotation}, "__module__": kind.__module__}
        )
        try:
            hint = typing.get_type_hints(alone)[name]
        except NameError:  # it names a class that is defined further down
            continue
        is_marker = typing.ClassVar in (hint, typing.get_origin(hint)) or hint is dataclasses.KW_ONLY
        if is_marker or not getattr(vars(kind).get(name), "init", True):
            continue
        try:
            if (adapter := TypeAdapter(hint)).pydantic_complete:
                adapter.json_schema()
        except PydanticUserError as error:
            raise UsageError(
                f"{kind.__name__}.{name} is declared as {inspect.formatannotation(hint)}, which has no JSON "
                "form. Use a type that pydantic can read from JSON."
            ) from error


def to_json(event: Any) -> Any:
    kind: type = type(event)
    derived = (
        {f.name for f in dataclasses.fields(kind) if not f.init} if dataclasses.is_dataclass(kind) else None
    )
    try:
        return _adapter(kind).dump_python(
            event, mode="json", by_alias=True, round_trip=True, exclude=derived, warnings=False
        )
    except (ValueError, TypeError) as error:
        raise MisfitError(f"{kind.__name__} has no JSON form: {error}") from None


def from_json(kind: type, fields: Any) -> Any:
    try:
        event = _adapter(kind).validate_json(json.dumps(fields, default=_plain))
    except ValidationError as error:
        raise MisfitError(_explain(kind, error.errors()[0])) from None
    for name, choices in _literals(kind).items():  # pydantic takes true for 1, even when strict
        if isinstance(fields.get(name), bool) and bool not in map(type, choices):
            raise MisfitError(f"{kind.__name__}.{name} should be one of {', '.join(map(repr, choices))}")
    return event


def require_intact(sent: Any, read: Any, place: str) -> None:
    """pydantic drops two things in silence: a secret, and a field that it writes under another name."""
    if isinstance(read, str | int | float | None):
        return
    if isinstance(read, list | tuple) and isinstance(sent, list | tuple):
        for number, (one, other) in enumerate(zip(sent, read, strict=False)):
            require_intact(one, other, f"{place}[{number}]")
    elif isinstance(read, dict) and isinstance(sent, dict):
        for one, other in zip(sent.values(), read.values(), strict=False):
            require_intact(one, other, f"{place}[…]")
    elif hasattr(read, "get_secret_value") and sent != read:
        raise MisfitError(f"{place} is a secret, which would arrive as asterisks. Give it a serializer")
    elif isinstance(read, BaseModel) and isinstance(sent, BaseModel):
        for name, field in type(read).model_fields.items():
            is_renamed = field.serialization_alias != field.validation_alias and not field.exclude
            if is_renamed and name not in read.model_fields_set:
                raise MisfitError(f"{place}.{name} is written under one name but read by another; use alias=")
            require_intact(getattr(sent, name, None), getattr(read, name), f"{place}.{name}")
    elif dataclasses.is_dataclass(read):
        for name in (field.name for field in dataclasses.fields(read)):
            require_intact(getattr(sent, name, None), getattr(read, name, None), f"{place}.{name}")


@cache
def _literals(kind: type) -> dict[str, tuple[object, ...]]:
    hints = {f.name: f.type for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    return {
        name: typing.get_args(hint)
        for name, hint in hints.items()
        if typing.get_origin(hint) is typing.Literal
    }


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # pydantic takes no configuration for a bare dataclass.
    return TypeAdapter(kind | None, config=_CONFIG)


def _plain(value: object) -> Any:
    """An upgrade function may put in a value such as a datetime."""
    return TypeAdapter(Any).dump_python(value, mode="json")


def _explain(kind: type, error: ErrorDetails) -> str:
    place = kind.__name__ + "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in error["loc"])
    match error["type"].replace("string", "str").split("_"):
        case ["missing"]:
            return f"{place} is missing"
        case [wanted, "type"] if wanted in _JSON_NAMES:
            found = type(error["input"]).__name__
            return f"{place} should be {_JSON_NAMES[wanted]}, and is {_JSON_NAMES.get(found, found)}"
        case ["decimal", "parsing"]:
            return f"{place} is not a valid Decimal"
        case ["literal", "error"] | ["enum"]:
            return f"{place} should be one of {error['ctx']['expected'].replace(' or ', ', ')}"
    return f"{place}: {error['msg']}"
