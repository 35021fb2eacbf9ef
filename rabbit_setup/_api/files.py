"""`load` and `lint`."""

import os
from collections.abc import Iterable, Mapping

from rabbit_setup._convert.any_file import read
from rabbit_setup._files.allowance import uses_beyond
from rabbit_setup._model.diagnostic import Diagnostic, has_errors
from rabbit_setup._model.errors import TopologyError
from rabbit_setup._model.topology import Topology
from rabbit_setup._model.version import version_option
from rabbit_setup._scope.team_scope import allowance_of, load_scope


def load(
    *paths: str | os.PathLike[str],
    overlays: Iterable[str | os.PathLike[str]] = (),
    variables: Mapping[str, str] | None = None,
    var_files: Iterable[str | os.PathLike[str]] = (),
    scope: str | os.PathLike[str] | None = None,
) -> Topology:
    """Read files and folders; by default `rabbit-setup.yml`, else `rabbit-setup/`.

    `scope` is the path of a scope file. No variable or file that it leaves out is read.
    Raises TopologyError, which holds every problem found.
    """
    overlays, var_files = ([p] if isinstance(p, str | os.PathLike) else p for p in (overlays, var_files))
    texts = {name: str(value) for name, value in (variables or {}).items()}
    declared = read(paths, overlays, texts, var_files, allowance_of(load_scope(scope)))
    if has_errors(declared.diagnostics):
        raise TopologyError(lint(Topology(declared)))
    return Topology(declared)


def lint(
    topology: Topology, *, rabbitmq: str | None = None, scope: str | os.PathLike[str] | None = None
) -> list[Diagnostic]:
    """Check a topology with no broker. `rabbitmq` overrides the version that the files name.

    `scope` is the path of a scope file, beyond which the topology may declare nothing.
    """
    from rabbit_setup._lint import check_within

    declared, limit = topology._declared, load_scope(scope)
    # Other findings could quote what the files should not have read.
    beyond = uses_beyond(allowance_of(limit), declared.inputs)
    return beyond or check_within(declared, version_option(rabbitmq), limit)
