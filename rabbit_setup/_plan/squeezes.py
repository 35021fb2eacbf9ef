"""The live queues that get tighter limits through a change of policy, if only between two writes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Attributes, Key, Resource
from rabbit_setup._model.snapshot import Load, Snapshot
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._plan import limits
from rabbit_setup._plan.order import stages
from rabbit_setup._routing.policies import Policies, aims_at

_POLICY_KINDS = ("policy", "operator_policy")


class Squeeze(NamedTuple):
    queue: Resource
    before: Attributes
    after: Attributes

    def threat(self, load: Load) -> str | None:
        keys, name = limits.tightened(self.before, self.after), quoted(self.queue.key.name)
        if limits.harmless_in_place(self.before, self.after, self.queue["type"]):
            keys = [key for key in keys if key not in limits.LENGTH_LIMITS]
        if exceeded := limits.exceeded(self.after, keys, load):
            return f"{listed(exceeded)} on {name}, which {limits.holdings(load)}"
        if limits.stops_keeping_dead_letters(self.before, self.after) and load.kept_dead_letters != 0:
            return f"the end of at-least-once on {name}, which may keep dead letters"
        return None


def squeezes(steps: Sequence[Step], snapshot: Snapshot, doomed: Collection[Key]) -> dict[Key, list[Squeeze]]:
    """By policy. The writes are played in their real order, since a limit bites as soon as it applies."""
    vhosts = {step.key.vhost for step in steps if step.key.kind in _POLICY_KINDS}
    queues: dict[str, list[Resource]] = defaultdict(list)
    state: dict[str, dict[Key, Resource]] = defaultdict(dict)
    for key, resource in snapshot.resources.items() if vhosts else ():
        if key.kind == "queue" and key.vhost in vhosts and key not in doomed:
            queues[key.vhost].append(resource)
        elif key.kind in _POLICY_KINDS:
            state[key.vhost][key] = resource
    version = snapshot.cluster.version
    at_first = Policies(snapshot.resources.values(), version) if queues else None
    found: dict[Key, list[Squeeze]] = defaultdict(list)
    latest: dict[Key, Attributes] = {}
    for step in (step for stage in stages(steps, snapshot) for step in stage.steps) if queues else ():
        if step.key.kind not in _POLICY_KINDS or at_first is None:
            continue
        policies = state[step.key.vhost]
        policies.pop(step.key, None)
        policies |= {step.key: step.after} if step.after else {}
        now = Policies(policies.values(), version)
        for queue in queues[step.key.vhost]:
            if any(policy and aims_at(policy, queue) for policy in (step.before, step.after)):
                before, after = at_first.effective(queue), now.effective(queue)
                is_tighter = limits.tightened(before, after) or limits.stops_keeping_dead_letters(
                    before, after
                )
                if is_tighter and after != latest.get(queue.key):
                    found[step.key].append(Squeeze(queue, before, after))
                latest[queue.key] = after
    return found
