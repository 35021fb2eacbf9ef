"""Typed messages: a dataclass or pydantic model that knows where it goes and which version it is."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

from rabbit_setup._library.bodies import is_model
from rabbit_setup._library.errors import Park, PublishError
from rabbit_setup._model.errors import UsageError

Upgrade = Callable[[dict[str, Any], int], dict[str, Any]]


class Declaration(NamedTuple):
    exchange: str
    routing_key: str
    type: str
    version: int
    upgrade: Upgrade | None


class Event:
    """The base of a typed message.

        @dataclass
        class PictureUploaded(Event, exchange="uploads", routing_key="picture.new", version=2, upgrade=fn):
            id: int

    `type` is the AMQP type, by default the name of the class. `upgrade(fields, version)` returns the fields
    of `version + 1`. A class without `exchange` is only a base for others. Instead of being a dataclass, it
    may also derive from pydantic's `BaseModel`.
    """

    __slots__ = ()
    _declaration: ClassVar[Declaration]

    def __init_subclass__(
        cls,
        *,
        exchange: str | None = None,
        routing_key: str = "",
        version: int = 1,
        type: str | None = None,
        upgrade: Upgrade | None = None,
    ) -> None:
        super().__init_subclass__()
        if not isinstance(version, int) or version < 1:
            raise UsageError(f"The version of {cls.__name__} must be a whole number from 1.")
        if not is_model(cls):  # pydantic checks a model's fields itself
            from rabbit_setup._library.fields import require_json_forms

            require_json_forms(cls)
        if exchange is not None:
            cls._declaration = Declaration(exchange, routing_key, type or cls.__name__, version, upgrade)


E = TypeVar("E", bound=Event)


def declaration_of(kind: type) -> Declaration:
    # Not inherited: a subclass would travel under its parent's type, and arrive without its own fields.
    declaration: Declaration | None = vars(kind).get("_declaration")
    if declaration is None or not (dataclasses.is_dataclass(kind) or is_model(kind)):
        name = kind.__name__
        raise UsageError(f'Declare {name} as: @dataclass class {name}(Event, exchange="…", routing_key="…")')
    return declaration


def fields_of(event: Event) -> Any:
    """The body as JSON values. What a worker would park or misread is refused here."""
    from rabbit_setup._library.fields import MisfitError, from_json, require_intact, to_json

    try:
        fields = to_json(event)
        require_intact(event, from_json(type(event), fields), type(event).__name__)
    except MisfitError as misfit:
        raise PublishError(f"{misfit}.", "invalid") from None
    return fields


def event_from(kind: type[E], fields: Any, version: object) -> E:
    """Raises Park, with the reason, if the message cannot become this class."""
    from rabbit_setup._library.fields import MisfitError, from_json

    declared = declaration_of(kind)
    if isinstance(version, str) and version.isdecimal() and len(version) < 10:
        version = int(version)
    if isinstance(version, bool) or not isinstance(version, int) or version < 1:
        raise Park(f"The version of this {declared.type} is not a whole number from 1.")
    if version > declared.version:
        raise Park(f"This {declared.type} is version {version}, and the worker knows {declared.version}.")
    if not isinstance(fields, dict):
        raise Park(f"The body of this {declared.type} is not a JSON object.")
    for old in range(version, declared.version):
        if declared.upgrade is None:
            raise Park(f"This {declared.type} is version {old}, and {kind.__name__} has no upgrade function.")
        fields = declared.upgrade(fields, old)
    try:
        event: E = from_json(kind, fields)
    except MisfitError as misfit:
        raise Park(f"The body does not fit: {misfit}.") from None
    return event
