"""What a run remembers of the queue that stands now. Both records start afresh with each declaration."""

from dataclasses import dataclass, field, replace

from rabbit_setup._routing.drops import Drops
from rabbit_setup._transfers.engine.actions import Carried, Carry
from rabbit_setup._transfers.engine.attendance import Attendance
from rabbit_setup._transfers.engine.facts import TAP_PREFETCH, Facts, Target
from rabbit_setup._transfers.engine.trial import Trial

_LARGEST_PORTION = 256


@dataclass
class Clearing:
    """Getting everything out of a queue that is to be deleted."""

    since: float | None = None
    diverted_at: float | None = None
    tapped_at: float | None = None
    """Since when its consumers have got nothing."""
    are_others_done: bool = False
    clear_at: float | None = None
    """All that reached the queue before this time is out of it."""
    catching_since: float | None = None
    awaited_at: float = 0
    """When it last had to wait for another queue."""
    rounds: int = 0

    def saw(self, facts: Facts, old: Target) -> None:
        now, idle_at = facts.now, last_idle(facts.now, old)
        if facts.awaits:
            self.awaited_at = now
        if self.diverted_at is None and not old.bindings:
            self.diverted_at = now
        if not facts.tap:
            self.tapped_at, self.are_others_done = None, False
            self.clear_at = self.clear_at if idle_at is None else idle_at
        elif self.tapped_at is None or facts.tap.held >= TAP_PREFETCH:
            # While our tap is full, the consumers get messages again.
            self.tapped_at, self.are_others_done, self.clear_at = now, False, None
        elif idle_at is not None and idle_at >= self.tapped_at:
            self.are_others_done = True


def last_idle(now: float, old: Target) -> float | None:
    """When it is known to have held nothing. Statistics tell only of the past."""
    return now - old.in_hand_age if old.in_hand == 0 and old.ready == 0 else None


@dataclass
class Serving:
    """Giving messages to the queue as it is to be."""

    since: float | None = None
    is_new: bool = False
    """This run declared it."""
    attendance: Attendance = field(default_factory=Attendance)
    has_nudged: bool = False
    trial: Trial | None = None
    taken_by_us: int = 0
    """The queue's counters show these as acknowledged, although no worker has handled them."""
    are_copies_handled: bool = False
    do_copies_fail: bool = False
    untaken_since: float | None = None
    """When the copies that may still be ready were given."""
    may_be_dropped: bool = False
    """Some lent copies may be gone, so their originals must be given again."""
    recalled_at: float | None = None
    portion: int = 1
    """Under a TTL, how many are given at once. It grows while they are taken promptly."""
    held_bytes: int | None = None
    held: int = 0
    """The number of messages that `held_bytes` is of."""
    is_full: bool = False
    least_left: int | None = None
    """The fewest messages that were still to be taken. A new low is progress."""
    rounds: int = 0
    """Of carrying, since the backlog ran out."""
    bound_at: float | None = None
    swept_at: float | None = None
    """All that was in the sources at this time has been given."""

    def saw(self, facts: Facts, target: Target, drops: Drops) -> None:
        ttl = drops.ttl
        if facts.lent and may_overflow(target, drops, self._likely_size(facts, target)):
            self.may_be_dropped = True
        if self.untaken_since is not None:
            waited = facts.now - self.untaken_since
            if is_near_expiry(waited, ttl):
                self.may_be_dropped, self.portion = True, 1
            elif not target.ready:
                is_prompt = ttl is None or waited < ttl / 4
                self.portion = min(2 * self.portion, _LARGEST_PORTION) if is_prompt else 1
                self.untaken_since = None
        if not target.ready:
            self.held_bytes, self.held, self.is_full = 0, 0, False
        elif self.held_bytes is None and facts.counters and facts.counters.ready >= target.ready:
            # Statistics that show fewer messages are older than some of them, and would show too much room.
            self.held_bytes, self.held = facts.counters.size, facts.counters.ready

    def _likely_size(self, facts: Facts, target: Target) -> float:
        """Statistics may show a full queue too late, so we also take every message to be as large as ours."""
        reckoned = target.ready * (self.held_bytes or 0) / max(self.held, 1)
        return max(reckoned, (facts.counters and facts.counters.size) or 0)

    def gave(self, order: Carry, facts: Facts, carried: Carried) -> None:
        self.rounds += not facts.backlog
        self.is_full = carried.is_cut_short
        if self.held_bytes is not None:
            self.held_bytes += carried.size
            self.held += carried.messages
        if order.most >= facts.waiting and not carried.is_cut_short:
            self.swept_at = facts.now
        if order.lends and carried.messages and self.untaken_since is None:
            self.untaken_since = facts.now

    def recalled(self, now: float) -> None:
        self.recalled_at, self.untaken_since, self.may_be_dropped, self.swept_at = now, None, False, None
        if self.trial:
            # These copies were not taken, so the acknowledgements until now may be for other messages.
            self.trial = replace(self.trial, has_only_copies=False)


def may_overflow(target: Target, drops: Drops, size: float) -> bool:
    """We fill only half of a limit. If others fill the rest, they push our copies out."""
    if not drops.pushes_out or target.ready <= 1:
        return False
    is_too_long = drops.length is not None and target.ready >= drops.length
    return is_too_long or (drops.size is not None and size > 0.75 * drops.size)


def is_near_expiry(waited: float, ttl: float | None) -> bool:
    """From here on, an empty queue no longer shows that the copies were taken."""
    return ttl is not None and waited >= 0.9 * ttl
