"""The one way in which a transfer moves messages: a copy is confirmed before its original goes."""

import threading
from collections.abc import Callable

from rabbit_setup._amqp import history
from rabbit_setup._amqp.alterations import require_whole_copy
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import NackedError
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._amqp.mover import Tally, Verdict, move, move_held
from rabbit_setup._amqp.tap import Tap
from rabbit_setup._transfers.engine.actions import Carried, Carry

_PORTION = 250
_FIRST_PORTION = 16
_PORTION_BYTES = 8 * 2**20
_READERS = threading.Semaphore(4)
"""Each has a connection of its own, and some megabytes of messages in hand."""

Copy = Callable[[Delivery], Outgoing]


class Carrier:
    """Out of one queue. Many messages go through a reader of their own, and a few through a tap."""

    def __init__(
        self,
        source: Connection,
        queue: str,
        report: Callable[[int, int], None] = lambda *_: None,
        *,
        may_alter: bool,
    ) -> None:
        self.queue = queue
        self.may_alter = may_alter
        self.tap: Tap | None = None
        self.moved = 0
        """The copies that were confirmed, and whose originals are gone."""
        self.returns = 0
        """The most often that a message which it has read had been handed back before."""
        self._source = source
        self._report = report
        self._largest = 0

    @property
    def lent(self) -> int:
        return len(self.tap.lent) if self.tap else 0

    @property
    def held(self) -> int:
        """Taken from the queue, and not yet copied."""
        return len(self.tap.held) if self.tap else 0

    def watch(self, prefetch: int) -> None:
        """Take whatever reaches the queue from now on."""
        self.tap = Tap(self._source, self.queue)
        self.tap.start(prefetch)

    def forward(self, copy: Copy, to: Connection) -> Carried:
        """What `watch` has taken."""
        assert self.tap
        meter = _Meter(self._guarded(copy), None, False)
        self.moved += (moved := move_held(self.tap, meter, to=to, limit=self.held).moved)
        return meter.result(moved)

    def carry(self, order: Carry, copy: Copy, to: Connection, *, counts_properties: bool = False) -> Carried:
        """A queue that refuses a copy, since it is full, cuts the work short."""
        meter, before = (
            _Meter(self._guarded(copy), order.most_bytes, counts_properties),
            self.moved + self.lent,
        )
        try:
            if order.most > _PORTION and not (order.lends or self.tap):
                self._in_bulk(order.most, meter, to)
            else:
                self._in_portions(order, meter, to)
        except NackedError:
            meter.is_spent = True
        finally:
            self.returns = max(self.returns, meter.returns)
        return meter.result(self.moved + self.lent - before)

    def _guarded(self, copy: Copy) -> Copy:
        def guarded(delivery: Delivery) -> Outgoing:
            require_whole_copy(self._source, self.queue, delivery)
            return copy(delivery)

        return copy if self.may_alter else guarded

    def _in_bulk(self, most: int, meter: "_Meter", to: Connection) -> None:
        earlier = self.moved

        def note(tally: Tally) -> None:
            self.moved = earlier + tally.moved
            self._report(tally.seen, most)

        with _READERS:
            move(self._source, self.queue, meter, to=to, limit=most, goes_first=True, on_progress=note)

    def _in_portions(self, order: Carry, meter: "_Meter", to: Connection) -> None:
        tap = self.tap = self.tap or Tap(self._source, self.queue)
        tap.lends, left = order.lends, order.most
        while left and not meter.is_spent:
            fitting = _PORTION_BYTES // self._largest + 1 if self._largest else _FIRST_PORTION
            tap.fetch(portion := min(left, fitting, _PORTION))
            held, lent = len(tap.held), len(tap.lent)
            try:
                moved = move_held(tap, meter, to=to, limit=portion).moved
            finally:
                self.moved += held - len(tap.held) - (len(tap.lent) - lent)
            self._largest = max(self._largest, meter.largest, 1)
            left = left - moved if moved == portion else 0
        if not (tap.lent or tap.held):
            self.close()

    def settle(self) -> None:
        if self.tap:
            self.moved += self.lent
            self.tap.settle()
            self.close()

    def close(self) -> None:
        """What is lent or held returns to the queue."""
        if self.tap:
            self.tap.close()
        self.tap = None


class _Meter:
    """Makes copies until they would pass a size, and measures them."""

    def __init__(self, copy: Copy, most_bytes: int | None, counts_properties: bool) -> None:
        self._copy, self._most_bytes, self._counts_properties = copy, most_bytes, counts_properties
        self.size = self.largest = self.returns = 0
        self.is_spent = False

    def __call__(self, delivery: Delivery) -> Outgoing | Verdict:
        self.returns = max(self.returns, history.returns(delivery))
        copy = self._copy(delivery)
        size = copy.size_with_properties() if self._counts_properties else len(copy.body)
        self.largest = max(self.largest, size)
        self.is_spent = self._most_bytes is not None and self.size + size > self._most_bytes
        self.size += 0 if self.is_spent else size
        return Verdict.STOP if self.is_spent else copy

    def result(self, moved: int) -> Carried:
        return Carried(moved, self.size, self.largest, self.is_spent)
