"""Decide how the target gets its messages and then its bindings, so that it drops none."""

from rabbit_setup._transfers.engine import room, safety, unattended
from rabbit_setup._transfers.engine.actions import Action, Do, End, GoBack, Wait
from rabbit_setup._transfers.engine.facts import STEADY_SECONDS
from rabbit_setup._transfers.engine.handover import (
    ACCEPT,
    COPIES_DIFFER,
    absence,
    give_up,
    hand_over,
    has_waited_in_vain,
    is_swept,
)
from rabbit_setup._transfers.engine.trial import LONGEST_TRIAL_SECONDS
from rabbit_setup._transfers.engine.turn import Turn


def serve(turn: Turn) -> Action:
    facts = turn.facts
    if facts.lent and turn.serving.may_be_dropped:
        return Do.RECALL
    if safety.must_rescue(turn):
        return unattended.guard(turn) or Wait(0.05, "for its consumers to hand back what they hold")
    if not turn.permit.may_lose and safety.do_copies_fail(turn):
        return _leave_copies(turn)
    if not turn.is_attended and (action := unattended.await_consumers(turn)):
        return action
    if facts.tap:
        return Do.FORWARD if facts.tap.held and turn.past.last is not Do.FORWARD else Do.UNTAP
    return _with_consumers(turn) if turn.is_attended else unattended.fill(turn)


def _with_consumers(turn: Turn) -> Action:
    facts, drops, permit = turn.facts, turn.drops, turn.permit
    are_needed = (drops.is_possible or not turn.goal.why_back) and not turn.is_bound
    if are_needed and has_waited_in_vain(turn):
        return give_up(turn, absence(turn))
    if permit.may_lose and turn.is_steady and (drops.is_too_quick or turn.waited > permit.patience):
        return Do.SETTLE if facts.lent else hand_over(turn, room.all_that_fits(turn), may_bind=True)
    if not permit.may_lose and facts.waiting and (reason := _why_unsafe(turn)):
        return give_up(turn, f"{reason} {ACCEPT}")
    may_bind, is_trusted = safety.may_have_bindings(turn), safety.may_have_originals(turn)
    if facts.lent and is_trusted and not (safety.is_timed(turn) and turn.serving.untaken_since is not None):
        return Do.SETTLE
    if turn.is_replacement and turn.target.bindings and drops.is_possible and not may_bind:
        # Its application has bound it. Until we do, each message would come twice.
        return Do.DIVERT if turn.past.last is not Do.DIVERT else Wait(0.1, "for its consumers")
    if _is_stalled(turn):
        return _stalled(turn)
    portion = room.next_portion(turn, is_trusted=is_trusted)
    return hand_over(turn, portion, may_bind=may_bind and not safety.must_try_copies_first(turn))


def _why_unsafe(turn: Turn) -> str | None:
    if turn.drops.is_too_quick:
        return f"The message-ttl of {turn.goal.name} is too short to refill it safely."
    if safety.is_blind_to_failures(turn):
        return (
            "The broker counts no deliveries, "
            f"so nothing would show the delivery limit of {turn.goal.name} dropping copies."
        )
    return None


def _is_stalled(turn: Turn) -> bool:
    """The time in which consumers come back, or in which copies are on trial, does not count."""
    facts, serving = turn.facts, turn.serving
    if not (turn.is_steady and (facts.waiting or facts.lent or facts.bindings_elsewhere)) or is_swept(turn):
        return False
    steady_at = (serving.attendance.since or 0) + STEADY_SECONDS
    trial_end = serving.trial.since + LONGEST_TRIAL_SECONDS + STEADY_SECONDS if serving.trial else 0
    idle_since = max(turn.past.progress_at, steady_at)
    return facts.now > max(idle_since + turn.permit.patience, trial_end)


def _stalled(turn: Turn) -> Action:
    goal = turn.goal
    if turn.facts.lent:
        return Do.RECALL
    is_as_it_was = goal.why_back and not (turn.past.has_deleted or goal.cancelled)
    if is_as_it_was and (order := room.all_that_fits(turn)):
        # Its consumers were never disturbed, so the messages are no worse off in it.
        return hand_over(turn, order, may_bind=True)
    reason = f"The consumers of {goal.name} do not make room for what waits. {ACCEPT}"
    return give_up(turn, reason, is_worth_undoing=bool(goal.back and not goal.back.drops.unattended))


def _leave_copies(turn: Turn) -> Action:
    facts, goal, drops = turn.facts, turn.goal, turn.drops
    if facts.lent:
        return Do.RECALL
    limit = "delivery limit" if drops.deliveries is not None else drops.unattended[0]
    reason = (
        f"The consumers of {goal.name} fail on moved messages, which its {limit} would drop. {COPIES_DIFFER}"
    )
    if not turn.is_replacement:
        return End("stuck", reason)
    if goal.back and turn.permit.may_interrupt:
        return GoBack(reason)
    # New messages are no copies, so the application can go on with those, in a queue that has had none.
    if facts.bindings_elsewhere and not turn.serving.trial and not has_waited_in_vain(turn):
        if not turn.is_attended and (action := unattended.guard(turn)):
            return action
        if facts.tap and turn.is_attended:
            return Do.UNTAP
        return Do.BIND if safety.may_have_bindings(turn) else Wait(0.1, "for its consumers to come back")
    return Do.UNTAP if facts.tap else End("stuck", reason)
