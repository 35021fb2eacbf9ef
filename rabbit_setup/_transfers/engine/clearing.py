"""Decide how to get every message out of a queue that is replaced, and when it may be deleted."""

from rabbit_setup._model.plan import LOSES_MESSAGES
from rabbit_setup._model.text import counted, listed
from rabbit_setup._transfers.engine.actions import Action, Do, End, GoBack, Wait
from rabbit_setup._transfers.engine.facts import (
    BY_NAME_SECONDS,
    IN_FLIGHT_SECONDS,
    STATISTICS_SECONDS,
    Facts,
    Goal,
    Permit,
    Target,
)
from rabbit_setup._transfers.engine.history import History

_SWAPS = 3
"""How often a client may declare the queue in the gap before we give way."""
_BULK_ROUNDS = 3
_FEW = 20
"""The tap keeps what it takes in memory, so more than these go through the mover first."""
_LISTENING_SECONDS = 1.5
"""For a publisher that uses the queue's name to give itself away, where it cannot be caught."""
_PROOF_SECONDS = 2.5 * STATISTICS_SECONDS


def clear_and_swap(facts: Facts, old: Target, goal: Goal, permit: Permit, past: History) -> Action:
    clearing, now = past.clearing, facts.now
    if facts.lent:
        return Do.RECALL
    if old.definition["auto_delete"] or old.definition.facts.get("exclusive"):
        cure = "Stop that client, delete its queue, and apply again."
        return End(
            "stuck", f"A client has declared {goal.name} meanwhile, in a form that cannot be emptied. {cure}"
        )
    if reason := _why_not(facts, old, goal, permit, past):
        return GoBack(reason)
    if permit.can_catch and not past.has_traced:
        return Do.TRACE
    if old.bindings or clearing.diverted_at is None:
        return Do.DIVERT
    cut = last_routed_arrival(clearing.diverted_at)
    if old.consumers and not facts.tap and now < cut:
        return Wait(cut - now, "for messages on their way, while its consumers go on")
    if not permit.can_catch:
        cut = max(cut, (clearing.tapped_at or clearing.diverted_at) + _LISTENING_SECONDS)
    if clearing.catching_since is not None:
        cut = max(cut, clearing.catching_since + BY_NAME_SECONDS)
    if not is_proved_clear(facts, past, cut) or must_await_other(facts):
        return _empty(facts, old, past, cut)
    if reason := _why_no_room(facts, old, goal, permit, past):
        return GoBack(reason)
    return catch_then_swap(permit, past)


def last_routed_arrival(diverted_at: float) -> float:
    return diverted_at + IN_FLIGHT_SECONDS


def is_proved_clear(facts: Facts, past: History, cut: float) -> bool:
    """Whether all that came before `cut` is out. What the tap holds must leave just before the delete."""
    clear_at = past.clearing.clear_at
    return clear_at is not None and clear_at >= cut and (past.last is Do.FORWARD or not facts.tap)


def must_await_other(facts: Facts) -> bool:
    """No catch sees a dead letter, so the queue that sends them must stand still during the swap."""
    return facts.awaits is not None


def may_miss_a_dead_letter(facts: Facts, past: History) -> bool:
    """The plan found the queues that send them idle, which they may have ceased to be."""
    return bool(facts.fed_by) and (facts.are_dead_letters_due or past.has_seen_dead_letter)


def catch_then_swap(permit: Permit, past: History) -> Do:
    return Do.CATCH if permit.can_catch and past.clearing.catching_since is None else Do.SWAP


def _empty(facts: Facts, old: Target, past: History, cut: float) -> Action:
    if old.consumers and old.definition["arguments"].get("x-single-active-consumer"):
        # Ours would wait in line, or take its place and break the order.
        return Do.UNTAP if facts.tap else Wait(0.05, "for its single active consumer to empty it")
    if not facts.tap:
        is_much = old.ready > _FEW and past.clearing.rounds < _BULK_ROUNDS
        return Do.EMPTY if is_much else Do.TAP
    if past.last is not Do.FORWARD or old.ready:
        return Do.FORWARD
    if past.clearing.are_others_done and not facts.awaits:
        return Wait(min(max(cut - facts.now, 0), 0.5), "for messages on their way")
    if facts.awaits:
        return Wait(0.1, f"for {facts.awaits}")
    is_slow = old.in_hand_age and not past.has_seen_by_name
    return Wait(0.5 if is_slow else 0.05, "for its consumers to finish")


def _why_not(facts: Facts, old: Target, goal: Goal, permit: Permit, past: History) -> str | None:
    name, clearing = goal.name, past.clearing
    if past.swaps >= _SWAPS:
        return f"A client declares {name} as it was, faster than it can be swapped."
    if old.consumers and not permit.may_interrupt:
        return f"{name} got a consumer meanwhile."
    if not permit.may_lose:
        accept = f"To accept losing what comes while it is absent, add --allow {LOSES_MESSAGES}."
        if past.has_seen_by_name and not permit.can_catch:
            return f"Something publishes to {name} by name, and this run cannot catch that. {accept}"
        if may_miss_a_dead_letter(facts, past):
            return f"{facts.fed_by} dead-letters to {name} by name. {accept}"
    limit = max(permit.patience, _PROOF_SECONDS) if old.in_hand_age else permit.patience + _LISTENING_SECONDS
    # The other queue may need a proof of its own.
    limit += IN_FLIGHT_SECONDS + (_PROOF_SECONDS if facts.awaits else 0)
    if clearing.since is None or facts.now - clearing.since <= limit:
        return None
    if not facts.awaits and facts.now - clearing.awaited_at <= IN_FLIGHT_SECONDS:
        return None  # the wait has only just ended
    if facts.awaits:
        return f"{name} had to wait for {facts.awaits}, which did not get that far."
    if old.in_hand is None:
        return f"The broker's statistics do not prove {name} empty. Are they switched off?"
    left = counted(old.in_hand + old.ready, "message")
    if old.consumers or goal.is_polled:
        return f"The consumers of {name} have not finished {left}. Give them a longer --wait."
    return f"{name} still holds {left} out of reach: unacknowledged, delayed, or dead letters with no route."


def _why_no_room(facts: Facts, old: Target, goal: Goal, permit: Permit, past: History) -> str | None:
    """With no consumer to make room, all must fit at once. It is better found out before the delete."""
    drops = goal.drops
    if goal.why_back or old.consumers or goal.is_polled or goal.cancelled or past.cancelled:
        return None
    threats = drops.threats(goal.tighter, facts.waiting, past.taken_out_bytes, is_receiving=past.has_received)
    if permit.may_lose:
        threats = [key for key in threats if drops.refuses_when_full and key in drops.by_amount]
    if not threats:
        return None
    cure = (
        "Raise it"
        if drops.refuses_when_full and not drops.by_time
        else f"Raise it, or allow {LOSES_MESSAGES}"
    )
    if (key := threats[0]) in drops.by_amount:
        amount = facts.waiting if key == "max-length" else past.taken_out_bytes
        more = "" if amount > drops.by_amount[key] else ", and it still receives with no consumer"
        return (
            f"The new {goal.name} has {key} {drops.by_amount[key]:,}, "
            f"but its backlog comes to {amount:,}{more}. {cure}."
        )
    held = (
        f"{goal.name} now holds {counted(facts.waiting, 'message')}, "
        f"which its new {listed(threats)} may discard."
    )
    return f"{held} To accept that, add --allow {LOSES_MESSAGES}."
