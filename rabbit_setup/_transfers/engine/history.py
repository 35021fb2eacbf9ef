"""What one run has seen and done. A later run begins with none of it, and loses only time by that."""

from dataclasses import dataclass, field, replace

from rabbit_setup._transfers.engine.actions import Action, Carried, Carry, Do
from rabbit_setup._transfers.engine.attendance import Attendance
from rabbit_setup._transfers.engine.facts import Counters, Facts, Goal, Target
from rabbit_setup._transfers.engine.phases import Clearing, Serving
from rabbit_setup._transfers.engine.trial import Trial

_RESTARTS = 2
"""So many consumers may leave for reasons of their own."""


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
    """On the way that was given up."""
    taken_out: int = 0
    taken_out_bytes: int = 0
    given: int = 0
    largest: int = 0
    """The size of the largest message so far."""
    failed_removals: int = 0
    clearing: Clearing = field(default_factory=Clearing)
    serving: Serving = field(default_factory=Serving)

    @property
    def is_fed_by_name(self) -> bool:
        return self.has_seen_by_name or self.has_seen_dead_letter

    def turn_back(self, now: float) -> None:
        self.have_copies_failed |= self.serving.do_copies_fail
        self.progress_at, self.swaps = now, 0
        self.clearing, self.serving = Clearing(), Serving()

    def saw(self, facts: Facts, goal: Goal) -> None:
        if tap := facts.tap:
            self.has_seen_by_name |= tap.has_seen_by_name
            self.has_seen_dead_letter |= tap.has_seen_dead_letter
        is_fed = goal.job == "replace" and (facts.arriving > 0 or self.is_fed_by_name)
        self.has_received |= is_fed or bool(facts.counters and facts.counters.is_receiving)
        if facts.record != "ready" or not (target := facts.target):
            return
        if goal.is_met_by(target):
            self._saw_new(facts, target, goal)
        else:
            if self.clearing.since is None:
                self.clearing.since = self.progress_at = facts.now
            self.clearing.saw(facts, target)

    def _saw_new(self, facts: Facts, target: Target, goal: Goal) -> None:
        serving, now = self.serving, facts.now
        serving.attendance.saw(now, target.consumers, facts.counters, is_polled=goal.is_polled)
        if serving.since is None:
            serving.since = self.progress_at = now
            if not (self.has_deleted or goal.cancelled or serving.is_new):
                serving.attendance.presume_steady()
        serving.saw(facts, target, goal.drops)
        # What may have expired was not taken, so it is no progress.
        left = facts.waiting + max(target.ready, facts.lent if goal.drops.ttl is not None else 0)
        if serving.least_left is None or left < serving.least_left:
            serving.least_left, self.progress_at = left, now
        if serving.trial and goal.drops.is_possible and not serving.are_copies_handled:
            self._judge_copies(serving.trial, facts, goal)

    def _judge_copies(self, trial: Trial, facts: Facts, goal: Goal) -> None:
        serving, counters = self.serving, facts.counters
        counters = counters and replace(counters, acknowledged=counters.acknowledged - serving.taken_by_us)
        if serving.attendance.departures > max(self.cancelled, goal.cancelled) + _RESTARTS or (
            counters and trial.shows_failure(counters, facts.now, goal.drops.deliveries)
        ):
            serving.do_copies_fail = True
        elif counters and serving.attendance.is_steady(facts.now) and not serving.do_copies_fail:
            serving.are_copies_handled = trial.shows_success(counters, facts.now, facts.lent)

    def did(self, action: Action, facts: Facts, result: Carried | bool, now: float) -> None:
        """`facts` are those that it was decided on, and `now` is when it ended."""
        self.last, clearing, serving = action, self.clearing, self.serving
        if isinstance(result, Carried):
            self.largest = max(self.largest, result.largest)
            if isinstance(action, Carry):
                self._gave(action, facts, result, now)
            else:
                self._took(action, facts, result, now)
        elif action is Do.RECORD:
            self.recorded_at = self.progress_at = now
        elif action is Do.DIVERT:
            clearing.diverted_at = now
        elif action in (Do.TRACE, Do.STOP_TRACING):
            self.has_traced = action is Do.TRACE
        elif action in (Do.CATCH, Do.STOP_CATCHING):
            clearing.catching_since = now if action is Do.CATCH else None
        elif action in (Do.SWAP, Do.DECLARE):
            self._declared(facts, now)
        elif action is Do.NUDGE:
            serving.has_nudged = result
        elif action is Do.SETTLE:
            serving.untaken_since, serving.may_be_dropped = None, False
        elif action is Do.RECALL:
            self.given -= facts.lent
            serving.recalled(now)
        elif action is Do.BIND:
            serving.bound_at = self.progress_at = now
        elif action is Do.REMOVE:
            self.failed_removals += not result

    def _declared(self, facts: Facts, now: float) -> None:
        earlier = self.serving
        self.clearing, self.serving = Clearing(), Serving(is_new=True, attendance=Attendance(polls=0))
        if facts.target:
            self.swaps, self.has_deleted, self.progress_at = self.swaps + 1, True, now
            self.cancelled = max(self.cancelled, facts.target.consumers)
            self.given = 0
        elif earlier.since is not None:
            # It has expired while we waited for its consumers. That wait goes on.
            self.serving.since, self.serving.least_left = earlier.since, earlier.least_left
            self.serving.has_nudged = earlier.has_nudged
        self.declared_at = now

    def _took(self, action: Action, facts: Facts, carried: Carried, now: float) -> None:
        clearing = self.clearing
        self.taken_out += carried.messages
        if self.serving.since is not None:
            self.serving.taken_by_us += carried.messages
        self.taken_out_bytes += carried.size
        if action is Do.EMPTY:
            clearing.rounds += 1
            if clearing.rounds == 1:
                # However long the backlog took, the consumers still get their time to finish.
                clearing.since = self.progress_at = now
        elif clearing.are_others_done and facts.target and not facts.target.ready:
            clearing.clear_at = facts.now

    def _gave(self, order: Carry, facts: Facts, carried: Carried, now: float) -> None:
        serving = self.serving
        self.given += carried.messages
        serving.gave(order, facts, carried)
        if order.lends and carried.messages and not serving.trial:
            then = facts.counters if facts.counters and not serving.is_new else Counters()
            has_only_copies = serving.is_new and serving.bound_at is None and not self.is_fed_by_name
            serving.trial = Trial(now, then, has_only_copies)
