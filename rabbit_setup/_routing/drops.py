"""The ways in which a queue drops messages, and when it may be given some that nobody takes."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from rabbit_setup._model.resource import Attributes
from rabbit_setup._model.version import Version
from rabbit_setup._routing import limits
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE, limit_of_deliveries

SHORTEST_TTL_SECONDS = 1
"""Below this, a message can expire between two looks at its queue."""
_LONG_TTL_SECONDS = 3600
"""No transfer delays a message by as much."""


def our_share(limit: int) -> int:
    """How far we fill a queue that has consumers. The rest is left for what comes by itself."""
    return limit // 2


@dataclass(frozen=True)
class Drops:
    """What is in force on one queue, whether by an argument, a policy or the broker's default."""

    length: int | None = None
    size: int | None = None
    """In bytes."""
    refuses_when_full: bool = False
    counts_properties: bool = False
    ttl: float | None = None
    """In seconds."""
    expires: bool = False
    deliveries: int | None = None
    """Its delivery limit, unless a dead-letter exchange takes what passes it."""

    @classmethod
    def of(cls, settings: Attributes, queue_type: str, version: Version) -> "Drops":
        ttl, keeps_dead = settings.get("message-ttl"), DEAD_LETTER_EXCHANGE in settings
        return cls(
            length=settings.get("max-length"),
            size=settings.get("max-length-bytes"),
            refuses_when_full=limits.refuses_when_full(settings),
            counts_properties=limits.counts_properties(queue_type, version),
            ttl=None if ttl is None else ttl / 1000,
            expires="expires" in settings,
            deliveries=None if keeps_dead else limit_of_deliveries(settings, queue_type, version),
        )

    @cached_property
    def by_time(self) -> list[str]:
        return [
            key
            for key, is_set in (("message-ttl", self.ttl is not None), ("expires", self.expires))
            if is_set
        ]

    @cached_property
    def by_amount(self) -> dict[str, int]:
        pairs = zip(limits.LENGTH_LIMITS, (self.length, self.size), strict=True)
        return {key: limit for key, limit in pairs if limit is not None}

    @cached_property
    def unattended(self) -> list[str]:
        """The settings that drop messages while nobody consumes."""
        return [*self.by_time, *(() if self.refuses_when_full else self.by_amount)]

    @property
    def is_possible(self) -> bool:
        return bool(self.by_time or self.by_amount) or self.deliveries is not None

    @property
    def pushes_out(self) -> bool:
        """Whether a new message can cost an older one its place."""
        return bool(self.by_amount) and not self.refuses_when_full

    @property
    def has_short_ttl(self) -> bool:
        return self.ttl is not None and self.ttl < _LONG_TTL_SECONDS

    @property
    def is_too_quick(self) -> bool:
        return self.ttl is not None and self.ttl < SHORTEST_TTL_SECONDS

    def threats(
        self, our_doing: Collection[str], messages: int | None, size: int | None, *, is_receiving: bool
    ) -> list[str]:
        """The settings that would drop some of these messages, or of those to come, with no consumer there.

        A time limit counts only if it is `our_doing`: it is new or lower, or we took the consumers away.
        Under any other, a message lives at least as long as it would have. None stands for unknown.
        """
        found = [key for key in self.by_time if key in our_doing and (messages != 0 or is_receiving)]
        for key, amount in zip(limits.LENGTH_LIMITS, (messages, 0 if messages == 0 else size), strict=True):
            if (limit := self.by_amount.get(key)) is not None:
                may_fill = amount is None or (is_receiving and not self.refuses_when_full)
                found += [key] if (amount or 0) > limit or (may_fill and key in our_doing) else []
        return found
