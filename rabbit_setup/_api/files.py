"""`load` and `lint`."""

import os
from collections.abc import Iterable, Mapping

from rabbit_setup._lint import check
from rabbit_setup._load.topology import load_files
from rabbit_setup._model.diagnostic import Diagnostic, has_errors
from rabbit_setup._model.errors import TopologyError, UsageError
from rabbit_setup._model.topology import Declared, Topology
from rabbit_setup._model.version import Version, parse_version


def load(
    *paths: str | os.PathLike[str],
    overlays: Iterable[str | os.PathLike[str]] = (),
    variables: Mapping[str, str] | None = None,
) -> Topology:
    """Read files and folders; by default `rabbit-setup.yml`, else `rabbit-setup/`.

    Raises TopologyError, which holds every problem found.
    """
    listed = [overlays] if isinstance(overlays, str | os.PathLike) else overlays
    texts = {name: str(value) for name, value in (variables or {}).items()}
    declared = read(paths, listed, texts)
    if has_errors(declared.diagnostics):
        raise TopologyError(check(declared))
    return Topology(declared)


def lint(topology: Topology, *, rabbitmq: str | None = None) -> list[Diagnostic]:
    """Check a topology with no broker. `rabbitmq` overrides the version that the files name."""
    return check(topology._declared, version_option(rabbitmq))


def read(
    paths: Iterable[str | os.PathLike[str]],
    overlays: Iterable[str | os.PathLike[str]],
    variables: Mapping[str, str],
) -> Declared:
    """As much as can be read. The faults are among its diagnostics."""
    return load_files(paths, overlays, variables)


def version_option(text: str | None) -> Version | None:
    version = parse_version(text or "")
    if text is not None and version is None:
        raise UsageError("Give the RabbitMQ version as numbers, such as 4.2 or 3.13.")
    return version
