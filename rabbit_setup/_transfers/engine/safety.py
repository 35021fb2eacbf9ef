"""When the target may have the only copy of a message. The tests take out each rule, and must find a loss."""

from rabbit_setup._kinds.queue import is_quorum
from rabbit_setup._transfers.engine.facts import IN_FLIGHT_SECONDS, NEW_QUEUE_SECONDS
from rabbit_setup._transfers.engine.turn import Turn

_HAND_BACK_SECONDS = 1
"""How long a consumer that fails on a copy may take to let go of what it holds."""


def seconds_until_durable(turn: Turn) -> float:
    """A young quorum queue may not survive a crash. A run that resumes does not know how old it is."""
    born = turn.past.declared_at
    if born is None and turn.is_replacement:
        born = turn.serving.since
    return born + NEW_QUEUE_SECONDS - turn.facts.now if born is not None and is_quorum(turn.goal.queue) else 0


def threats(turn: Turn) -> list[str]:
    """The settings that could drop messages if the transfer went on with no consumer."""
    facts, drops = turn.facts, turn.drops
    if turn.is_bound:
        # What is left is as any message that comes from now on. It only must not push another out.
        return []
    if facts.old_consumers:
        return drops.unattended
    if not (facts.waiting or facts.bindings_elsewhere):
        return []
    if facts.bindings_elsewhere and "expires" in turn.goal.tighter and not turn.is_replacement:
        return ["expires"]  # it would vanish with the only bindings
    our_doing = drops.unattended if turn.expects_consumers or may_leave_a_poller(turn) else turn.goal.tighter
    total = facts.waiting + turn.target.ready
    return drops.threats(our_doing, total, _bytes_to_hold(turn, total), is_receiving=_may_receive(turn))


def may_leave_a_poller(turn: Turn) -> bool:
    """A limit that never bit under a worker that polls the old queue would bite in the target.

    For a replacement that goes forward, the plan has weighed that.
    """
    is_back_after_a_swap = bool(turn.goal.why_back) and turn.past.has_deleted
    return turn.facts.may_be_polled and (is_back_after_a_swap or not turn.is_replacement)


def _bytes_to_hold(turn: Turn, messages: int) -> int | None:
    if turn.facts.size is not None and turn.serving.held_bytes is not None:
        return turn.facts.size + turn.serving.held_bytes
    if turn.expects_consumers:
        return messages * turn.past.largest or None
    return 0  # with nobody to wait for, we find out by carrying what fits


def _may_receive(turn: Turn) -> bool:
    facts, past = turn.facts, turn.past
    has_way_in = facts.bindings_elsewhere or turn.target.bindings or past.is_fed_by_name
    # In a replacement, the holding queues show what comes. Otherwise only the counters do.
    is_unknown = facts.counters is None and not turn.is_replacement
    return bool(has_way_in) and (past.has_received or is_unknown)


def must_await_return(turn: Turn) -> bool:
    """Consumers that were there may have left just because they fail on copies."""
    return turn.expects_consumers and turn.drops.is_possible and not turn.permit.may_lose


def must_guard(turn: Turn) -> bool:
    """What comes by name cannot be led elsewhere, so we take it until a consumer does."""
    return turn.is_replacement and bool(turn.drops.unattended) and not turn.is_bound


def is_timed(turn: Turn) -> bool:
    """Whether a message may expire just because we have put others before it."""
    return turn.drops.has_short_ttl or (turn.drops.ttl is not None and "message-ttl" in turn.goal.tighter)


def must_rescue(turn: Turn) -> bool:
    """What has come behind copies that nobody took would expire with them, so we take it all out again.

    Diverted bindings do not keep a queue free of others' messages: an open transaction was routed before.
    """
    recalled_at = turn.serving.recalled_at
    is_due = recalled_at is not None and turn.facts.now < recalled_at + _HAND_BACK_SECONDS
    return is_due and must_guard(turn) and is_timed(turn)


def may_have_bindings(turn: Turn) -> bool:
    """For a target with consumers. If it can drop messages, they must have shown that they stay."""
    return seconds_until_durable(turn) <= 0 and (turn.is_steady or not turn.drops.is_possible)


def needs_trial(turn: Turn) -> bool:
    """Copies that consumers hand back again and again would pass the delivery limit, or expire."""
    return turn.drops.deliveries is not None or is_timed(turn) or turn.drops.pushes_out


def may_have_originals(turn: Turn) -> bool:
    """For a target with consumers. Until then it is only lent messages."""
    is_proven = turn.serving.are_copies_handled or turn.facts.counters is None
    return may_have_bindings(turn) and (is_proven or not needs_trial(turn))


def must_try_copies_first(turn: Turn) -> bool:
    """Copies that consumers fail on block them, and the live messages behind those would be dropped."""
    has_copies = bool(turn.facts.waiting or turn.serving.trial)
    return has_copies and not (may_have_originals(turn) or turn.permit.may_lose)


def do_copies_fail(turn: Turn) -> bool:
    has_failed = turn.serving.do_copies_fail or turn.past.have_copies_failed
    return has_failed and needs_trial(turn)


def is_blind_to_failures(turn: Turn) -> bool:
    return turn.drops.deliveries is not None and turn.facts.counters is None


def seconds_in_flight(turn: Turn) -> float:
    """How long a message that the earlier bindings have routed may still take to reach a source."""
    bound_at = turn.serving.bound_at
    return 0 if bound_at is None else bound_at + IN_FLIGHT_SECONDS - turn.facts.now
