"""A value of a plan as people and programs read it. Secrets are masked here."""

import json
import re
from typing import Any

from rabbit_setup._kinds.settings import SETTINGS
from rabbit_setup._model.plan import Field
from rabbit_setup._model.secret import HIDDEN, Secret
from rabbit_setup._model.text import printable
from rabbit_setup._model.units import format_duration, format_size


def masked(value: Any) -> Any:
    """The value as JSON data."""
    return json.loads(json.dumps(value, default=str))


def value_text(value: Any, key: str = "") -> str:
    if isinstance(value, Secret) and not (value.is_uri and value.value):
        return printable(str(value))
    text = printable(json.dumps(value, default=str, ensure_ascii=False))
    setting = SETTINGS.get(key.removeprefix("x-"))
    if setting and type(value) is int and value >= 1000 and setting.type in ("duration", "size"):
        return f"{text} ({format_duration(value) if setting.type == 'duration' else format_size(value)})"
    return text.replace(json.dumps(HIDDEN), HIDDEN)


def field_text(field: Field) -> tuple[str, str]:
    """A symbol, and the rest of the line."""
    name = printable(".".join(field.path[1:] if field.path[0] == "value" and field.path[1:] else field.path))
    before, after = (value_text(value, field.path[-1]) for value in (field.before, field.after))
    if field.before is None:
        return "+", f"{name} = {after}"
    if field.after is None:
        return "-", f"{name} = {before}"
    return "~", f"{name} = {before} -> {after}" + (
        " (its secret differs)" if before == after != HIDDEN else ""
    )


def shorthand_text(field: Field) -> tuple[str, str]:
    """The same for a line such as `retry`, which is shown as the file has it."""
    before, after = _as_yaml(field.before), _as_yaml(field.after)
    if field.before is None or field.after is None:
        return (
            ("+", f"{field.path[0]}: {after}")
            if field.before is None
            else ("-", f"{field.path[0]}: {before}")
        )
    return "~", f"{field.path[0]}: {after}" if before == after else f"{field.path[0]}: {before} → {after}"


def _as_yaml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_as_yaml(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    return value if isinstance(value, str) and re.fullmatch(r"\w[\w.*-]*", value) else value_text(value)
