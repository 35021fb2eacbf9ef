"""Small helpers for the messages that people read."""

import difflib
import re
from collections.abc import Iterable

_MAX_CANDIDATES = 2_000
# GitHub, Azure Pipelines and TeamCity look for these anywhere in a line.
_COMMAND_IN_LINE = re.compile(r"(?<=#)#(?=\[|vso|teamcity\[)", re.IGNORECASE)
# GitHub looks for "::" after white space, and compares in a way that skips invisible characters.
_COMMAND_AS_LINE = re.compile(r"((?:\A|[\r\n])[^!-~\r\n]*+):(?=:)")


def printable(text: str) -> str:
    """The text with control characters escaped, so that a name cannot steer a terminal or add a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def inert(text: str) -> str:
    """The text with one character escaped in whatever a CI runner would obey.

    JSON, and YAML in double quotes, read the escape back as the character.
    """
    if "##" in text:
        text = _COMMAND_IN_LINE.sub(r"\\u0023", text)
    return _COMMAND_AS_LINE.sub(r"\1\\u003a", text) if "::" in text else text


def quoted(text: str) -> str:
    return f'"{printable(text)}"'


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], limit: int = 5) -> str:
    """`a, b, c and 4 more`."""
    names = list(items)
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def closest(word: str, candidates: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The candidate that `word` is most likely a typing slip for."""
    similar = [name for name in candidates if abs(len(name) - len(word)) <= 4][:_MAX_CANDIDATES]
    matches = difflib.get_close_matches(word, similar, n=1, cutoff=cutoff)
    return matches[0] if matches else None


def did_you_mean(word: str, known: Iterable[str], otherwise: str) -> str:
    near = closest(word, known)
    return f"Did you mean {quoted(near)}?" if near else otherwise
