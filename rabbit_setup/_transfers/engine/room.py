"""How many messages the target may be given now."""

from rabbit_setup._routing.drops import our_share
from rabbit_setup._transfers.engine import safety
from rabbit_setup._transfers.engine.actions import Carry
from rabbit_setup._transfers.engine.turn import Turn

_ON_TRIAL = 100
"""The most copies that are ready in the target while their originals are kept."""
_MOST_LENT = 20_000


def all_that_fits(turn: Turn) -> Carry | None:
    """For a target whose consumers, if any, are not counted on."""
    drops, most, size = turn.drops, turn.facts.waiting, None
    if drops.refuses_when_full or not turn.permit.may_lose:
        if drops.length is not None:
            most = min(most, drops.length - turn.target.ready)
        if drops.size is not None:
            held = turn.serving.held_bytes
            size = 0 if held is None else drops.size - held
    return _order(turn, most, size, lends=False)


def next_portion(turn: Turn, *, is_trusted: bool) -> Carry | None:
    """As its consumers make room."""
    ready, is_timed = turn.target.ready, safety.is_timed(turn)
    most = within_length(turn)
    if is_timed:
        most = min(most, 0 if ready else turn.serving.portion)
    if not is_trusted:
        # Each time that consumers leave, what they were lent comes twice. So after the first, lend little.
        on_trial = 1 if turn.serving.attendance.departures else _ON_TRIAL
        most = min(most, on_trial - ready, _MOST_LENT - turn.facts.lent)
    return _order(turn, most, within_bytes(turn), lends=is_timed or not is_trusted)


def within_length(turn: Turn) -> int:
    limit, ready, waiting = turn.drops.length, turn.target.ready, turn.facts.waiting
    if limit is None:
        return waiting
    return min(waiting, our_share(limit) - ready if ready else max(our_share(limit), min(limit, 1)))


def within_bytes(turn: Turn) -> int | None:
    """An empty queue takes one large message."""
    limit, held = turn.drops.size, turn.serving.held_bytes
    if limit is None:
        return None
    if not turn.target.ready:
        return max(our_share(limit), turn.past.largest)
    return 0 if held is None else our_share(limit) - held


def _order(turn: Turn, most: int, size: int | None, *, lends: bool) -> Carry | None:
    """A message that is taken in vain counts as delivered, so bytes are first turned into a number."""
    if size is not None:
        largest = turn.past.largest
        fitting = max(size // largest, 1) if largest else 1
        most = min(most, fitting) if size > 0 else 0
    return Carry(most, size, lends) if most > 0 and not turn.serving.is_full else None
