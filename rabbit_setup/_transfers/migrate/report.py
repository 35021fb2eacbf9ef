"""How a migration stands."""

from collections.abc import Sequence
from dataclasses import dataclass

from rabbit_setup._model.clients import Client
from rabbit_setup._model.counts import MISSING, Counts
from rabbit_setup._model.resource import Key


@dataclass(frozen=True)
class QueueReport:
    source: Key
    target: Key | None
    """None for a queue that is left behind."""
    moved: int
    counts: Counts
    """What the old queue holds now."""
    reason: str | None
    """Why it is left behind, or why carrying it stopped."""
    is_stream: bool
    fed_by: Sequence[str]
    """What may fill the old queue again, besides applications."""

    @property
    def is_done(self) -> bool:
        return self.is_empty and not self.fed_by

    @property
    def is_empty(self) -> bool:
        is_empty_stream = self.is_stream and self.counts.messages == 0
        return self.counts.is_proved_empty or self.counts is MISSING or is_empty_stream


@dataclass(frozen=True)
class MigrationReport:
    queues: Sequence[QueueReport]
    clients: Sequence[Client] | None
    """Those of the old side. None if the broker does not tell this login of them all."""
