"""Dataclasses to and from JSON values, checked against their annotations."""

import dataclasses
import types
import typing
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any, Literal
from uuid import UUID

from rabbit_setup._model.errors import UsageError

_FROM_TEXT: dict[object, Callable[[str], object]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    UUID: UUID,
    Decimal: Decimal,
}
_JSON_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    types.NoneType: "null",
}


class MisfitError(ValueError):
    """A value is not what its field declares. The text names the field, and never shows the value."""


def to_json(value: object) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: to_json(getattr(value, f.name)) for f in dataclasses.fields(value) if f.init}
    match value:
        case Enum():
            return to_json(value.value)
        case list() | tuple():
            return [to_json(item) for item in value]
        case dict():
            return {key: to_json(item) for key, item in value.items()}
        case date():
            return value.isoformat()
        case UUID() | Decimal():
            return str(value)
    return value


def from_json(kind: Any, value: Any, place: str) -> Any:
    """The value as the annotation `kind` wants it. `place` is its path, for messages."""
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any or kind is object:
        return value
    if origin in (typing.Union, types.UnionType):
        return _first_that_fits(arguments, value, place)
    if origin is Literal:
        return _choice({choice: choice for choice in arguments}, value, place)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _choice({member: member.value for member in kind}, value, place)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _instance(kind, _expect(dict, value, place), place)
    if origin is list or (origin is tuple and arguments[1:] == (...,)):
        items = enumerate(_expect(list, value, place))
        return origin(from_json((arguments or [Any])[0], item, f"{place}[{i}]") for i, item in items)
    if origin is dict and arguments[:1] in ((), (str,)):
        pairs = _expect(dict, value, place).items()
        return {key: from_json((arguments or [Any])[-1], item, f"{place}.{key}") for key, item in pairs}
    if kind in _FROM_TEXT:
        try:
            return _FROM_TEXT[kind](_expect(str, value, place))
        except (ValueError, ArithmeticError):
            raise MisfitError(f"{place} is not a valid {kind.__name__}") from None
    if kind in _JSON_NAMES:
        return _expect(kind, value, place)
    raise UsageError(f"{place} is declared as {kind}, which has no JSON form here.")


def _expect(kind: type, value: Any, place: str) -> Any:
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    found = _JSON_NAMES.get(type(value), type(value).__name__)
    raise MisfitError(f"{place} should be {_JSON_NAMES[kind]}, and is {found}")


def _choice(choices: dict[Any, Any], value: Any, place: str) -> Any:
    for choice, written in choices.items():
        if type(written) is type(value) and written == value:
            return choice
    raise MisfitError(f"{place} should be one of {', '.join(map(repr, choices.values()))}")


def _first_that_fits(kinds: tuple[Any, ...], value: Any, place: str) -> Any:
    misfits = []
    for kind in kinds:
        try:
            return from_json(kind, value, place)
        except MisfitError as misfit:
            misfits.append(misfit)
    raise misfits[0]


def _instance(kind: type, values: dict[str, Any], place: str) -> Any:
    arguments = {}
    for field, annotation in _fields(kind):
        if field.name in values:
            arguments[field.name] = from_json(annotation, values[field.name], f"{place}.{field.name}")
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise MisfitError(f"{place}.{field.name} is missing")
    return kind(**arguments)


@cache
def _fields(kind: type) -> list[tuple[dataclasses.Field[Any], Any]]:
    annotations = typing.get_type_hints(kind)
    return [(field, annotations[field.name]) for field in dataclasses.fields(kind) if field.init]
