"""Results go to standard output; progress, questions and errors go to standard error."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.text import inert

EXIT_FAILED = 1
EXIT_CHANGES_PENDING = 2
EXIT_PARTLY_APPLIED = 3
EXIT_USAGE = 64

JSON_FORMAT = 1


class _InertStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(inert(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def inert_output(*, leaves_stdout: bool = False) -> Iterator[None]:
    """Whatever is printed meanwhile, a CI runner takes none of it for a command."""
    out, err = (cast(TextIO, stream and _InertStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(sys.stdout if leaves_stdout else out), redirect_stderr(err):
        yield


def print_file(text: str) -> None:
    """The text is a file's, which is UTF-8 whatever the terminal's encoding."""
    _write_unchanged(inert(text))


def print_workflow_commands(commands: Iterable[str]) -> None:
    """Our own, of one line each. Only their start is left for the runner to obey."""
    _write_unchanged("".join(f"::{inert(command.removeprefix('::'))}\n" for command in commands))


def _write_unchanged(text: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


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
