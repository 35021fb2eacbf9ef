"""Decide how the target gets its messages and then its bindings, so that it drops none."""

from dataclasses import dataclass

from rabbit_setup._kinds.queue import is_quorum
from rabbit_setup._model.plan import LOSES_MESSAGES
from rabbit_setup._model.text import listed
from rabbit_setup._transfers.engine.actions import Action, Carry, Do, End, GoBack, Wait
from rabbit_setup._transfers.engine.facts import (
    IN_FLIGHT_SECONDS,
    NEW_QUEUE_SECONDS,
    STEADY_SECONDS,
    Facts,
    Goal,
    Permit,
    Target,
)
from rabbit_setup._transfers.engine.history import History

_NEARLY_EMPTY = 100
_ROUNDS = 5
"""After so many, the bindings go over although the source has not run empty."""
_ON_TRIAL = 100
"""The most copies that are ready in the target while their originals are kept."""
_MOST_LENT = 20_000
_LONG_TTL_SECONDS = 3600
_SILENT_SECONDS = 10
"""Many clients pause for 5 s before they try again."""
_REMOVALS = 30
_ACCEPT = f"To go on all the same, add --allow {LOSES_MESSAGES}."
COPIES_DIFFER = (
    "A moved message is a copy, which comes through another exchange. "
    "Its first one is in the header rabbit-setup-exchange."
)


def serve(facts: Facts, target: Target, goal: Goal, permit: Permit, past: History) -> Action:
    turn = _Turn(facts, target, goal, permit, past)
    if facts.lent and past.serving.may_have_expired:
        return Do.RECALL
    if turn.copies_fail and not permit.may_lose:
        return turn.leave_copies()
    if not turn.is_attended and (action := turn.await_consumers()):
        return action
    if facts.tap:
        return Do.FORWARD if facts.tap.held and past.last is not Do.FORWARD else Do.UNTAP
    return turn.with_consumers() if turn.is_attended else turn.without_consumers()


@dataclass
class _Turn:
    facts: Facts
    target: Target
    goal: Goal
    permit: Permit
    past: History

    def __post_init__(self) -> None:
        goal, past, now = self.goal, self.past, self.facts.now
        self.drops, self.serving = goal.drops, past.serving
        self.is_attended = past.serving.attended_since is not None
        self.is_bound = past.serving.bound_at is not None
        self.waited = now - (past.serving.since or now)
        # A run that resumes a replacement does not know how old the queue is.
        born = past.declared_at or (past.serving.since if goal.job == "replace" else None)
        self.youth = born + NEW_QUEUE_SECONDS - now if born and is_quorum(goal.queue) else 0
        """How long it is until the target is safe on disk."""
        self.expected = max(past.cancelled, goal.cancelled, goal.is_polled and past.has_deleted)
        """The consumers that we have taken away."""
        self.copies_fail = self.drops.deliveries is not None and (
            past.serving.do_copies_fail or past.have_copies_failed
        )

    # With no consumer on the target.

    def threats(self) -> list[str]:
        facts, past, drops = self.facts, self.past, self.drops
        if self.is_bound:
            # What is left is as any message that comes from now on. It only must not push another out.
            return []
        if facts.old_consumers:
            return drops.unattended
        our_doing = drops.unattended if self.expected else self.goal.tighter
        held = self.serving.held_bytes
        size = None if facts.size is None or held is None else facts.size + held
        total = facts.waiting + self.target.ready
        is_fed = past.has_received and (
            facts.bindings_elsewhere or self.target.bindings or past.has_seen_by_name
        )
        if not (facts.waiting or facts.bindings_elsewhere):
            return []
        return drops.threats(our_doing, total, size or 0, is_receiving=bool(is_fed))

    def await_consumers(self) -> Action | None:
        """None if there is nobody to wait for."""
        facts, goal, permit = self.facts, self.goal, self.permit
        is_risky = bool(self.threats()) and not (permit.may_lose and not facts.old_consumers)
        if facts.lent and (self.drops.unattended or goal.job != "replace"):
            return Do.RECALL
        if goal.job != "replace":
            return Wait(0.2, "for a consumer") if is_risky and self.waited < permit.grace else None
        is_watched = permit.may_interrupt and not goal.why_back
        if not (
            self.expected and (is_watched or is_risky or (self.drops.unattended and not permit.may_lose))
        ):
            return Do.RECALL if facts.lent else None
        if self.waited > permit.patience:
            return (
                self.give_up(self.absence()) if is_watched or is_risky else Do.RECALL if facts.lent else None
            )
        if self.drops.unattended and not self.is_bound:
            # What comes by name cannot be led elsewhere, so we take it until somebody else does.
            if self.target.bindings:
                return Do.DIVERT
            if not facts.tap or facts.tap.held:
                return Do.FORWARD if facts.tap else Do.TAP
        elif goal.is_polled and facts.waiting and (room := self.room(is_trusted=False)):
            # Its polls show only seconds later, and it need not go without work until then.
            return room
        if not self.serving.has_nudged and self.is_time_to_nudge():
            return Do.NUDGE
        return Wait(0.1, "for its consumers to come back")

    def is_time_to_nudge(self) -> bool:
        is_due = self.waited >= min(_SILENT_SECONDS, self.permit.patience / 3)
        return is_due and self.permit.may_interrupt and self.past.last is not Do.NUDGE

    def absence(self) -> str:
        if not self.serving.has_seen_any:
            return f"The consumers of {self.goal.name} did not come back in {self.permit.patience:g} s."
        hint = f" {COPIES_DIFFER}" if self.past.given or self.serving.first_lent_at else ""
        return f"The consumers of {self.goal.name} came back and were thrown out again.{hint}"

    def without_consumers(self) -> Action:
        facts, goal = self.facts, self.goal
        if (threats := self.threats()) and (not self.permit.may_lose or facts.old_consumers):
            reason = f"{goal.name} has no consumer, and its {listed(threats)} could drop messages."
            if goal.job != "replace":
                return End("paused", f"{reason} Start its consumers, and run this again.")
            return self.give_up(f"{reason} {_ACCEPT}", is_worth_undoing=not self.past.given)
        if self.youth > 0 and (facts.waiting or facts.bindings_elsewhere):
            return Wait(self.youth, "for the new queue to be safe on disk")
        room = self.room_at_once()
        if facts.waiting and not room and not self.is_swept():
            reason = f"{goal.name} is full. Let consumers drain it, or raise its limit."
            return End("stuck" if goal.job == "replace" else "paused", reason)
        return self.hand_over(room, may_bind=True)

    def room_at_once(self) -> Carry | None:
        """All that fits."""
        drops, most, size = self.drops, self.facts.waiting, None
        if drops.refuses_when_full or not self.permit.may_lose:
            most = most if drops.length is None else min(most, drops.length - self.target.ready)
            if drops.size is not None:
                size = 0 if self.serving.held_bytes is None else drops.size - self.serving.held_bytes
        return self.within(most, size, lends=False)

    def within(self, most: int, size: int | None, *, lends: bool) -> Carry | None:
        """A message that is taken in vain counts as delivered, so bytes are first turned into a number."""
        if size is not None:
            largest = self.past.largest
            most = min(most, max(size // largest, 1) if largest else 1) if size > 0 else 0
        return Carry(most, size, lends) if most > 0 and not self.serving.is_full else None

    # With consumers.

    def with_consumers(self) -> Action:
        facts, drops, serving, permit = self.facts, self.drops, self.serving, self.permit
        is_steady = serving.is_steady(facts.now)
        is_needed = (drops.is_possible or not self.goal.why_back) and not self.is_bound
        if is_needed and not is_steady and self.waited > permit.patience + STEADY_SECONDS:
            return self.give_up(self.absence())
        is_overdue = facts.now - self.past.progress_at > max(
            permit.patience, 5 * STEADY_SECONDS * bool(facts.lent)
        )
        if (
            permit.may_lose
            and is_steady
            and (is_overdue or drops.is_too_quick or self.waited > permit.patience)
        ):
            return Do.SETTLE if facts.lent else self.hand_over(self.room_at_once(), may_bind=True)
        if drops.is_too_quick and not permit.may_lose and facts.waiting:
            return self.give_up(
                f"The message-ttl of {self.goal.name} is too short to refill it safely. {_ACCEPT}"
            )
        is_blind = drops.deliveries is not None and facts.counters is None
        if is_blind and facts.waiting and not permit.may_lose:
            reason = (
                "The broker counts no deliveries, "
                f"so nothing would show the delivery limit of {self.goal.name}"
            )
            return self.give_up(f"{reason} dropping copies. {_ACCEPT}")
        is_sound = self.youth <= 0 and (is_steady or not drops.is_possible)
        is_trusted = is_sound and (drops.deliveries is None or serving.are_copies_handled or is_blind)
        if facts.lent and is_trusted and (not self.is_timed() or serving.untaken_since is None):
            return Do.SETTLE
        if self.goal.job == "replace" and self.target.bindings and drops.is_possible and not is_sound:
            # Its application has bound it. Until we do, each message would come twice.
            return Do.DIVERT if self.past.last is not Do.DIVERT else Wait(0.1, "for its consumers")
        if is_overdue and (facts.waiting or facts.lent or facts.bindings_elsewhere) and not self.is_swept():
            return self.stalled()
        return self.hand_over(self.room(is_trusted=is_trusted), may_bind=is_sound)

    def is_timed(self) -> bool:
        """Whether a message may expire just because we have put others before it."""
        ttl = self.drops.ttl
        return ttl is not None and (ttl < _LONG_TTL_SECONDS or "message-ttl" in self.goal.tighter)

    def room(self, *, is_trusted: bool) -> Carry | None:
        """Half of a limit is left for what comes by itself."""
        drops, ready, most, size = self.drops, self.target.ready, self.facts.waiting, None
        if drops.length is not None:
            most = min(most, max(drops.length // 2 - ready, int(not ready and drops.length > 0)))
        if drops.size is not None:
            held = self.serving.held_bytes
            size = (
                0
                if held is None
                else drops.size // 2 - held
                if ready
                else max(drops.size // 2, self.past.largest)
            )
        if self.is_timed():
            most = min(most, 0 if ready else self.serving.portion)
        if not is_trusted:
            most = min(most, _ON_TRIAL - ready, _MOST_LENT - self.facts.lent)
        return self.within(most, size, lends=self.is_timed() or not is_trusted)

    def stalled(self) -> Action:
        if self.facts.lent:
            return Do.RECALL
        if (
            not (self.past.has_deleted or self.goal.cancelled)
            and self.goal.why_back
            and (room := self.room_at_once())
        ):
            # The queue and its consumers are as they were, so the messages are no worse off in it.
            return self.hand_over(room, may_bind=True)
        reason = f"The consumers of {self.goal.name} do not make room for what waits. {_ACCEPT}"
        return self.give_up(
            reason, is_worth_undoing=bool(self.goal.back and not self.goal.back.drops.unattended)
        )

    def leave_copies(self) -> Action:
        facts, goal = self.facts, self.goal
        if facts.lent:
            return Do.RECALL
        reason = (
            f"The consumers of {goal.name} fail on moved messages, which its delivery limit would drop. "
            f"{COPIES_DIFFER}"
        )
        if goal.job != "replace":
            return End("stuck", reason)
        if goal.back and self.permit.may_interrupt:
            return GoBack(reason)
        # New messages are no copies, so the application can go on with those.
        if facts.tap:
            return Do.UNTAP
        may_bind = (
            facts.bindings_elsewhere and not self.drops.unattended and self.serving.first_lent_at is None
        )
        return Do.BIND if may_bind else End("stuck", reason)

    # For both.

    def is_swept(self) -> bool:
        """A source that publishers reach by name never stays empty.

        One full round after the bindings is enough.
        """
        serving, facts = self.serving, self.facts
        if self.goal.job == "replace" or facts.bindings_elsewhere or serving.swept_at is None:
            return False
        return serving.bound_at is None or serving.swept_at >= serving.bound_at + IN_FLIGHT_SECONDS

    def hand_over(self, room: Carry | None, *, may_bind: bool) -> Action:
        facts, serving = self.facts, self.serving
        if facts.bindings_elsewhere and may_bind and not facts.lent and self.has_caught_up(room):
            return Do.BIND
        is_drawn_out = self.past.last is not None and isinstance(self.past.last, Carry) and facts.waiting < 10
        if room and (facts.lent or not self.is_swept()) and not (is_drawn_out and room.lends):
            return room
        if facts.lent or facts.bindings_elsewhere or (facts.waiting and not self.is_swept()):
            return Wait(0.05, "for its consumers to take what it has")
        if serving.bound_at is not None and (late := serving.bound_at + IN_FLIGHT_SECONDS - facts.now) > 0:
            return Wait(late if not self.is_attended else min(late, 0.2), "for messages on their way")
        return self.finish()

    def has_caught_up(self, room: Carry | None) -> bool:
        """Whether what is left fits into the target at once, ahead of the next live message."""
        facts, drops = self.facts, self.drops
        if facts.backlog:
            return False
        if self.is_attended and (drops.by_amount or self.is_timed()) and not self.permit.may_lose:
            is_roomy = not self.target.ready or not self.is_timed()
            has_room = room.most >= facts.waiting if room else self.target.ready <= (drops.length or 0) // 2
            return is_roomy and has_room and (bool(room) or not facts.waiting)
        return (
            facts.waiting == 0
            or (facts.waiting < _NEARLY_EMPTY and self.serving.rounds > 0)
            or self.serving.rounds >= _ROUNDS
        )

    def finish(self) -> Action:
        goal, past, permit = self.goal, self.past, self.permit
        if goal.job != "replace":
            return End("done")
        if self.expected and permit.may_interrupt and not goal.why_back:
            is_steady = self.serving.is_steady(self.facts.now)
            are_all_back = max(self.target.consumers, 1) >= self.expected
            if not is_steady and self.waited > permit.patience + STEADY_SECONDS:
                return self.give_up(self.absence())
            if not is_steady or not (are_all_back or self.waited > permit.patience):
                is_due = not are_all_back and not self.serving.has_nudged and self.is_time_to_nudge()
                return Do.NUDGE if is_due else Wait(0.2, "for its consumers to stay")
        if past.failed_removals >= _REMOVALS:
            return End("stuck", f"The holding queues of {goal.name} do not run empty.")
        return Wait(0.5, "for the holding queues to run empty") if past.last is Do.REMOVE else Do.REMOVE

    def give_up(self, reason: str, *, is_worth_undoing: bool = True) -> Action:
        if self.facts.lent:
            return Do.RECALL
        if self.goal.job != "replace":
            return End("paused", reason)
        may_undo = self.permit.may_interrupt or not self.target.consumers
        return GoBack(reason) if is_worth_undoing and may_undo else End("stuck", reason)
