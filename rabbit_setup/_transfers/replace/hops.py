"""Carry the messages of one queue into its holding queues, and back."""

import sys
from collections.abc import Callable
from functools import cached_property

from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.errors import AccessRefusedError, DeniedError, NackedError
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._amqp.mover import Decide, Tally, Verdict, move
from rabbit_setup._amqp.requests import rehearse_publish
from rabbit_setup._management.journal import RolledBackError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._transfers.replace.shared import SharedByMoves

IN_FLIGHT_SECONDS = 1
"""How long a message that was routed before an unbind may take to arrive."""


class Hops:
    def __init__(self, step: Step, shared: SharedByMoves) -> None:
        self.shared = shared
        self.amqp = shared.session.amqp(step.key.vhost)
        self.key = step.key
        self.name = quoted(step.key.name)
        self.work_queue = (step.part_of if step.part_of and step.part_of.kind == "queue" else step.key).name
        """The queue whose attempts the messages count."""
        self.has_copied = False

    def ready(self, queue: Key) -> int:
        return sure_counts(self.amqp, queue.name).ready

    def consumers(self) -> int:
        return sure_counts(self.amqp, self.key.name).consumers

    @cached_property
    def may_publish_by_name(self) -> bool:
        try:
            self.amqp.wait(rehearse_publish(self.amqp, "", self.key.name))
        except AccessRefusedError:
            return False
        return True

    def wait(self, seconds: float, reason: str) -> None:
        self.shared.session.clock.wait(seconds, f"{reason} ({self.name})")

    def carry(self, source: Key, copy: Decide, label: str, most: int = sys.maxsize) -> int:
        """Move the messages that are ready now."""
        if not (total := min(most, self.ready(source))):
            return 0

        def report(tally: Tally) -> None:
            self.has_copied |= bool(tally.moved)
            self.shared.report(f"{label} {self.name}", tally.seen, total)

        try:
            with self.shared.readers:
                return move(
                    self.amqp, source.name, copy, limit=total, goes_first=True, on_progress=report
                ).moved
        except NackedError:
            raise self.full() from None
        except DeniedError as error:
            failure = RolledBackError if source == self.key else BrokerError
            raise failure(f"A message of {self.name} could not be moved. {error}") from None

    def carry_as_consumed(
        self,
        source: Key,
        copy: Callable[[Delivery], Outgoing],
        max_length: int,
        max_bytes: int | None,
        patience: float,
    ) -> int:
        """Refill a queue with a length limit. What collected during the pause must not push messages out."""
        clock, total, moved, portion = self.shared.session.clock, self.ready(source), 0, 1
        deadline, earlier = clock.now() + patience, 0
        while moved < total and self.ready(source):
            # Nothing tells at once how many bytes a queue holds, unless it is empty.
            if (ready := self.ready(self.key)) < (1 if max_bytes else max_length):
                room = min(max_length, 2 * portion + 1) if max_bytes else max_length - ready
                portion = self.carry(
                    source, WithinBytes(copy, max_bytes) if max_bytes else copy, "Refilling", room
                )
                moved += portion
                deadline = clock.now() + patience
            elif ready < earlier:
                deadline = clock.now() + patience
            elif clock.now() > deadline:
                raise self.full()
            else:
                self.wait(0.1, "for consumers to make room")
            earlier = ready
        return moved

    def full(self) -> BrokerError:
        cure = "Let consumers drain it, or raise its limit, and apply again."
        return BrokerError(f"{self.name} is full, so the rest wait in holding queues. {cure}")


class WithinBytes:
    """Makes copies until they would pass a size."""

    def __init__(self, copy: Callable[[Delivery], Outgoing], limit: float, held: int = 0) -> None:
        self._copy, self._limit, self._held = copy, limit, held
        self.is_spent = False

    def __call__(self, delivery: Delivery) -> Outgoing | Verdict:
        copy = self._copy(delivery)
        # An empty queue gets a message of any size, since waiting would make no more room.
        is_first, self._held = not self._held, self._held + copy.size_with_properties()
        self.is_spent = not is_first and self._held > self._limit
        return Verdict.STOP if self.is_spent else copy
