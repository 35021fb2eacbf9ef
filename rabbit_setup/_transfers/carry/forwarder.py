"""Run the mover along legs, within the limits of both ends."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from rabbit_setup._amqp import history
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._amqp.mover import Tally, Verdict, move
from rabbit_setup._amqp.requests import rehearse_publish
from rabbit_setup._management.counts import ready_bytes
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._transfers.carry.legs import Leg
from rabbit_setup._transfers.carry.ways_in import WayIn, fanout_to, remove_fanout

Progress = Callable[[str, int, int], None]


class GivenUpError(DeniedError):
    """Another try could lose messages."""


class Forwarder:
    """`old` and `new` may be one session. A queue's own consumers go on beside it, and get their share."""

    def __init__(self, old: Session, new: Session, on_progress: Progress = lambda *_: None) -> None:
        self.moved: Counter[Key] = Counter()
        """The confirmed copies, by source."""
        self.fanouts: set[Key] = set()
        """The targets whose fanout goes at the end."""
        self._old = old
        self._new = new
        self._on_progress = on_progress
        self._ways_in: dict[Key, tuple[Leg, Connection, WayIn]] = {}
        self._bytes_sent: Counter[Key] = Counter()
        """By target, since it was last seen empty."""
        self._largest: Counter[Key] = Counter()
        """By source, the largest message yet."""
        self._handed_back: Counter[Key] = Counter()
        """By source, the highest delivery count that our repeated failures have left a message with."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(BrokerError):
            for target in self.fanouts:
                remove_fanout(self._new.amqp(target.vhost), target)

    def carry(self, leg: Leg) -> int:
        """Carry as many messages as are ready now, and return how many went.

        A DeniedError is about this leg, and any other BrokerError about a broker. What has no confirmed copy
        stays where it was.
        """
        if leg.obstacle:
            raise DeniedError(leg.obstacle)
        source = self._old.amqp(leg.source.vhost)
        total, consumers = sure_counts(source, leg.source.name)
        # Ours would wait in line, or on RabbitMQ 4 could take the queue over.
        if total and consumers and leg.source_settings.get("single-active-consumer"):
            raise DeniedError("It has a single active consumer, which must leave first.")
        earlier, label = self.moved[leg.source], f"Moving {quoted(leg.source.name)}"
        while (done := self.moved[leg.source] - earlier) < total:
            if not self._pass(
                leg, total - done, lambda moved: self._on_progress(label, moved - earlier, total)
            ):
                break
        return done

    def _pass(self, leg: Leg, most: int, report: Callable[[int], None]) -> bool:
        """Whether to go on. All that can be checked is checked first: a message taken in vain pays for it."""
        self._check_delivery_limit(leg)
        target = self._new.amqp(leg.target.vhost)
        way_in = self._way_in(target, leg)
        room, free_bytes = self._room(target, leg)
        earlier, deliveries, is_cut_short = self.moved[leg.source], 0, False

        def decide(delivery: Delivery) -> Outgoing | Verdict:
            nonlocal free_bytes, deliveries, is_cut_short
            if delivery.redelivered:
                deliveries = max(deliveries, history.returns(delivery))
            copy = way_in.copy(delivery)
            if free_bytes != math.inf:
                size = copy.size_with_properties() if leg.target_counts_properties else len(copy.body)
                self._largest[leg.source] = max(self._largest[leg.source], size, 1)
                if is_cut_short := (free_bytes := free_bytes - size) < 0:
                    return Verdict.STOP
                self._bytes_sent[leg.target] += size
            return copy

        def note(tally: Tally) -> None:
            self.moved[leg.source] = earlier + tally.moved
            report(self.moved[leg.source])

        source, limit = self._old.amqp(leg.source.vhost), int(min(most, room))
        try:
            tally = move(source, leg.source.name, decide, to=target, limit=limit, on_progress=note)
        except BrokerError:
            self._handed_back[leg.source] = deliveries + 1 if leg.source in self._handed_back else 0
            del self._ways_in[leg.source]
            raise
        del self._handed_back[leg.source]
        return is_cut_short or tally.moved == limit

    def _check_delivery_limit(self, leg: Leg) -> None:
        """Trying again and again would use it up, and the broker would drop what we handed back."""
        times, limit = self._handed_back[leg.source], leg.delivery_limit
        if limit is not None and times > limit / 2:
            raise GivenUpError(
                f"Its messages were handed back {counted(times, 'time')}, and its delivery limit is {limit}, "
                "so this run leaves them alone. Remove the cause before the next."
            )

    def _way_in(self, connection: Connection, leg: Leg) -> WayIn:
        known = self._ways_in.pop(leg.source, None)
        if known and known[:2] == (leg, connection):
            way_in = known[2]
            # It waits while an alarm lasts, and fails if the queue has gone.
            connection.wait(rehearse_publish(connection, fanout_to(leg.target).name))
        else:
            self.fanouts.add(leg.target)
            way_in = WayIn(connection, leg)
        self._ways_in[leg.source] = leg, connection, way_in
        return way_in

    def _room(self, connection: Connection, leg: Leg) -> tuple[float, float]:
        """In messages and in bytes. A full queue would refuse a copy, or confirm it and drop another."""
        length, size = (leg.target_settings.get(key, math.inf) for key in ("max-length", "max-length-bytes"))
        if length == size == math.inf:
            return length, size
        ready = sure_counts(connection, leg.target.name).ready
        length -= ready
        if size != math.inf:
            if not ready:
                del self._bytes_sent[leg.target]
            # The statistics may or may not show our own copies yet, so those count on top.
            listed = ready_bytes(self._new, leg.target) if ready else 0
            sent = self._bytes_sent[leg.target]
            size -= sent + (listed or 0) if listed is not None or sent else size
            largest = self._largest[leg.source]
            length = min(length, size // largest if largest else min(size, 1))
        if length < 1:
            raise DeniedError(f"The new {quoted(leg.target.name)} is full.")
        return length, size
