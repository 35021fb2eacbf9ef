"""What a queue holds, and how sure that is."""

from dataclasses import dataclass
from enum import IntEnum, auto

from rabbit_setup._model.text import counted


class Sureness(IntEnum):
    STATISTICS = auto()
    """The figures are the broker's statistics, which can be 10 s old or missing."""
    DOUBTED_ZERO = auto()
    """The same, for a quorum queue that answered "none". One that has crashed answers so too."""
    READY = auto()
    """The queue itself gave `ready` and `consumers`. The rest are statistics."""
    EXACT = auto()


@dataclass(frozen=True)
class Counts:
    """None means unknown, which is never the same as zero."""

    messages: int | None = None
    """All that it holds, ready or not."""
    ready: int | None = None
    unacknowledged: int | None = None
    consumers: int | None = None
    sureness: Sureness = Sureness.STATISTICS
    delayed: int = 0
    """Held back by RabbitMQ's own delayed retry."""
    kept_dead_letters: int | None = None
    """Dead letters that an at-least-once queue has not been able to forward."""
    size: int | None = None
    """Of the bodies, in bytes."""
    published: int | None = None
    """The broker's running total."""
    publish_rate: float | None = None
    deliver_rate: float | None = None
    is_polled: bool = False
    """A worker takes from it with basic.get, and so is no consumer to the broker."""
    is_held_by_poller: bool = False
    """It has unacknowledged messages and no consumer: such a worker is busy, and does not ask meanwhile."""
    was_polled: bool = False
    """At any time that the broker remembers."""
    why_unknown: str = "the broker has no statistics for it"
    is_stopped: bool = False
    """The broker lists it in a state such as `down` or `minority`."""
    no_amqp: str | None = None
    """Why the queue could not be reached over AMQP."""

    @property
    def has_counters(self) -> bool:
        """Without them, its publishes, deliveries and polls are unknown."""
        return self.publish_rate is not None

    @property
    def has_poller(self) -> bool | None:
        """Asking or busy."""
        return self.is_polled or self.is_held_by_poller or (False if self.has_counters else None)

    @property
    def takers(self) -> int | None:
        """Its consumers, or one for however many workers poll it."""
        return self.consumers or (1 if self.has_poller else self.consumers)

    @property
    def exactly_ready(self) -> int | None:
        return self.ready if self.sureness >= Sureness.READY else None

    @property
    def out_of_reach(self) -> int:
        """The messages that are not ready, but may be again."""
        return (self.unacknowledged or 0) + self.delayed

    @property
    def shows_nothing(self) -> bool:
        """Every count is known and zero, though statistics may be stale."""
        return self.exactly_ready == self.messages == self.kept_dead_letters == self.delayed == 0

    @property
    def is_proved_empty(self) -> bool:
        return self.sureness is Sureness.EXACT and self.messages == 0

    def in_words(self) -> str:
        """Completes "The queue …"."""
        if self.messages:
            is_sure = self.sureness is Sureness.EXACT or self.exactly_ready
            return f"holds {'' if is_sure else 'about '}{counted(self.messages, 'message')}"
        if self is NO_BROKER:
            return "may hold messages"
        return "is empty" if self.is_proved_empty else "may hold messages (it is not proved empty)"


MISSING = Counts(why_unknown="it does not exist on the broker")
NO_BROKER = Counts(why_unknown="only files are compared")
