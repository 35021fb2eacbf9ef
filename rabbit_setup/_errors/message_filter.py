"""The filters that every `errors` command shares."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._errors.contents import readable_body, value_text
from rabbit_setup._errors.parked import Parked
from rabbit_setup._frameworks import FRAMEWORKS
from rabbit_setup._model.topology import matches_glob

_CORRELATION_HEADERS = [f.correlation_header for f in FRAMEWORKS if f.correlation_header]


@dataclass(frozen=True)
class MessageFilter:
    """A message must pass each filter that is given, by any one of that filter's values."""

    causes: Sequence[str] = ()
    types: Sequence[str] = ()
    routing_keys: Sequence[str] = ()
    ids: Sequence[str] = ()
    correlation_ids: Sequence[str] = ()
    headers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each name is a filter of its own."""
    bodies: Sequence[bytes] = ()
    older_than: float | None = None
    newer_than: float | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC), compare=False)

    @property
    def is_everything(self) -> bool:
        return self == MessageFilter()

    def takes(self, message: Parked) -> bool:
        properties = message.delivery.properties
        return (
            _fits(self.causes, message.cause, re.split(r"[.\\]", message.cause)[-1])
            and (not self.types or _fits(self.types, name := message.type or "", name.rpartition("\\")[2]))
            and _fits(self.routing_keys, message.routing_key)
            and (not self.ids or properties.message_id in self.ids)
            and self._is_of_age(message.age(self.now))
            and self._is_correlated(message.delivery)
            and all(_has_header(message.delivery, *wanted) for wanted in self.headers.items())
            and self._has_text(message.delivery)
        )

    def _is_correlated(self, delivery: Delivery) -> bool:
        return (
            not (ids := self.correlation_ids)
            or delivery.properties.correlation_id in ids
            or any(_has_header(delivery, name, ids) for name in _CORRELATION_HEADERS)
        )

    def _has_text(self, delivery: Delivery) -> bool:
        return not self.bodies or any(map(readable_body(delivery).data.__contains__, self.bodies))

    def _is_of_age(self, age: float | None) -> bool:
        if age is None:
            return self.older_than is None and self.newer_than is None
        return age >= (self.older_than or 0) and (self.newer_than is None or age < self.newer_than)


def _has_header(delivery: Delivery, name: str, values: Sequence[str]) -> bool:
    return name in delivery.headers and value_text(delivery.headers[name]) in values


def _fits(globs: Sequence[str], *names: str) -> bool:
    return not globs or any(matches_glob(glob, name) for glob in globs for name in names)
