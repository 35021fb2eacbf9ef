"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.plan import ALTERS_MESSAGES, LOSES_MESSAGES
from rabbit_setup._model.text import quoted
from rabbit_setup._model.units import parse_duration

TextOrJson = Annotated[Literal["text", "json"], typer.Option("--format", help="The form of the output.")]
ScopeFile = Annotated[
    Path | None,
    typer.Option("--scope", metavar="FILE", help="A team's scope file. Anything outside it is refused."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]


def seconds(text: str, flag: str) -> float:
    """A duration option: `90s`, `5m`, or a number of seconds."""
    milliseconds = parse_duration(text) if text.strip()[-1:].isalpha() else parse_duration(f"{text}s")
    if milliseconds is None:
        raise UsageError(f"{flag} takes a duration such as 30s or 5m, not {quoted(text)}.")
    return milliseconds / 1000


def pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    """Repeated NAME=VALUE options. The message does not repeat the item, which may be a secret."""
    split = [item.partition("=") for item in items or ()]
    if not all(name and equals for name, equals, _ in split):
        raise UsageError(f"{flag} takes NAME=VALUE.")
    return {name: value for name, _, value in split}


class MessageHazard(StrEnum):
    """What `--allow` takes in a command that moves messages without a plan."""

    LOSES = LOSES_MESSAGES
    ALTERS = ALTERS_MESSAGES
