"""All that one decision about the target rests on."""

from dataclasses import dataclass

from rabbit_setup._transfers.engine.facts import Facts, Goal, Permit, Target
from rabbit_setup._transfers.engine.history import History


@dataclass
class Turn:
    facts: Facts
    target: Target
    goal: Goal
    permit: Permit
    past: History

    def __post_init__(self) -> None:
        goal, past, now = self.goal, self.past, self.facts.now
        self.drops, self.serving = goal.drops, past.serving
        self.is_replacement = goal.job == "replace"
        self.is_attended = past.serving.attendance.since is not None
        self.is_steady = past.serving.attendance.is_steady(now)
        self.is_bound = past.serving.bound_at is not None
        self.waited = 0 if past.serving.since is None else now - past.serving.since
        """Since the run first saw the queue as it is to be."""
        self.cancelled = max(past.cancelled, goal.cancelled, goal.is_polled and past.has_deleted)
        self.expects_consumers = bool(
            self.cancelled or goal.is_polled or past.serving.attendance.has_seen_any
        )
        self.must_return = bool(self.cancelled) and self.permit.may_interrupt and not goal.why_back
        """Without them, the replacement is undone."""
