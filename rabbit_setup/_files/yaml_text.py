"""Plain data as YAML in the style of a careful person: short entries on one line, few quotes."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rabbit_setup._files.variables import escape
from rabbit_setup._model.secret import Secret

_WIDTH = 100
_LONGEST_SIMPLE_KEY = 1_000

# Forms that are text in YAML 1.1, in YAML 1.2 and to our own reader, inside brackets too.
_WORDS = re.compile(r"(?:[^\W\d_]|/)[\w./*#@+-]*(?: \w[\w./+-]*)*")
_AMOUNT = re.compile(r"[0-9]+(?:ms|[smhdDMY]|[kKMGT]i?B)")
_KEYWORDS = frozenset(("y", "n", "yes", "no", "on", "off", "true", "false", "null"))


class Section(dict[str, Any]):
    """A map that has a line per entry, however short it is."""


def spelling(value: object) -> tuple[str, bool]:
    """The text that the loader reads as this value, and whether that value is text."""
    if isinstance(value, Secret):
        return escape(value.value) if value.value is not None else str(value.reference), True
    if isinstance(value, str):
        return escape(value), True
    if isinstance(value, float):
        # YAML 1.1 takes an exponent only after a point.
        return re.sub(r"^(-?[0-9]+)e", r"\1.0e", repr(value)), False
    return "null" if value is None else str(value).lower(), False


def yaml_text(document: Mapping[str, Any]) -> str:
    return "".join(f"{line}\n" for line in _block(document, ""))


def one_line(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(key)}: {one_line(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(one_line, value))}]" if isinstance(value, list) else _scalar(value)


def _scalar(value: object) -> str:
    text, is_text = spelling(value)
    is_plain = _AMOUNT.fullmatch(text) or (_WORDS.fullmatch(text) and text.lower() not in _KEYWORDS)
    # `inert_output` may escape "##" for a CI runner, and YAML reads that escape only in double quotes.
    may_get_escape = "##" in text
    if (is_plain and not may_get_escape) or not is_text:
        return text
    if text.isprintable() and not may_get_escape and ("\\" in text or '"' in text):
        return "'" + text.replace("'", "''") + "'"
    escaped = (c if c.isprintable() and c != "\\" else c.encode("unicode_escape").decode() for c in text)
    return '"' + "".join(escaped).replace('"', '\\"') + '"'


def _height(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=0)


def _fitted(value: Any, room: int) -> str | None:
    """The value on one line, if that reads well."""
    if not value or not isinstance(value, dict | list):
        return one_line(value)
    if isinstance(value, Section):
        return None
    if isinstance(value, list):
        reads_well = len(value) == 1 or _height(value) == 1
    else:
        reads_well = _height(value) <= 2 and not value.keys() & {"bindings", "retry", "error_queue"}
    text = one_line(value) if reads_well else None
    return text if text and len(text) <= room else None


def _block(value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            text = _fitted(item, _WIDTH - len(indent) - 2)
            first, *rest = [text] if text else _block(item, f"{indent}  ")
            yield f"{indent}- {first.lstrip(' ')}"
            yield from rest
        return
    for key, item in value.items():
        name = _scalar(key)
        if len(name) > _LONGEST_SIMPLE_KEY:
            yield f"{indent}? {name}"
            name = ""
        head = f"{indent}{name}:"
        if text := _fitted(item, _WIDTH - len(head) - 1):
            yield f"{head} {text}"
        else:
            yield head
            yield from _block(item, f"{indent}  ")
