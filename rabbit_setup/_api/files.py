"""`load` and `lint`."""

import os
from collections.abc import Iterable, Mapping

from rabbit_setup._convert.any_file import read
from rabbit_setup._model.diagnostic import Diagnostic, has_errors
from rabbit_setup._model.errors import TopologyError
from rabbit_setup._model.topology import Topology
from rabbit_setup._model.version import version_option


def load(
    *paths: str | os.PathLike[str],
    overlays: Iterable[str | os.PathLike[str]] = (),
    variables: Mapping[str, str] | None = None,
    var_files: Iterable[str | os.PathLike[str]] = (),
) -> Topology:
    """Read files and folders; by default `rabbit-setup.yml`, else `rabbit-setup/`.

    Raises TopologyError, which holds every problem found.
    """
    overlays, var_files = ([p] if isinstance(p, str | os.PathLike) else p for p in (overlays, var_files))
    texts = {name: str(value) for name, value in (variables or {}).items()}
    declared = read(paths, overlays, texts, var_files)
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

    return check_within(topology._declared, version_option(rabbitmq), scope)
