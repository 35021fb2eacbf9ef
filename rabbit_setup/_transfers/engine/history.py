"""What one run has seen and done. A later run begins with none of it, and loses only time by that."""

from dataclasses import dataclass, field

from rabbit_setup._kinds import is_current
from rabbit_setup._transfers.engine.actions import Action, Carried, Carry, Do
from rabbit_setup._transfers.engine.facts import (
    STATISTICS_SECONDS,
    STEADY_SECONDS,
    TAP_PREFETCH,
    Counters,
    Facts,
    Goal,
    Target,
)

_LARGEST_PORTION = 256
_POLL_SECONDS = 12
"""A worker that polls is taken to be there for this long after its last known poll."""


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
    rounds: int = 0


@dataclass
class Serving:
    """Giving messages to the queue as it is to be."""

    since: float | None = None
    is_new: bool = False
    """This run declared it."""
    consumers: int = 0
    attended_since: float | None = None
    """Since when it has had a consumer, and has lost none."""
    departures: int = 0
    has_seen_any: bool = False
    has_nudged: bool = False
    polls: int | None = None
    polled_at: float | None = None
    first_lent_at: float | None = None
    counters_then: Counters = field(default_factory=Counters)
    are_copies_handled: bool = False
    do_copies_fail: bool = False
    untaken_since: float | None = None
    """When the copies that may still be ready were given."""
    may_have_expired: bool = False
    portion: int = 1
    held_bytes: int | None = None
    is_full: bool = False
    least_left: int | None = None
    rounds: int = 0
    bound_at: float | None = None
    swept_at: float | None = None
    """All that was in the sources at this time has been given."""

    def is_steady(self, now: float) -> bool:
        since = self.attended_since
        # One poll proves nothing: the worker may have ended on it.
        is_there = self.consumers > 0 or (since is not None and (self.polled_at or 0) > since)
        return since is not None and is_there and now - since >= STEADY_SECONDS


@dataclass
class History:
    progress_at: float
    last: Action | None = None
    recorded_at: float | None = None
    declared_at: float | None = None
    has_traced: bool = False
    swaps: int = 0
    """On the present way."""
    has_deleted: bool = False
    cancelled: int = 0
    """The most consumers that a delete has cancelled."""
    has_received: bool = False
    has_seen_by_name: bool = False
    has_seen_dead_letter: bool = False
    have_copies_failed: bool = False
    taken_out: int = 0
    taken_out_bytes: int = 0
    given: int = 0
    largest: int = 0
    failed_removals: int = 0
    clearing: Clearing = field(default_factory=Clearing)
    serving: Serving = field(default_factory=Serving)

    def turn_back(self, now: float) -> None:
        self.have_copies_failed |= self.serving.do_copies_fail
        self.progress_at, self.swaps = now, 0
        self.clearing, self.serving = Clearing(), Serving()

    def saw(self, facts: Facts, goal: Goal) -> None:
        if tap := facts.tap:
            self.has_seen_by_name |= tap.has_seen_by_name
            self.has_seen_dead_letter |= tap.has_seen_dead_letter
        is_fed = goal.job == "replace" and (facts.arriving > 0 or self.has_seen_by_name)
        self.has_received |= is_fed or bool(facts.counters and facts.counters.is_receiving)
        if facts.record != "ready" or not (target := facts.target):
            return
        if goal.job == "replace" and not is_current(goal.queue, target.definition):
            self._saw_old(facts, target)
        else:
            self._saw_consumers(facts, target, goal)
            self._saw_copies(facts, target, goal)

    def _saw_old(self, facts: Facts, target: Target) -> None:
        clearing, now = self.clearing, facts.now
        if clearing.since is None:
            clearing.since = self.progress_at = now
        if clearing.diverted_at is None and not target.bindings:
            clearing.diverted_at = now
        is_idle = target.in_hand == 0 and target.ready == 0
        if not facts.tap:
            clearing.tapped_at, clearing.are_others_done = None, False
            clearing.clear_at = now - target.in_hand_age if is_idle else clearing.clear_at
        elif clearing.tapped_at is None or facts.tap.held >= TAP_PREFETCH:
            clearing.tapped_at, clearing.are_others_done, clearing.clear_at = now, False, None
        elif is_idle and now - target.in_hand_age >= clearing.tapped_at:
            clearing.are_others_done = True

    def _saw_consumers(self, facts: Facts, target: Target, goal: Goal) -> None:
        serving, now = self.serving, facts.now
        if serving.since is None:
            serving.since = self.progress_at = now
        if counters := facts.counters:
            earlier = 0 if serving.is_new and serving.polls is None else serving.polls
            serving.polled_at = now if earlier is not None and counters.polls > earlier else serving.polled_at
            serving.polls = counters.polls
        is_polled = serving.polled_at is not None and now - serving.polled_at < _POLL_SECONDS
        # A quorum queue counts a worker that polls for as long as it holds a message.
        if target.consumers < serving.consumers and not (goal.is_polled or is_polled):
            serving.departures += 1
            serving.attended_since = None
        serving.consumers = target.consumers
        if not (target.consumers or is_polled):
            serving.attended_since = None
        elif serving.attended_since is None:
            was_there = now == serving.since and not (self.has_deleted or goal.cancelled or serving.is_new)
            serving.attended_since = now - STEADY_SECONDS if was_there else now
            serving.has_seen_any = True

    def _saw_copies(self, facts: Facts, target: Target, goal: Goal) -> None:
        serving, now, drops = self.serving, facts.now, goal.drops
        if serving.untaken_since is not None:
            waited = now - serving.untaken_since
            if drops.ttl is not None and waited >= 0.9 * drops.ttl:
                serving.may_have_expired, serving.portion = True, 1
            elif not target.ready:
                is_prompt = drops.ttl is None or waited < drops.ttl / 4
                serving.portion = min(2 * serving.portion, _LARGEST_PORTION) if is_prompt else 1
                serving.untaken_since = None
        if not target.ready:
            serving.held_bytes, serving.is_full = 0, False
        elif serving.held_bytes is None and facts.counters:
            serving.held_bytes = facts.counters.size
        # What may have expired was not taken, so it is no progress.
        left = facts.waiting + max(target.ready, facts.lent if drops.ttl is not None else 0)
        if serving.least_left is None or left < serving.least_left:
            serving.least_left, self.progress_at = left, now
        if drops.deliveries is not None and serving.first_lent_at is not None:
            self._judge_copies(facts, drops.deliveries, now - serving.first_lent_at, goal)

    def _judge_copies(self, facts: Facts, limit: int, trial: float, goal: Goal) -> None:
        """A message is dropped only after `limit` redeliveries, so fewer in all prove that none was."""
        serving, then = self.serving, self.serving.counters_then
        if serving.are_copies_handled:
            return
        serving.do_copies_fail |= serving.departures > max(self.cancelled, goal.cancelled) + 2
        if counters := facts.counters:
            acknowledged = counters.acknowledged - then.acknowledged
            redelivered = counters.redelivered - then.redelivered
            serving.do_copies_fail |= redelivered >= max(limit, acknowledged + 1)
            is_about_copies = acknowledged > 0 and (serving.is_new or trial >= STATISTICS_SECONDS)
            has_evidence = (
                is_about_copies and redelivered <= acknowledged
            ) or trial >= 2 * STATISTICS_SECONDS
            serving.are_copies_handled = (
                has_evidence and serving.is_steady(facts.now) and not serving.do_copies_fail
            )

    def did(self, action: Action, facts: Facts, result: Carried | bool, now: float) -> None:
        """`facts` are those that it was decided on, and `now` is when it ended."""
        self.last, clearing, serving = action, self.clearing, self.serving
        if isinstance(result, Carried):
            self._carried(action, facts, result, now)
        elif action is Do.RECORD:
            self.recorded_at = self.progress_at = now
        elif action is Do.DIVERT:
            clearing.diverted_at = now
        elif action is Do.TRACE:
            self.has_traced = True
        elif action is Do.STOP_TRACING:
            self.has_traced = False
        elif action is Do.CATCH:
            clearing.catching_since = now
        elif action is Do.STOP_CATCHING:
            clearing.catching_since = None
        elif action in (Do.SWAP, Do.DECLARE):
            self._declared(facts, now)
        elif action is Do.NUDGE:
            serving.has_nudged = result
        elif action in (Do.SETTLE, Do.RECALL):
            self.given -= facts.lent if action is Do.RECALL else 0
            serving.untaken_since, serving.may_have_expired = None, False
            serving.swept_at = None if action is Do.RECALL else serving.swept_at
        elif action is Do.BIND:
            serving.bound_at = self.progress_at = now
        elif action is Do.REMOVE:
            self.failed_removals += not result

    def _declared(self, facts: Facts, now: float) -> None:
        earlier = self.serving
        self.clearing, self.serving = Clearing(), Serving(is_new=True)
        if facts.target:
            self.swaps, self.has_deleted, self.progress_at = self.swaps + 1, True, now
            self.cancelled = max(self.cancelled, facts.target.consumers)
            self.given = 0
        elif earlier.since is not None:
            # It has expired while we waited for its consumers. That wait goes on.
            self.serving.since, self.serving.least_left = earlier.since, earlier.least_left
            self.serving.has_nudged = earlier.has_nudged
        self.declared_at = now

    def _carried(self, action: Action, facts: Facts, carried: Carried, now: float) -> None:
        clearing, serving = self.clearing, self.serving
        self.largest = max(self.largest, carried.largest)
        if not isinstance(action, Carry):
            self.taken_out += carried.messages
            self.taken_out_bytes += carried.size
            if action is Do.EMPTY:
                clearing.rounds += 1
                clearing.since = self.progress_at = now if clearing.rounds == 1 else self.progress_at
            elif clearing.are_others_done and facts.target and not facts.target.ready:
                clearing.clear_at = facts.now
            return
        self.given += carried.messages
        serving.rounds += not facts.backlog
        serving.is_full = carried.is_cut_short
        serving.held_bytes = None if serving.held_bytes is None else serving.held_bytes + carried.size
        if action.most >= facts.waiting and not carried.is_cut_short:
            serving.swept_at = facts.now
        if action.lends and carried.messages:
            serving.untaken_since = serving.untaken_since or facts.now
            if serving.first_lent_at is None:
                serving.first_lent_at = now
                serving.counters_then = (
                    facts.counters if facts.counters and not serving.is_new else Counters()
                )
