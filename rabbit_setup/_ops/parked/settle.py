"""Replay or discard parked messages. An original goes only after its copy is confirmed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._amqp.mover import Tally, Verdict, move
from rabbit_setup._amqp.subscription import MAX_PREFETCH
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key
from rabbit_setup._ops.parked.browse import Coverage, connected, count_undisturbed, look
from rabbit_setup._ops.parked.destinations import WaysBack, can_return, rotated_copy
from rabbit_setup._ops.parked.message import Parked, examine
from rabbit_setup._ops.parked.selection import Selection
from rabbit_setup._ops.parked.sources import Source


@dataclass(frozen=True)
class Order:
    action: Literal["replay", "discard"]
    selection: Selection
    limit: int | None = None
    """The most to take, from all queues together."""
    rate: float | None = None
    previewed: Mapping[Key, int] = field(default_factory=dict)
    """What each queue held when the user agreed. Messages that came since are left alone."""
    on_progress: Callable[[str, int, int], None] = lambda *_: None


@dataclass
class Outcome:
    """What became of one queue, or would."""

    source: Source
    total: int | None = None
    taken: int = 0
    """Replayed or discarded. After a failure, only those that are certain."""
    stranded: int = 0
    """Selected for a replay, but with no place to return to."""
    rotated: int = 0
    is_partial: bool = False
    """Of a preview: it could not see every message."""
    failure: str | None = None

    def takes(self, message: Parked, order: Order) -> bool:
        """Count a selected message."""
        if order.action == "replay" and not can_return(message, self.source):
            self.stranded += 1
            return False
        self.taken += 1
        return True


def settle(
    sessions: Mapping[str, Session], sources: Iterable[Source], order: Order, *, is_preview: bool = False
) -> Iterator[Outcome]:
    """An outcome for each queue. A queue that fails does not stop the others."""
    allowance = order.limit
    for connection, source in connected(sessions, sources):
        outcome = Outcome(source)
        try:
            (_preview if is_preview else _carry_out)(connection, outcome, order, allowance)
        except BrokerError as error:
            outcome.failure = str(error)
        yield outcome
        if allowance is not None and not (allowance := allowance - outcome.taken):
            return


def _takes_all(source: Source, order: Order) -> bool:
    """Whether it is known, without a look, that no message will be left."""
    has_way_back = source.work_queue is not None and source.has("queue", source.work_queue)
    return order.selection.is_everything and (order.action == "discard" or has_way_back)


def _preview(connection: Connection, outcome: Outcome, order: Order, allowance: int | None) -> None:
    total = outcome.total = count_undisturbed(connection, outcome.source)
    if _takes_all(outcome.source, order):
        outcome.taken = min(total, allowance or total)
        return
    coverage = Coverage(outcome.source)
    for message in look(connection, coverage, order.selection, None):
        if outcome.takes(message, order) and outcome.taken == allowance:
            return
    outcome.is_partial = coverage.is_partial


def _carry_out(connection: Connection, outcome: Outcome, order: Order, allowance: int | None) -> None:
    """One pass over a fixed number, so that messages which fail again at once cannot keep it going."""
    source = outcome.source
    total = outcome.total = count_undisturbed(connection, source)
    if not total:
        return
    source.require_safe_to_move()
    in_reach = min(total, order.previewed.get(source.key, total))
    takes_all = _takes_all(source, order)
    keeps_in_place = not takes_all and total <= MAX_PREFETCH and source.delivery_limit is None
    # The order survives only if all are held, or all go round. So neither ends at the last that is taken.
    length = min(in_reach, allowance or in_reach) if takes_all else total
    seen = settled = 0

    def decide(delivery: Delivery) -> Outgoing | Verdict:
        nonlocal seen
        seen += 1
        message = examine(delivery, source)
        may_take = seen <= in_reach and outcome.taken != allowance
        if may_take and order.selection.takes(message) and outcome.takes(message, order):
            return ways_back.copy(message) if order.action == "replay" else Verdict.DISCARD
        if keeps_in_place:
            return Verdict.KEEP if may_take else Verdict.STOP
        outcome.rotated += 1
        return rotated_copy(message, source)

    def note(tally: Tally) -> None:
        nonlocal settled
        settled = tally.moved + tally.discarded
        order.on_progress(source.key.name, tally.seen, length)

    with WaysBack(connection, source) as ways_back:
        try:
            name, rate = source.key.name, order.rate
            move(connection, name, decide, limit=length, keeps=keeps_in_place, rate=rate, on_progress=note)
        except BrokerError:
            outcome.taken = max(0, min(outcome.taken, settled - outcome.rotated))
            raise
