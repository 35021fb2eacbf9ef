"""Move a queue's messages: publish a copy, wait for its confirm, and only then ack the original."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.messages import PERSISTENT, Delivery, Outgoing
from rabbit_setup._amqp.reader import WINDOW, QueueReader
from rabbit_setup._amqp.sender import Batch, Sender
from rabbit_setup._amqp.tap import Tap
from rabbit_setup._model.errors import BrokerError

_BATCH_SIZE = 250
_BATCHES_IN_FLIGHT = 4


class Verdict(Enum):
    """What may become of a message instead of a copy."""

    DISCARD = "discard"
    KEEP = "keep"
    """Leave it where it is. Needs `keeps=True`."""
    STOP = "stop"
    """Leave it and all later ones, and end the move."""


@dataclass
class Tally:
    moved: int = 0
    discarded: int = 0
    kept: int = 0

    @property
    def seen(self) -> int:
        return self.moved + self.discarded + self.kept


Decide = Callable[[Delivery], Outgoing | Verdict]


class Gate(Protocol):
    def admit(self, copy: Outgoing) -> bool:
        """Whether there is room for it, which it then has taken."""

    def wait_for_room(self, copy: Outgoing) -> None:
        """Called once all that were admitted have arrived. Raises BrokerError if there will be none."""


def move(
    connection: Connection,
    queue: str,
    decide: Decide,
    *,
    to: Connection | None = None,
    limit: int | None = None,
    keeps: bool = False,
    goes_first: bool = False,
    rate: float | None = None,
    gate: Gate | None = None,
    on_progress: Callable[[Tally], None] = lambda _: None,
) -> Tally:
    """Pass messages to `decide`, in order, until none is ready or `limit` have been seen.

    The copies are published on `to`, which may lead to another broker, or else on `connection`.
    With `keeps`, there is one pass over at most 65,535 of the messages that were ready at the start.
    With `goes_first`, the queue's other consumers get only what the mover has no room for.
    `rate` is the most copies a second. Both callbacks run on the calling thread.

    The first copy that is not confirmed ends the move with its error, and its original stays in the queue.
    So does an exception from `decide`. Copies that were already on their way are still settled.
    """
    mover = _Mover(Sender(to or connection), decide, keeps, rate, on_progress, gate)
    window = None if keeps else min(WINDOW, math.ceil(10 * (rate or WINDOW)))
    try:
        while not mover.is_stopped:
            count = sure_counts(connection, queue).ready
            if limit is not None:
                count = min(count, limit - mover.tally.seen)
            if count <= 0:
                break
            with QueueReader(connection, queue, count, window=window, goes_first=goes_first) as reader:
                mover.run(reader)
            if keeps:
                break
    finally:
        mover.sender.close()
    return mover.tally


def move_held(tap: Tap, decide: Decide, *, to: Connection, limit: int) -> Tally:
    """As `move`, for the messages that a tap holds."""
    mover = _Mover(Sender(to), decide, False, None, lambda _: None)
    tap.begin_reading(limit)
    try:
        mover.run(tap)
    finally:
        tap.end_reading()
        mover.sender.close()
    return mover.tally


class Pace:
    """Keeps to `rate` messages a second, in batches that are small enough to flow evenly."""

    def __init__(self, rate: float | None) -> None:
        self.batch_size = min(_BATCH_SIZE, math.ceil(rate / 20)) if rate else _BATCH_SIZE
        self._rate = rate
        self._next_send = 0.0

    def wait_to_send(self, count: int) -> None:
        if self._rate and count:
            time.sleep(max(0, self._next_send - time.monotonic()))
            self._next_send = time.monotonic() + count / self._rate


class _Mover:
    def __init__(
        self,
        sender: Sender,
        decide: Decide,
        keeps: bool,
        rate: float | None,
        report: Callable[[Tally], None],
        gate: Gate | None = None,
    ) -> None:
        self.sender = sender
        self.tally = Tally()
        self.is_stopped = False
        self._decide = decide
        self._keeps = keeps
        self._pace = Pace(rate)
        self._report = report
        self._gate = gate
        self._in_flight: deque[tuple[list[int], Batch]] = deque()
        self._error: BrokerError | None = None

    def run(self, reader: QueueReader | Tap) -> None:
        try:
            while not (reader.is_finished or self.is_stopped):
                deliveries = reader.take(self._pace.batch_size, wait=not self._in_flight)
                if deliveries:
                    self._send(reader, deliveries)
                if self._in_flight and (not deliveries or len(self._in_flight) >= _BATCHES_IN_FLIGHT):
                    self._settle_oldest(reader)
        finally:
            while self._in_flight:
                self._settle_oldest(reader)
        if self._error:
            raise self._error

    def _send(self, reader: QueueReader | Tap, deliveries: list[Delivery]) -> None:
        tags: list[int] = []
        copies: list[Outgoing] = []
        for delivery in deliveries:
            verdict = self._decide(delivery)
            if isinstance(verdict, Outgoing):
                while self._gate and not self._gate.admit(verdict):
                    self._launch(tags, copies)
                    tags, copies = [], []
                    while self._in_flight:
                        self._settle_oldest(reader)
                    if self.is_stopped:
                        return
                    self._gate.wait_for_room(verdict)
                tags.append(delivery.tag)
                copies.append(_persistent(verdict))
            elif verdict is Verdict.DISCARD:
                reader.ack([delivery.tag])
                self.tally.discarded += 1
            elif verdict is Verdict.KEEP:
                assert self._keeps, "a kept message would stall the window"
                self.tally.kept += 1
            else:
                self.is_stopped = True
                break
        self._launch(tags, copies)

    def _launch(self, tags: list[int], copies: list[Outgoing]) -> None:
        self._pace.wait_to_send(len(copies))
        self._in_flight.append((tags, self.sender.send(copies)))

    def _settle_oldest(self, reader: QueueReader | Tap) -> None:
        tags, batch = self._in_flight.popleft()
        outcomes = batch.outcomes()
        confirmed = [tag for tag, outcome in zip(tags, outcomes, strict=True) if outcome is None]
        reader.ack(confirmed)
        self.tally.moved += len(confirmed)
        if len(confirmed) < len(tags):
            self.is_stopped = True
            self._error = self._error or next(filter(None, outcomes))
        self._report(self.tally)


def _persistent(copy: Outgoing) -> Outgoing:
    if copy.properties.delivery_mode == PERSISTENT:
        return copy
    return copy._replace(properties=copy.properties._replace(delivery_mode=PERSISTENT))
