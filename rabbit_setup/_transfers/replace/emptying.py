"""Take the messages out of the queue that is replaced, and note how they came there."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial

from rabbit_setup._amqp.copies import held_copy, traced_original
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._generated.holding import Holding
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._transfers.carry.carrier import Carrier
from rabbit_setup._transfers.engine.actions import Carried, Carry
from rabbit_setup._transfers.engine.facts import TAP_PREFETCH, Tapped
from rabbit_setup._transfers.replace.context import ReplaceContext


class Emptier:
    """Into the backlog: many at once through the mover, or one by one through a tap."""

    def __init__(self, queue: Key, work_queue: Key, context: ReplaceContext, *, may_alter: bool) -> None:
        self._amqp = context.session.amqp(queue.vhost)
        report = partial(context.report, f"Emptying {quoted(queue.name)}")
        self._carrier = Carrier(self._amqp, queue.name, report, may_alter=may_alter)
        self._catch = Carrier(self._amqp, Holding(queue).caught.name, report, may_alter=True)
        self._copy = partial(held_copy, exchange=Holding(queue).to_backlog.name, queue=work_queue.name)
        self._seen = Tapped()
        self._ready_at_tap = 0

    def close(self) -> None:
        self._carrier.close()

    @property
    def has_lost_its_tap(self) -> bool:
        return self._carrier.tap is not None and self._carrier.tap.has_ended

    def tapped(self) -> Tapped | None:
        if not self._carrier.tap:
            return None
        held = list(self._carrier.tap.held)
        self._note(held)
        return replace(self._seen, held=len(held))

    def empty(self, ready: int) -> Carried:
        carried = self._carrier.carry(Carry(ready), self._copy, self._amqp)
        self.close()
        return carried

    def empty_catch(self, ready: int) -> Carried:
        with closing(self._catch) as catch:
            return catch.carry(Carry(ready), lambda trace: self._copy(traced_original(trace)), self._amqp)

    def tap(self, ready: int) -> None:
        self._ready_at_tap = ready
        self._carrier.watch(TAP_PREFETCH)

    def forward(self) -> Carried:
        assert self._carrier.tap
        self._carrier.tap.catch_up()
        self._note(list(self._carrier.tap.held))
        return self._forward_held()

    def untap(self) -> None:
        assert self._carrier.tap
        self._carrier.tap.stop()
        self._forward_held()
        self.close()

    def save_latecomers(self, *, is_catching: bool) -> None:
        """The queue is deleted, so the tap has their only copies. A catch has those that came by name."""
        if tap := self._carrier.tap:
            late = [d for d in tap.held if d.exchange or "x-death" in d.headers or not is_catching]
            tap.held.clear()
            tap.held.extend(late)
            # An altered copy is better than none.
            may_alter, self._carrier.may_alter = self._carrier.may_alter, True
            self._forward_held()
            self._carrier.may_alter = may_alter
            self.close()

    def _forward_held(self) -> Carried:
        return self._carrier.forward(self._copy, self._amqp) if self._carrier.held else Carried()

    def _note(self, deliveries: Iterable[Delivery]) -> None:
        """The first of them may have been in the queue for long, and say nothing of who sends now."""
        for delivery in deliveries:
            if delivery.exchange or delivery.redelivered or delivery.tag <= self._ready_at_tap:
                continue
            if "x-death" in delivery.headers:
                self._seen = replace(self._seen, has_seen_dead_letter=True)
            else:
                self._seen = replace(self._seen, has_seen_by_name=True)
