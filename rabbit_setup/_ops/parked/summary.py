"""Counts of parked messages by queue, cause and message type."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from rabbit_setup._model.resource import Key
from rabbit_setup._ops.parked.message import Parked
from rabbit_setup._ops.parked.sources import Source


class Kind(NamedTuple):
    cause: str
    type: str | None


@dataclass
class Group:
    count: int = 0
    oldest: datetime | None = None
    """Among those that carry a time."""


class Summary:
    def __init__(self) -> None:
        self._groups: dict[Key, dict[Kind, Group]] = defaultdict(lambda: defaultdict(Group))

    def add(self, source: Source, message: Parked) -> None:
        group = self._groups[source.key][Kind(message.cause, message.delivery.properties.type)]
        group.count += 1
        group.oldest = min(filter(None, (group.oldest, message.parked_at)), default=None)

    def of(self, source: Source) -> list[tuple[Kind, Group]]:
        """The largest first."""
        return sorted(self._groups[source.key].items(), key=lambda item: -item[1].count)
