"""Counts of parked messages by queue, and by cause and message type or whatever else is asked for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from rabbit_setup._errors.contents import masked_text
from rabbit_setup._errors.parked import Parked
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import quoted

GroupKey = tuple[str | None, ...]
"""A value for each column."""


class Column(NamedTuple):
    key: str
    """In JSON."""
    title: str
    read: Callable[[Parked], str | None]


def _parked_in(period: str) -> Callable[[Parked], str | None]:
    return lambda message: message.parked_at.strftime(period) if message.parked_at else None


_COLUMNS = {
    "cause": Column("cause", "Cause", lambda message: message.cause),
    "type": Column("type", "Type", lambda message: message.type),
    "hour": Column("hour", "Hour (UTC)", _parked_in("%Y-%m-%d %H:00")),
    "day": Column("day", "Day (UTC)", _parked_in("%Y-%m-%d")),
    "routing-key": Column("routing_key", "Routing key", lambda message: message.routing_key),
    "exception-text": Column(
        "exception_text", "Exception text", lambda m: m.exception_text and redact(m.exception_text)
    ),
}


def _column(word: str) -> Column:
    kind, _, name = word.partition(":")
    if kind == "header" and name:
        return Column(
            word, name, lambda m: masked_text(name, h[name]) if name in (h := m.delivery.headers) else None
        )
    if word not in _COLUMNS:
        raise UsageError(f"--group-by takes {', '.join(_COLUMNS)} or header:NAME, not {quoted(word)}.")
    return _COLUMNS[word]


@dataclass
class GroupTotal:
    count: int = 0
    oldest: datetime | None = None
    """Among those that carry a time."""


class Summary:
    def __init__(self, group_by: Sequence[str] = ()) -> None:
        self.columns = [_column(word) for word in dict.fromkeys(group_by or ("cause", "type"))]
        self._groups: dict[Key, dict[GroupKey, GroupTotal]] = defaultdict(lambda: defaultdict(GroupTotal))

    def add(self, source: ParkingQueue, message: Parked) -> None:
        group = self._groups[source.key][tuple(column.read(message) for column in self.columns)]
        group.count += 1
        group.oldest = min(filter(None, (group.oldest, message.parked_at)), default=None)

    def of(self, source: ParkingQueue) -> list[tuple[GroupKey, GroupTotal]]:
        """The largest first."""
        return sorted(self._groups[source.key].items(), key=lambda item: -item[1].count)
