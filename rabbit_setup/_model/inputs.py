"""What files take from the machine that reads them, and how much of that a scope allows."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

SHORTEST_SOUGHT = 8
"""A shorter password, such as `guest`, is too often a name as well."""

OnVhosts = Callable[[Collection[str]], None]
"""Is told the vhosts of files that use the default connection, before the files are checked."""


class Use(NamedTuple):
    section: Literal["variables", "addresses", "files"]
    """The key of a scope file that can allow it."""
    name: str


@dataclass(frozen=True)
class Allowance:
    """A scope's globs, by `Use.section`. Those of files are absolute."""

    path: str
    globs: Mapping[str, Sequence[str]]


@dataclass
class Inputs:
    """Filled in while files or a saved plan are read."""

    allowance: Allowance | None = None
    uses: dict[Use, None] = field(default_factory=dict)
    overridden: set[str] = field(default_factory=set)
    """The variables for which the environment replaced a value of the files."""
    shown: set[tuple[str, str]] = field(default_factory=set, repr=False)
    """Each variable that stands where no secret belongs, with its value."""

    def showing(self, passwords: Iterable[str]) -> set[str]:
        sought = [password for password in passwords if len(password) >= SHORTEST_SOUGHT]
        return {name for name, value in self.shown if any(password in value for password in sought)}
