"""`--scope`: what one team's files may write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rabbit_setup._files.allowance import file_glob
from rabbit_setup._files.files import StrPath, read_source
from rabbit_setup._files.parse import parse
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.schema_check import shape_of, validate
from rabbit_setup._files.typed_values import ValueReader
from rabbit_setup._files.variables import Variables
from rabbit_setup._model.diagnostic import in_file_order
from rabbit_setup._model.errors import TopologyError
from rabbit_setup._model.inputs import Allowance, Inputs
from rabbit_setup._model.located import LocatedMap, Span
from rabbit_setup._model.topology import EVERY_SECTION, matches_glob

Globs = Mapping[str, Sequence[str]]
"""By section."""


@dataclass(frozen=True)
class TeamScope:
    path: str
    root: Globs
    """`users`, `tags` and `global_parameters`."""
    vhosts: Mapping[str, Globs]
    """By a glob of vhosts. `all` is `{"*": ["*"]}`."""
    allowance: Allowance

    def lists(self, vhost: str) -> bool:
        return any(matches_glob(glob, vhost) for glob in self.vhosts)

    def globs(self, vhost: str, section: str) -> list[str]:
        """With no vhost, those of the cluster's level."""
        entries = (
            [e for glob, e in self.vhosts.items() if matches_glob(glob, vhost)] if vhost else [self.root]
        )
        return [glob for entry in entries for glob in entry.get(section, entry.get(EVERY_SECTION, ()))]

    def covers(self, vhost: str, section: str, name: str) -> bool:
        return any(matches_glob(glob, name) for glob in self.globs(vhost, section))


def load_scope(path: StrPath | None) -> TeamScope | None:
    """Raises TopologyError. The team's own variables are not at hand here: they could widen the scope."""
    if path is None:
        return None
    problems, name = Problems(), str(path)
    source = read_source(Path(path), problems)
    parsed = parse(name, source, problems) if source else None
    if parsed and len(parsed) == 1 and isinstance(root := parsed[0][0], LocatedMap):
        document = ValueReader(Variables({}, inputs=Inputs(Allowance(name, {}))), problems).document(
            root, shape_of("scope")
        )
        validate(document, shape_of("scope"), problems)
    elif parsed is not None:
        message = "A scope file is one map, with keys such as variables, users and vhosts."
        cure = 'Write, for example, vhosts: {shop: {queues: ["orders.*"]}}.'
        problems.error("invalid-value", Span(name, 1, 1), message, cure)
    if problems:
        cure = "A scope takes no variables. Write the name out, or use a glob."
        told = [
            replace(p, rule="unset-variable", message="A variable stands here.", help=cure)
            if p.rule == "outside-scope"
            else p
            for p in problems
        ]
        raise TopologyError(in_file_order(told))
    vhosts = document.pop("vhosts", {})
    everything = {EVERY_SECTION: ["*"]}
    globs = {
        "variables": document.pop("variables", []),
        "addresses": [glob.lower().rstrip("/") for glob in document.pop("addresses", [])],
        "files": [file_glob(glob, Path(path).parent) for glob in document.pop("files", [])],
    }
    by_vhost = {v: everything if e == "all" else e for v, e in vhosts.items()}
    return TeamScope(name, document, by_vhost, Allowance(name, globs))


def allowance_of(scope: TeamScope | None) -> Allowance | None:
    return scope.allowance if scope else None
