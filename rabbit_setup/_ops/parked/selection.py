"""The filters that every `errors` command shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rabbit_setup._model.topology import matches_glob
from rabbit_setup._ops.parked.message import Parked


@dataclass(frozen=True)
class Selection:
    """A message must pass each filter that is given, by any one of that filter's values."""

    causes: Sequence[str] = ()
    types: Sequence[str] = ()
    routing_keys: Sequence[str] = ()
    ids: Sequence[str] = ()
    older_than: float | None = None
    newer_than: float | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC), compare=False)

    @property
    def is_everything(self) -> bool:
        return self == Selection()

    def takes(self, message: Parked) -> bool:
        properties = message.delivery.properties
        return (
            _fits(self.causes, message.cause, message.cause.rpartition(".")[2])
            and _fits(self.types, properties.type or "")
            and _fits(self.routing_keys, message.routing_key)
            and (not self.ids or properties.message_id in self.ids)
            and self._is_of_age(message.age(self.now))
        )

    def _is_of_age(self, age: float | None) -> bool:
        if age is None:
            return self.older_than is None and self.newer_than is None
        return age >= (self.older_than or 0) and (self.newer_than is None or age < self.newer_than)


def _fits(globs: Sequence[str], *names: str) -> bool:
    return not globs or any(matches_glob(glob, name) for glob in globs for name in names)
