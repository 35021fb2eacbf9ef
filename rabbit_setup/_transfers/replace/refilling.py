"""Give the messages of the holding queues to the queue as it is to be."""

from collections.abc import Mapping
from functools import partial

from rabbit_setup._amqp.copies import traced_original
from rabbit_setup._generated.ladder import is_step_exchange
from rabbit_setup._model.names import parse_step_exchange
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._transfers.carry.carrier import Carrier, Copy
from rabbit_setup._transfers.carry.pairs import Passage
from rabbit_setup._transfers.carry.republisher import Republisher
from rabbit_setup._transfers.engine.actions import Carried, Carry
from rabbit_setup._transfers.replace.context import ReplaceContext
from rabbit_setup._transfers.replace.holding_queues import HoldingQueues
from rabbit_setup._transfers.replace.observing import Observer

_ANY_STEP = 100


class Refiller:
    def __init__(
        self,
        work_queue: Key,
        context: ReplaceContext,
        holding: HoldingQueues,
        seen: Observer,
        *,
        may_alter: bool,
    ) -> None:
        self._queue = queue = holding.names.subject
        self._work_queue, self._holding, self._seen = work_queue, holding, seen
        self._amqp = context.session.amqp(queue.vhost)
        report = partial(context.report, f"Refilling {quoted(queue.name)}")
        self._carriers = {
            key: Carrier(self._amqp, key.name, report, may_alter=may_alter) for key in holding.names.queues
        }
        self._republisher: Republisher | None = None

    @property
    def lent(self) -> int:
        return sum(carrier.lent for carrier in self._carriers.values())

    def held_from(self, source: Key) -> int:
        return self._carriers[source].held

    def forget_way_in(self) -> None:
        """For when the queue or its bindings have changed."""
        self._republisher = None

    def refill(self, order: Carry, waiting: Mapping[Key, int], *, counts_properties: bool) -> Carried:
        """`waiting` is by holding queue, in the order in which they are emptied."""
        if not order.lends:
            self._holding.seal()
        total = Carried()
        for source, count in waiting.items():
            if most := min(count, order.most - total.messages):
                room = None if order.most_bytes is None else order.most_bytes - total.size
                part = self._carriers[source].carry(
                    Carry(most, room, order.lends),
                    self._copy_from(source),
                    self._amqp,
                    counts_properties=counts_properties,
                )
                total = Carried(
                    total.messages + part.messages,
                    total.size + part.size,
                    max(total.largest, part.largest),
                    part.is_cut_short,
                )
                if part.messages < most:
                    break
        return total

    def settle(self) -> None:
        self._holding.seal()
        for carrier in self._carriers.values():
            carrier.settle()

    def recall(self) -> None:
        for carrier in self._carriers.values():
            carrier.close()

    def _copy_from(self, source: Key) -> Copy:
        self._republisher = self._republisher or self._open_way_in()
        copy = self._republisher.copy
        return (lambda trace: copy(traced_original(trace))) if source == self._holding.names.caught else copy

    def _open_way_in(self) -> Republisher:
        """The exchange that a message comes through tells the ladder its step, so those are bound first."""
        queue, seen = self._queue, self._seen
        steps = [b for b in (*seen.bindings, *seen.diverted) if is_step_exchange(b["source"], queue)]
        self._holding.rebind([binding for binding in steps if binding in seen.diverted], queue)
        seen.forget()
        exchanges = sorted({b["source"] for b in steps}, key=lambda name: parse_step_exchange(name) or ())
        passage = Passage(queue, queue, self._work_queue, self._work_queue, _ANY_STEP, exchanges)
        return Republisher(self._amqp, passage, is_from_holding=True)
