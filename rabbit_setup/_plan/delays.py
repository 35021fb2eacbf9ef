"""What a change puts at risk for delayed messages, and for those who publish them."""

from collections import defaultdict
from collections.abc import Iterator

from rabbit_setup._generated.chain import longest_delay, onward_exchanges
from rabbit_setup._model.plan import INTERRUPTS_PUBLISHERS, Hazard
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._model.units import format_duration
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.transition import Transition


def waiting_for(transition: Transition) -> dict[Key, list[Key]]:
    """For each exchange that is replaced, the queues of the chains whose messages may pass it."""
    replaced = {
        step.key
        for step in transition.steps
        if (step.key.kind, step.action) == ("exchange", "replace") and must_delete_first(step)
    }
    queues = defaultdict(list)
    for key, part in transition.parts.items() if replaced else ():
        if key.kind == "queue" and part.owner.kind == "exchange":
            queues[part.owner].append(key)
    found: dict[Key, list[Key]] = defaultdict(list)
    for owner, own in queues.items():
        for exchange in replaced.intersection(onward_exchanges(transition.before, owner)):
            found[exchange] += own
    return found


def shortenings(transition: Transition) -> dict[Key, Hazard]:
    """For each chain that will take less than it did, by the first of the steps that cause it."""
    bindings: dict[Key, list[Key]] = defaultdict(list)
    for step in transition.steps:
        if step.part_of and step.part_of.kind == "exchange" and step.key.kind == "binding":
            bindings[step.part_of].append(step.key)
    return {
        min(keys): hazard for owner, keys in bindings.items() for hazard in _shortening(owner, transition)
    }


def _shortening(exchange: Key, transition: Transition) -> Iterator[Hazard]:
    was, now = (longest_delay(exchange, router) for router in (transition.before, transition.after))
    if now < was and transition.stays(exchange):
        delay = f"a delay over {format_duration(now * 1000)}" if now else "a delay"
        yield Hazard(INTERRUPTS_PUBLISHERS, f"publishing to {quoted(exchange.name)} with {delay} will fail")
