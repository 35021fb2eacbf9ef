"""The end of a transfer: the last messages, the bindings and the clean-up; or giving up."""

from rabbit_setup._model.plan import LOSES_MESSAGES
from rabbit_setup._transfers.engine import safety
from rabbit_setup._transfers.engine.actions import Action, Carry, Do, End, GoBack, Wait
from rabbit_setup._transfers.engine.facts import IN_FLIGHT_SECONDS, STATISTICS_SECONDS, STEADY_SECONDS
from rabbit_setup._transfers.engine.turn import Turn

_NEARLY_EMPTY = 100
_ROUNDS = 5
"""After so many, the bindings go over although the source has not run empty."""
_TRICKLE = 10
_SILENT_SECONDS = 10
"""Many clients pause for 5 s before they try again."""
_REMOVALS = 30
ACCEPT = f"To go on all the same, add --allow {LOSES_MESSAGES}."
COPIES_DIFFER = (
    "A moved message is a copy, which comes through another exchange. "
    "Its first one is in the header rabbit-setup-exchange."
)


def hand_over(turn: Turn, room: Carry | None, *, may_bind: bool) -> Action:
    facts = turn.facts
    if facts.bindings_elsewhere and may_bind and not facts.lent and has_caught_up(turn, room):
        return Do.BIND
    # Lending each message as it comes would leave no moment at which all have been taken.
    is_trickle = isinstance(turn.past.last, Carry) and facts.waiting < _TRICKLE
    if room and (facts.lent or not is_swept(turn)) and not (is_trickle and room.lends):
        return room
    if facts.lent or facts.bindings_elsewhere or (facts.waiting and not is_swept(turn)):
        return Wait(0.05, "for its consumers to take what it has")
    if (late := safety.seconds_in_flight(turn)) > 0:
        return Wait(min(late, 0.2) if turn.is_attended else late, "for messages on their way")
    return _finish(turn) if turn.is_replacement else End("done")


def is_swept(turn: Turn) -> bool:
    """A source that publishers reach by name never stays empty. One full round after the bindings will do."""
    serving = turn.serving
    if turn.is_replacement or turn.facts.bindings_elsewhere or serving.swept_at is None:
        return False
    return serving.bound_at is None or serving.swept_at >= serving.bound_at + IN_FLIGHT_SECONDS


def has_caught_up(turn: Turn, room: Carry | None) -> bool:
    """Whether what is left fits into the target at once, ahead of the next live message."""
    facts, ready, rounds = turn.facts, turn.target.ready, turn.serving.rounds
    if facts.backlog:
        return False
    is_timed = turn.is_attended and safety.is_timed(turn)
    if turn.permit.may_lose or not (turn.drops.by_amount or is_timed):
        return not facts.waiting or rounds >= (1 if facts.waiting < _NEARLY_EMPTY else _ROUNDS)
    if is_timed and ready:
        return False
    if facts.waiting:
        return room is not None and room.most >= facts.waiting
    return not turn.is_attended or ready <= (turn.drops.length or 0) // 2


def _finish(turn: Turn) -> Action:
    if turn.must_return:
        if has_waited_in_vain(turn):
            return give_up(turn, absence(turn))
        are_all_back = max(turn.target.consumers, 1) >= turn.cancelled
        if not turn.is_steady or not (are_all_back or turn.waited > turn.permit.patience):
            is_due = not are_all_back and is_time_to_nudge(turn)
            return Do.NUDGE if is_due else Wait(0.2, "for its consumers to stay")
    if turn.past.failed_removals >= _REMOVALS:
        return End("stuck", f"The holding queues of {turn.goal.name} do not run empty.")
    return Wait(0.5, "for the holding queues to run empty") if turn.past.last is Do.REMOVE else Do.REMOVE


def time_to_return(turn: Turn) -> float:
    """Polls show only in the statistics, which lag."""
    return turn.permit.patience + (STATISTICS_SECONDS if turn.goal.is_polled else 0)


def has_waited_in_vain(turn: Turn) -> bool:
    return not turn.is_steady and turn.waited > time_to_return(turn) + STEADY_SECONDS


def is_time_to_nudge(turn: Turn) -> bool:
    is_due = turn.waited >= min(_SILENT_SECONDS, turn.permit.patience / 3) and not turn.serving.has_nudged
    return is_due and turn.permit.may_interrupt and turn.past.last is not Do.NUDGE


def absence(turn: Turn) -> str:
    if not turn.serving.attendance.has_seen_any:
        return f"The consumers of {turn.goal.name} did not come back in {turn.permit.patience:g} s."
    hint = f" {COPIES_DIFFER}" if turn.past.given or turn.serving.trial else ""
    return f"The consumers of {turn.goal.name} came back and were thrown out again.{hint}"


def give_up(turn: Turn, reason: str, *, is_worth_undoing: bool = True) -> Action:
    if turn.facts.lent:
        return Do.RECALL
    if not turn.is_replacement:
        return End("paused", reason)
    may_undo = turn.permit.may_interrupt or not turn.target.consumers
    return GoBack(reason) if is_worth_undoing and may_undo else End("stuck", reason)
