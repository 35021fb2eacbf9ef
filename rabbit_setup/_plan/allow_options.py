"""The options that accept hazards."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._model.errors import RefusedError, UsageError
from rabbit_setup._model.text import quoted
from rabbit_setup._terminal.output import say

if TYPE_CHECKING:
    from rabbit_setup._model.topology import Source
    from rabbit_setup._plan.consent import Consent

_COMMENT = re.compile(r"(?<!\S)#")
_STAMP = re.compile(r"\s+for\s+([0-9a-f]+)$")
_FLAG = re.compile(r"(?<!\S)--allow[\s=]")


@dataclass(frozen=True)
class AllowOptions:
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HAZARD[=ADDRESS]",
            help="Accept a hazard everywhere, or for one object, such as queue/media/thumbnails.",
        ),
    ] = None
    allow_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read approvals, each for one change, as a review prints them."),
    ] = None
    allow_since: Annotated[
        str | None,
        typer.Option(
            metavar="REF", help="Go by git, not by stamps: accept the lines added since this commit."
        ),
    ] = None

    def consent(self) -> "Consent":
        from rabbit_setup._plan.consent import Consent

        if self.allow_since is not None and not self.allow_file:
            raise UsageError("--allow-since goes with --allow-file.")
        allow = self.allow or []
        if not self.allow_file:
            return Consent(allow)
        approvals = self._approvals(self.allow_file)
        if self.allow_since is None:
            return Consent(allow, approvals)
        return Consent([*allow, *(value for value, _ in approvals)], [])

    def _approvals(self, path: Path) -> list[tuple[str, str]]:
        """Each value with its stamp. With --allow-since, a line that was there before is spent."""
        from rabbit_setup._files.commits import commit_at
        from rabbit_setup._files.files import read_source
        from rabbit_setup._files.problems import Problems
        from rabbit_setup._plan.consent import Consent

        if not path.exists():
            say(f"There is no {quoted(str(path))}, so it approves nothing.")
            return []
        problems = Problems()
        source = read_source(path, problems)
        spent: Counter[str] = Counter()
        if source and self.allow_since is not None:
            with commit_at(self.allow_since) as commit:
                for old in commit.sources([path], problems).values():
                    spent.update(value for _, value, _ in _values(old))
        if problems or not source:
            raise RefusedError(f"{problems[0].message} {problems[0].help}")
        approvals = []
        for number, value, stamp in _values(source):
            spent[value] -= 1
            if spent[value] < 0:
                try:
                    Consent([value])
                except UsageError as error:
                    raise UsageError(f"{path}:{number}: {error}") from None
                approvals.append((value, stamp))
        return approvals


def _values(source: "Source") -> Iterator[tuple[int, str, str]]:
    """Each with its line's number and its stamp.

    People also paste the whole line of flags from apply's refusal.
    """
    for number, line in enumerate(source.lines, 1):
        values = map(str.strip, _FLAG.split(_COMMENT.split(line, 1)[0]))
        for text in filter(None, values):
            value, stamp = (*_STAMP.split(text), "")[:2]
            yield number, value, stamp
