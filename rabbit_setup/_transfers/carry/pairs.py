"""Which queue's messages go to which. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rabbit_setup._generated import chain
from rabbit_setup._generated.ladder import delays_of, recognise
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._model.names import LadderNames, parse_wait_queue
from rabbit_setup._model.resource import Attributes, Key
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._routing import limits
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE, delivery_limit, is_wait_queue
from rabbit_setup._routing.drops import Drops
from rabbit_setup._routing.policies import type_of
from rabbit_setup._routing.router import Router
from rabbit_setup._transfers.engine.facts import Goal


class BrokerView(Router):
    """What one broker has, with its ladders. Both queues of a pair may be on one broker."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.resources, snapshot.cluster.version)
        self.snapshot = snapshot
        self.work_queues = {
            key: part.owner for key, part in recognise(self.resources).items() if key.kind == "queue"
        }
        """By wait queue or error queue."""
        self.ladder_queues: dict[Key, list[Key]] = defaultdict(list)
        """By work queue. Retired wait queues are among them."""
        for key, queue in sorted(self.work_queues.items()):
            self.ladder_queues[queue].append(key)

    @cached_property
    def delay_steps(self) -> dict[Key, tuple[str, int]]:
        parts = chain.recognise(self.resources).items()
        return {key: (part.owner.name, step) for key, part in parts if (step := chain.step_of(key))}

    def wait_queues(self, queue: Key) -> list[Key]:
        """Those in use, in the order of their steps."""
        names = LadderNames(queue.name)
        delays = delays_of(self.bindings_from(queue.sibling("exchange", names.resend)), self.resources)
        return [queue.sibling("queue", names.wait_queue(*step)) for step in enumerate(delays, 1)]


@dataclass(frozen=True)
class Passage:
    """What a copy must know of where it comes from and goes to."""

    source: Key
    target: Key
    source_work_queue: Key
    target_work_queue: Key
    steps: int
    """How many the target's ladder has."""
    step_exchanges: Sequence[str]
    """Those of the target's ladder, in order, if the target is its work queue."""
    delay_step: tuple[str, int] | None = field(default=None, kw_only=True)
    """The exchange and the seconds, if the target is a step of a delay chain."""


@dataclass(frozen=True)
class QueuePair(Passage):
    """A queue and its like, under another name or on another broker."""

    goal: Goal
    is_left_to_consumers: bool
    """The source's messages are not carried while it has consumers."""
    may_have_workers: bool
    """The source is neither a queue to wait in nor an error queue."""
    delivery_limit: int | None
    """The source's."""
    interruption_risk: str | None
    obstacle: str | None
    """Why nothing can be carried for now."""


def pairs_between(old: BrokerView, source: Key, new: BrokerView, target: Key) -> list[QueuePair]:
    """From a work queue and its ladder to another. Wait queues come first, since they feed the work queue.

    A queue that the old side lacks has no pair, and nor has an error queue that the new side lacks.
    """
    waits = new.wait_queues(target)
    steps = tuple(LadderNames(target.name).step_exchange(step) for step in range(1, len(waits) + 1))
    pairs = []
    for start, end in _pairs(old, source, new, target, waits):
        if start in old.resources and end in new.resources:
            ways_in, settings, queue = steps if end == target else (), new.settings(end), new.resources[end]
            # A shorter wait only brings a message back sooner.
            harmless = ["message-ttl"] if DEAD_LETTER_EXCHANGE in settings else []
            tighter = [key for key in limits.tightened(old.settings(start), settings) if key not in harmless]
            risk = limits.interruption_risk(delivery_limit(old, start), old.settings(start))
            pair = QueuePair(
                *(start, end, source, target, len(steps), ways_in),
                goal=Goal(
                    "carry", quoted(end.name), queue, Drops.of(settings, type_of(queue), new.version), tighter
                ),
                is_left_to_consumers=is_left_to_consumers(old.settings(start)),
                may_have_workers=start == source and not is_wait_queue(old, start),
                delivery_limit=delivery_limit(old, start),
                interruption_risk=risk and f"The old {quoted(start.name)} {risk}.",
                delay_step=new.delay_steps.get(end),
                obstacle=_obstacle(old, start, new, end, ways_in),
            )
            pairs.append(pair)
    return pairs


def is_left_to_consumers(settings: Attributes) -> bool:
    """We would wait in line behind a single active one. Under a TTL, an original could expire on trial."""
    return bool(settings.get("single-active-consumer")) or "message-ttl" in settings


def _pairs(
    old: BrokerView, source: Key, new: BrokerView, target: Key, waits: list[Key]
) -> Iterator[tuple[Key, Key]]:
    ladder = old.ladder_queues.get(source, ())
    for queue in ladder:
        if wait := parse_wait_queue(queue.name):
            # A waiting message was promised another attempt, even if the new ladder is shorter.
            yield queue, waits[min(wait[1], len(waits)) - 1] if waits else target
    yield source, target
    old_errors, new_errors = (key.sibling("queue", LadderNames(key.name).error) for key in (source, target))
    if old_errors in ladder:
        yield old_errors, new_errors


def _obstacle(
    old: BrokerView, source: Key, new: BrokerView, target: Key, steps: tuple[str, ...]
) -> str | None:
    for side, key, which in ((old, source, "old"), (new, target, "new")):
        if key in side.snapshot.replacements:
            return f"The {which} {quoted(key.name)} is being replaced. Run apply there, which finishes that."
    for step in steps:
        if set(map(destination_of, new.bindings_from(target.sibling("exchange", step)))) != {target}:
            return f"The exchange {quoted(step)} must lead to {quoted(target.name)} alone. Run apply."
    return None
