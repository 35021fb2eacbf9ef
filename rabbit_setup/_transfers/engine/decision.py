"""The next action of a transfer. Going on, resuming and going back differ only in the goal."""

from rabbit_setup._transfers.engine.actions import Action, Do, End, Wait
from rabbit_setup._transfers.engine.clearing import catch_then_swap, clear_and_swap
from rabbit_setup._transfers.engine.facts import BY_NAME_SECONDS, NEW_QUEUE_SECONDS, Facts, Goal, Permit
from rabbit_setup._transfers.engine.history import History
from rabbit_setup._transfers.engine.serving import serve
from rabbit_setup._transfers.engine.turn import Turn

_LAST_RESORT_SECONDS = 90
"""Beyond the patience. It ends what no other deadline does, such as a client that undoes our steps."""


def decide(facts: Facts, goal: Goal, permit: Permit, past: History) -> Action:
    if facts.fault:
        return End("stuck", facts.fault)
    if facts.now - past.progress_at > permit.patience + _LAST_RESORT_SECONDS:
        return End("stuck", f"The transfer to {goal.name} makes no progress.")
    if goal.job == "retire":
        return _retire(facts, permit, past)
    if facts.record != "ready":
        return _record(facts, past)
    target = facts.target
    if target is None and facts.lent:
        return Do.RECALL
    if target is None:
        return Do.DECLARE if goal.job == "replace" else End("paused", f"{goal.name} is gone.")
    if target.has_no_leader:
        return _declare_again(facts, goal, permit, past)
    is_met = goal.is_met_by(target)
    # The catch is for the time in which the queue is absent. At any other, it only doubles messages.
    if facts.is_catching and (is_met or past.clearing.catching_since is None):
        unseen = seconds_until_known(facts, past)
        return Wait(unseen, "for every node to see the queue") if unseen > 0 else Do.STOP_CATCHING
    if not is_met:
        return clear_and_swap(facts, target, goal, permit, past)
    return Do.STOP_TRACING if facts.is_tracing else serve(Turn(facts, target, goal, permit, past))


def seconds_until_known(facts: Facts, past: History) -> float:
    """A node that does not know the new queue yet drops what is published to it by name."""
    return 0 if past.declared_at is None else past.declared_at + BY_NAME_SECONDS - facts.now


def _declare_again(facts: Facts, goal: Goal, permit: Permit, past: History) -> Action:
    if past.swaps:
        return End("stuck", f"{goal.name} has no leader.")
    catching_since = past.clearing.catching_since
    if catching_since is not None and (late := catching_since + BY_NAME_SECONDS - facts.now) > 0:
        return Wait(late, "for messages on their way")
    return catch_then_swap(permit, past)


def _record(facts: Facts, past: History) -> Action:
    if past.recorded_at is None:
        return Do.RECORD
    young = past.recorded_at + NEW_QUEUE_SECONDS - facts.now
    return Wait(young, "for the holding queues to be safe on disk") if young > 0 else Do.OPEN


def _retire(facts: Facts, permit: Permit, past: History) -> Action:
    """REMOVE deletes the queues only if they stay empty for as long as statistics can lag."""
    if past.failed_removals:
        return End("paused", "it is not proved idle")
    if facts.old_consumers:
        return End("paused", "it has consumers")
    if facts.waiting:
        return End("paused", "it holds messages")
    if reason := facts.fed_by or (None if permit.may_lose else facts.reached_by):
        return End("paused", reason)
    return Do.REMOVE
