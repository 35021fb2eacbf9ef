"""Dead letters that go to a queue by name.

No trace shows them, so those that come while it is absent are lost.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.transition import Transition


class DeadLetters(NamedTuple):
    """By the queue that gets them, the queues that they come from."""

    ordered: Mapping[Key, Sequence[Key]]
    """These are replaced in the same run, and stand empty while it is."""
    unordered: Mapping[Key, Sequence[Key]]


def feeders_of(transition: Transition) -> dict[Key, list[Key]]:
    """For each queue that is deleted, replaced or renamed away."""
    reaches, found = transition.reaches, {}
    for step in transition.steps:
        if step.key.kind == "queue" and step.action == "delete":
            found[step.key] = list(filter(transition.stays, reaches.of(step.key).dead_letters))
        elif step.key.kind == "queue" and step.action == "replace" and must_delete_first(step):
            found[step.key] = [
                k for k in reaches.of(step.key).dead_letters if not reaches.keeps_dead_letters(k)
            ]
    return {key: feeders for key, feeders in found.items() if feeders}


def order_dead_letters(feeders: Mapping[Key, Sequence[Key]], moves: Collection[Step]) -> DeadLetters:
    swapped = {step.key for step in moves if must_delete_first(step) and not step.part_of}
    # Nobody can go ahead of a single active consumer, so its queue never stands still.
    pausable = {
        s.key for s in moves if s.before and not s.before["arguments"].get("x-single-active-consumer")
    }

    def leads_to(start: Key, end: Key) -> bool:
        upstream = [end]
        for key in upstream:
            upstream += [feeder for feeder in feeders.get(key, ()) if feeder not in upstream]
        return start in upstream

    ordered = {
        key: [other for other in others if other in swapped & pausable and not leads_to(key, other)]
        for key, others in feeders.items()
        if key in swapped
    }
    return DeadLetters(
        ordered, {k: [o for o in others if o not in ordered.get(k, ())] for k, others in feeders.items()}
    )
