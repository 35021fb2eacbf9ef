"""Decide what to do while the target has no consumer: wait for one, or fill it if that is safe."""

from rabbit_setup._model.text import listed
from rabbit_setup._transfers.engine import handover, room, safety
from rabbit_setup._transfers.engine.actions import Action, Do, End, Wait
from rabbit_setup._transfers.engine.facts import STATISTICS_SECONDS
from rabbit_setup._transfers.engine.turn import Turn

_POLLS_UNSEEN = "The broker counts no deliveries, so a worker may poll the old queue unseen."


def await_consumers(turn: Turn) -> Action | None:
    """None if there is nobody to wait for."""
    if not (turn.must_return or safety.must_await_return(turn)):
        is_worth_it = turn.waited < turn.permit.grace and _forbidding(turn)
        return Wait(0.2, "for a consumer") if is_worth_it and not turn.facts.lent else None
    if turn.waited > handover.time_to_return(turn):
        is_failure = turn.must_return or turn.serving.trial or _forbidding(turn)
        return handover.give_up(turn, handover.absence(turn)) if is_failure else None
    if action := _meanwhile(turn):
        return action
    return Do.NUDGE if handover.is_time_to_nudge(turn) else Wait(0.1, "for its consumers to come back")


def _meanwhile(turn: Turn) -> Action | None:
    if turn.facts.lent and turn.drops.unattended:
        return Do.RECALL
    if safety.must_guard(turn):
        return guard(turn)
    if not turn.goal.is_polled:
        return None
    # A worker's polls show only seconds later, and it need not go without work until then.
    return Do.UNTAP if turn.facts.tap else room.next_portion(turn, is_trusted=False)


def guard(turn: Turn) -> Action | None:
    """Keep the queue empty, so that it has nothing to drop."""
    tap = turn.facts.tap
    if turn.target.bindings:
        return Do.DIVERT
    if not tap:
        return Do.TAP
    return Do.FORWARD if tap.held else None


def _forbidding(turn: Turn) -> list[str]:
    """Leave to lose messages does not cover those that the old queue's consumers would handle."""
    return [] if turn.permit.may_lose and not turn.facts.old_consumers else safety.threats(turn)


def fill(turn: Turn) -> Action:
    facts, name = turn.facts, turn.goal.name
    if facts.lent:
        return Do.RECALL
    if threats := _forbidding(turn):
        reason = f"{name} has no consumer, and its {listed(threats)} could drop messages."
        is_a_guess = safety.may_leave_a_poller(turn) and not facts.old_consumers
        if not turn.is_replacement:
            hint = f" {_POLLS_UNSEEN} {handover.ACCEPT}" if is_a_guess else ""
            return End("paused", f"{reason} Start its consumers, and run this again.{hint}")
        reason += f" {_POLLS_UNSEEN}" if is_a_guess else ""
        return handover.give_up(turn, f"{reason} {handover.ACCEPT}", is_worth_undoing=not turn.past.given)
    if (young := safety.seconds_until_durable(turn)) > 0 and (facts.waiting or facts.bindings_elsewhere):
        return Wait(young, "for the new queue to be safe on disk")
    order = room.all_that_fits(turn)
    if facts.waiting and not order and not handover.is_swept(turn):
        is_size_due = facts.counters and turn.drops.size is not None and turn.serving.held_bytes is None
        if is_size_due and turn.waited < STATISTICS_SECONDS:
            return Wait(0.5, "for the statistics to show its size")
        reason = f"{name} is full. Let consumers drain it, or raise its limit."
        return End("stuck" if turn.is_replacement else "paused", reason)
    return handover.hand_over(turn, order, may_bind=True)
