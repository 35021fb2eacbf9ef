"""The errors of the topology tools.

RabbitSetupError
├── TopologyError       the files are wrong
├── BrokerError         the broker cannot be reached, or refuses a request
├── RefusedError        a plan was not applied, and nothing was written
├── PartialApplyError   some changes were made and some were not
└── UsageError          an option is wrong
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from rabbit_setup._model.diagnostic import Diagnostic


class RabbitSetupError(Exception):
    """The base of every error that this package raises."""


class UsageError(RabbitSetupError, ValueError):
    """An option or argument is wrong."""


class TopologyError(RabbitSetupError):
    """The files cannot be used. `diagnostics` holds every problem found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class BrokerError(RabbitSetupError):
    """The broker cannot be reached, or refuses a request."""


class RefusedError(RabbitSetupError):
    """A plan was not applied, and nothing was written."""


class PartialApplyError(RabbitSetupError):
    """An apply stopped part way. Planning and applying again finishes it.

    `done` and `not_done` hold addresses; `failed` maps an address to its reason.
    """

    def __init__(self, done: Iterable[str], failed: Mapping[str, str], not_done: Iterable[str]) -> None:
        self.done = tuple(done)
        self.failed = dict(failed)
        self.not_done = tuple(not_done)
        super().__init__(self.done, self.failed, self.not_done)

    def __str__(self) -> str:
        totals = f"{len(self.done)} done, {len(self.failed)} failed, {len(self.not_done)} not started"
        reasons = (f"  {address}: {reason}" for address, reason in self.failed.items())
        return "\n".join([f"Partly applied: {totals}.", *reasons])
