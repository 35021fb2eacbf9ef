"""The live queues that get tighter limits through a change of policy, if only between two writes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rabbit_setup._generated.holding import Holding
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Attributes, Key, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._plan.interim import interim_policies
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing import limits
from rabbit_setup._routing.policies import POLICY_KINDS, Policies, aims_at, type_of


class Tightening(NamedTuple):
    queue: Key
    """For a holding queue, the one that is being replaced: the messages are its."""
    before: Attributes
    after: Attributes
    only_refuses: bool
    """A lower length limit trims nothing."""

    def threat(self, held: Counts) -> str | None:
        keys, name = limits.tightened(self.before, self.after), quoted(self.queue.name)
        if self.only_refuses:
            keys = [key for key in keys if key not in limits.LENGTH_LIMITS]
        if exceeded := limits.exceeded(self.after, keys, held):
            return f"{listed(exceeded)} on {name}, which {held.in_words()}"
        if limits.stops_keeping_dead_letters(self.before, self.after) and held.kept_dead_letters != 0:
            return f"the end of at-least-once on {name}, which may keep dead letters"
        return None


def tightenings(transition: Transition, in_order: Sequence[Step]) -> dict[Key, list[Tightening]]:
    """By policy. The writes are played in their real order, since a limit bites as soon as it applies."""
    vhosts = {step.key.vhost for step in transition.steps if step.key.kind in POLICY_KINDS}
    queues: dict[str, list[Resource]] = defaultdict(list)
    state: dict[str, dict[Key, Resource]] = defaultdict(dict)
    for key, resource in transition.snapshot.resources.items() if vhosts else ():
        if key.kind == "queue" and key.vhost in vhosts and transition.stays(key):
            queues[key.vhost].append(resource)
        elif key.kind in POLICY_KINDS:
            state[key.vhost][key] = resource
    homes = {part: key for key in transition.snapshot.replacements for part in Holding(key).queues}
    found: dict[Key, list[Tightening]] = defaultdict(list)
    latest: dict[Key, Attributes] = {}
    interim = interim_policies(transition)
    for step in in_order if queues else ():
        if step.key.kind not in POLICY_KINDS:
            continue
        written = interim[step.key].policy if step.key in interim else step.after
        policies = state[step.key.vhost]
        policies.pop(step.key, None)
        policies |= {step.key: written} if written else {}
        now = Policies(policies.values(), transition.version)
        for queue in queues[step.key.vhost]:
            if not any(policy and aims_at(policy, queue) for policy in (step.before, written)):
                continue
            before, after = transition.before.settings(queue.key), now.effective(queue)
            is_tighter = limits.tightened(before, after) or limits.stops_keeping_dead_letters(before, after)
            if is_tighter and after != latest.get(queue.key):
                only_refuses = limits.harmless_in_place(before, after, type_of(queue))
                found[step.key].append(
                    Tightening(homes.get(queue.key, queue.key), before, after, only_refuses)
                )
            latest[queue.key] = after
    return found
