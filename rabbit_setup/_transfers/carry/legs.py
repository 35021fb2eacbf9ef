"""Which queue's messages go to which. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rabbit_setup._generated.ladder import delays_of, recognise
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._model.names import LadderNames, parse_wait_queue
from rabbit_setup._model.resource import Attributes, Key
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._routing import limits
from rabbit_setup._routing.deaths import delivery_limit
from rabbit_setup._routing.policies import type_of
from rabbit_setup._routing.router import Router


class Side(Router):
    """What one broker has, with its ladders. Both ends of a leg may be on the same side."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.resources, snapshot.cluster.version)
        self.snapshot = snapshot
        self.work_queues = {
            key: part.queue for key, part in recognise(self.resources).items() if key.kind == "queue"
        }
        """By wait queue or error queue."""
        self.ladder_queues: dict[Key, list[Key]] = defaultdict(list)
        """By work queue. Retired wait queues are among them."""
        for key, queue in sorted(self.work_queues.items()):
            self.ladder_queues[queue].append(key)

    def wait_queues(self, queue: Key) -> list[Key]:
        """Those in use, in the order of their steps."""
        names = LadderNames(queue.name)
        delays = delays_of(self.bindings_from(queue.sibling("exchange", names.resend)), self.resources)
        return [queue.sibling("queue", names.wait_queue(*step)) for step in enumerate(delays, 1)]


@dataclass(frozen=True)
class Leg:
    """The way from one queue to its like."""

    source: Key
    target: Key
    source_work_queue: Key
    target_work_queue: Key
    steps: int
    """How many the target's ladder has."""
    step_exchanges: tuple[str, ...]
    """Those of the target's ladder, in order, if the target is its work queue."""
    source_settings: Attributes
    target_settings: Attributes
    target_counts_properties: bool
    delivery_limit: int | None
    """The source's."""
    obstacle: str | None
    """Why nothing can be carried for now."""

    @property
    def risk(self) -> str | None:
        """How carrying could lose messages."""
        if risk := limits.interruption_risk(self.delivery_limit, self.source_settings):
            return f"The old {quoted(self.source.name)} {risk}."
        harmless = [*limits.LENGTH_LIMITS]  # the forwarder keeps within them
        if "dead-letter-exchange" in self.target_settings:
            harmless.append("message-ttl")
        for key in limits.tightened(self.source_settings, self.target_settings):
            if key not in harmless:
                return f"The new {quoted(self.target.name)} may discard messages: its {key} is new or lower."
        return None


def legs_between(old: Side, source: Key, new: Side, target: Key) -> list[Leg]:
    """From a work queue and its ladder to another. Wait queues come first, since they feed the work queue.

    A queue that the old side lacks has no leg, and nor has an error queue that the new side lacks.
    """
    waits = new.wait_queues(target)
    steps = tuple(LadderNames(target.name).step_exchange(step) for step in range(1, len(waits) + 1))
    legs = []
    for start, end in _pairs(old, source, new, target, waits):
        if start in old.resources and end in new.resources:
            ways_in = steps if end == target else ()
            leg = Leg(
                source=start,
                target=end,
                source_work_queue=source,
                target_work_queue=target,
                steps=len(steps),
                step_exchanges=ways_in,
                source_settings=old.settings(start),
                target_settings=new.settings(end),
                target_counts_properties=limits.counts_properties(type_of(new.resources[end]), new.version),
                delivery_limit=delivery_limit(old, start),
                obstacle=_obstacle(old, start, new, end, ways_in),
            )
            legs.append(leg)
    return legs


def _pairs(old: Side, source: Key, new: Side, target: Key, waits: list[Key]) -> Iterator[tuple[Key, Key]]:
    ladder = old.ladder_queues.get(source, ())
    for queue in ladder:
        if wait := parse_wait_queue(queue.name):
            # A waiting message was promised another attempt, even if the new ladder is shorter.
            yield queue, waits[min(wait[1], len(waits)) - 1] if waits else target
    yield source, target
    old_errors, new_errors = (key.sibling("queue", LadderNames(key.name).error) for key in (source, target))
    if old_errors in ladder:
        yield old_errors, new_errors


def _obstacle(old: Side, source: Key, new: Side, target: Key, steps: tuple[str, ...]) -> str | None:
    for side, key, which in ((old, source, "old"), (new, target, "new")):
        if key in side.snapshot.replacements:
            return f"The {which} {quoted(key.name)} is being replaced. Run apply there, which finishes that."
    for step in steps:
        if set(map(destination_of, new.bindings_from(target.sibling("exchange", step)))) != {target}:
            return f"The exchange {quoted(step)} must lead to {quoted(target.name)} alone. Run apply."
    return None
