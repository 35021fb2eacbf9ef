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
        Path | None, typer.Option(metavar="FILE", help="Read values for --allow, one to a line.")
    ] = None
    allow_since: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Of that file, read only the lines added since this git commit."),
    ] = None

    def consent(self) -> "Consent":
        from rabbit_setup._plan.consent import Consent

        if self.allow_since is not None and not self.allow_file:
            raise UsageError("--allow-since goes with --allow-file.")
        return Consent([*(self.allow or ()), *(self._approvals(self.allow_file) if self.allow_file else ())])

    def _approvals(self, path: Path) -> list[str]:
        """An approval is for the change that came with it, so a line that was there before is spent."""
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
                    spent.update(value for _, value in _values(old))
        if problems or not source:
            raise RefusedError(f"{problems[0].message} {problems[0].help}")
        approvals = []
        for number, value in _values(source):
            spent[value] -= 1
            if spent[value] < 0:
                try:
                    Consent([value])
                except UsageError as error:
                    raise UsageError(f"{path}:{number}: {error}") from None
                approvals.append(value)
        return approvals


def _values(source: "Source") -> Iterator[tuple[int, str]]:
    """Each with its line's number. People also paste the whole line of flags from apply's refusal."""
    for number, line in enumerate(source.lines, 1):
        values = map(str.strip, _FLAG.split(_COMMENT.split(line, 1)[0]))
        yield from ((number, value) for value in values if value)
