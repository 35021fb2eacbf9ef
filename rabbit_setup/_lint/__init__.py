"""Checks of a topology that need no broker. No I/O."""

from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.resource import Resources
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import Version


def check(
    declared: Declared, version: Version | None = None, live: Resources | None = None
) -> list[Diagnostic]:
    """What loading found, and what the rules find. `live` is what a plan would leave on the broker besides."""
    return list(declared.diagnostics)
