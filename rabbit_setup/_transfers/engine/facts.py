"""What a transfer is for, what it may do, and what the broker shows of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rabbit_setup._kinds import is_current
from rabbit_setup._model.resource import Resource
from rabbit_setup._routing.drops import Drops

IN_FLIGHT_SECONDS = 1
"""How long a message that was routed before a change of bindings may take to arrive."""
BY_NAME_SECONDS = 0.1
"""The same for one that is published by name, which passes no table of bindings."""
NEW_QUEUE_SECONDS = 2
"""A quorum queue that is younger than this may not survive a crash of the broker."""
STEADY_SECONDS = 5
"""A consumer is back once it has stayed this long."""
STATISTICS_SECONDS = 10.5
"""How old the broker's statistics can be."""
TAP_PREFETCH = 500


@dataclass(frozen=True)
class Goal:
    """The *target* is the queue that is to have the messages. The *sources* hold them until then."""

    job: Literal["replace", "rename", "carry", "retire"]
    """`carry` moves no bindings. `retire` deletes the old queue of a rename."""
    name: str
    """The target's, quoted."""
    queue: Resource
    """The target, as it is to be."""
    drops: Drops
    tighter: Sequence[str] = ()
    """Those of its settings that the messages were not under before."""
    back: "Goal | None" = None
    """For a replacement: the queue as it was."""
    why_back: str | None = None
    """Set once this is the way back."""
    cancelled: int = 0
    """The consumers that an earlier run has cancelled."""
    is_polled: bool = False
    """A worker takes from it with basic.get, which no count of consumers shows."""

    def is_met_by(self, target: "Target") -> bool:
        """Whether the queue that stands is the one to fill, and not one to replace."""
        queue = target.definition
        return self.job != "replace" or queue is self.queue or is_current(self.queue, queue)


@dataclass(frozen=True)
class Permit:
    may_lose: bool = False
    may_interrupt: bool = False
    can_catch: bool = False
    """The firehose can catch what is published to the target by name while it is absent."""
    patience: float = 60
    """How long consumers get to finish, to come back, or to make room."""
    grace: float = 0
    """How long a rename or a migration waits for the target's first consumer."""
    may_alter: bool = False


@dataclass(frozen=True)
class Target:
    """As it stands, which may be the old queue still, or one that a client has declared."""

    definition: Resource
    ready: int = 0
    consumers: int = 0
    """Without our own."""
    bindings: int = 0
    """Without those that bring retries back, while it is as the goal wants it."""
    in_hand: int | None = None
    """The messages that it holds out of our reach. None is unknown."""
    in_hand_age: float = 0
    """How old that figure can be."""
    has_no_leader: bool = False
    """It is new, and was never given a message for good, so it can be declared again."""


@dataclass(frozen=True)
class Counters:
    """The target's running totals. They lag."""

    acknowledged: int = 0
    redelivered: int = 0
    polls: int = 0
    is_receiving: bool = False
    size: int | None = None
    ready: int = 0
    """The number of messages that `size` is of."""


@dataclass(frozen=True)
class Tapped:
    """What our own consumer on the target, which goes before all others, has taken."""

    held: int = 0
    has_seen_by_name: bool = False
    has_seen_dead_letter: bool = False
    """One that came by name, which the firehose does not show."""


@dataclass(frozen=True)
class Facts:
    now: float
    record: Literal["none", "made", "ready"] = "ready"
    """How far the transfer is written down on the broker. Holding queues are `made` before they are safe."""
    fault: str | None = None
    """Why nothing can be done, such as a node that is down."""
    target: Target | None = None
    counters: Counters | None = None
    """None if the broker keeps none."""
    backlog: int = 0
    """Ready in the sources that get nothing new."""
    arriving: int = 0
    """Ready in the source that has the live bindings."""
    size: int | None = None
    """Of both, in bytes, or as much of it as is known."""
    bindings_elsewhere: int = 0
    """The target's, which lead to a source for now."""
    old_consumers: int = 0
    """Those of the source."""
    may_be_polled: bool = False
    """The old queue's broker keeps no counters, which alone would show a worker that polls it."""
    lent: int = 0
    """Originals that we hold, unacknowledged, although their copies are in the target."""
    tap: Tapped | None = None
    is_tracing: bool = False
    is_catching: bool = False
    awaits: str | None = None
    """A queue of the same run that dead-letters to this one by name, or gets its dead letters."""
    fed_by: str | None = None
    """What certainly still sends to the source."""
    reached_by: str | None = None
    """What may."""
    are_dead_letters_due: bool = False
    """A queue that dead-letters to the target by name holds messages, and this run does not pause it."""

    @property
    def waiting(self) -> int:
        return self.backlog + self.arriving
