"""Results go to standard output; progress, questions and errors go to standard error."""

import json
import sys
from collections.abc import Mapping

from rabbit_setup._model.errors import RefusedError

EXIT_FAILED = 1
EXIT_CHANGES_PENDING = 2
EXIT_PARTLY_APPLIED = 3
EXIT_USAGE = 64

JSON_FORMAT = 1


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps({"format": JSON_FORMAT, **document}, indent=2))


def confirm(question: str) -> bool:
    """Ask on a terminal. Elsewhere there is nobody to ask."""
    if not sys.stdin.isatty():
        raise RefusedError("This is not a terminal, so add --yes to go ahead. Nothing was written.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
