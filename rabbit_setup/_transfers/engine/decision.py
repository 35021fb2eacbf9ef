"""The next action of a transfer. Going on, resuming and going back differ only in the goal."""

from rabbit_setup._kinds import is_current
from rabbit_setup._transfers.engine.actions import Action, Do, End, Wait
from rabbit_setup._transfers.engine.clearing import clear_and_swap
from rabbit_setup._transfers.engine.facts import BY_NAME_SECONDS, NEW_QUEUE_SECONDS, Facts, Goal, Permit
from rabbit_setup._transfers.engine.history import History
from rabbit_setup._transfers.engine.serving import serve

_LAST_RESORT_SECONDS = 90
"""Beyond the patience.

It ends what no other deadline does, such as a client that undoes each of our steps.
"""


def decide(facts: Facts, goal: Goal, permit: Permit, past: History) -> Action:
    if facts.fault:
        return End("stuck", facts.fault)
    if facts.now - past.progress_at > permit.patience + _LAST_RESORT_SECONDS:
        return End("stuck", f"The transfer to {goal.name} makes no progress.")
    if goal.job == "retire":
        return _retire(facts, permit, past)
    if facts.record != "ready":
        if past.recorded_at is None:
            return Do.RECORD
        young = past.recorded_at + NEW_QUEUE_SECONDS - facts.now
        return Wait(young, "for the holding queues to be safe on disk") if young > 0 else Do.OPEN
    target = facts.target
    if target is None and facts.lent:
        return Do.RECALL
    if goal.job != "replace":
        return serve(facts, target, goal, permit, past) if target else End("paused", f"{goal.name} is gone.")
    if target is None:
        return Do.DECLARE
    if target.has_no_leader:
        return Do.SWAP if not past.swaps else End("stuck", f"{goal.name} has no leader.")
    # The catch is for the time in which the queue is absent. At any other, it only doubles messages.
    if facts.is_catching and (
        past.clearing.catching_since is None or is_current(goal.queue, target.definition)
    ):
        unseen = (past.declared_at or 0) + BY_NAME_SECONDS - facts.now
        return Wait(unseen, "for every node to see the queue") if unseen > 0 else Do.STOP_CATCHING
    if not is_current(goal.queue, target.definition):
        return clear_and_swap(facts, target, goal, permit, past)
    return Do.STOP_TRACING if facts.is_tracing else serve(facts, target, goal, permit, past)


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
