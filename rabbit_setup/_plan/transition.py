"""A cluster before and after some steps. The costly views are built when a rule first asks for them."""

from collections.abc import Sequence
from functools import cached_property

from rabbit_setup._generated.parts import recognise
from rabbit_setup._generated.roles import Part
from rabbit_setup._kinds.binding import destination_of, slot_of, source_of
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Attributes, Key, Resource, Resources
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._routing import limits
from rabbit_setup._routing.policies import Policies
from rabbit_setup._routing.reach import Reaches
from rabbit_setup._routing.router import Router


class Transition:
    def __init__(self, snapshot: Snapshot, steps: Sequence[Step]) -> None:
        self.snapshot = snapshot
        self.steps = steps
        self.version = snapshot.cluster.version
        self.before = Router(snapshot.resources, self.version)

    @cached_property
    def after(self) -> Router:
        return Router(resources_after(self.snapshot.resources, self.steps), self.version)

    @cached_property
    def by_key(self) -> dict[Key, Step]:
        return {step.key: step for step in self.steps}

    @cached_property
    def dependents(self) -> Dependents:
        """As they are before."""
        return Dependents(self.snapshot.resources, self.version)

    @cached_property
    def parts(self) -> dict[Key, Part]:
        """As they are before."""
        return recognise(self.snapshot.resources)

    @cached_property
    def reaches(self) -> Reaches:
        """As they are before."""
        return Reaches(self.before)

    def default_types(self, vhost: Key) -> tuple[str, str]:
        """Before and after, the type of a queue that is declared there with none."""
        sides = (router.resources.get(vhost) for router in (self.before, self.after))
        inherited = self.snapshot.cluster.default_queue_type
        before, after = ((side and side.attributes.get("default_queue_type")) or inherited for side in sides)
        return before, after

    def in_slot_of(self, binding: Resource) -> list[Resource]:
        """The bindings that have its entry afterwards, on an exchange that keeps one for several."""
        exchange_type = self.after.type_of(source_of(binding))
        if exchange_type != self.before.type_of(source_of(binding)) or not (
            slot := slot_of(binding, exchange_type)
        ):
            return []
        return [
            b for b in self.after.bindings_to(destination_of(binding)) if slot_of(b, exchange_type) == slot
        ]

    def tightened(self, queue: Key, settings: Attributes) -> list[str]:
        """The limits that are new to some of its messages: half way, the old queue's or the new one's."""
        marker = self.snapshot.replacements.get(queue)
        earlier = [
            self.before.settings(queue),
            *([self.before.policies.effective(marker.was)] if marker else ()),
        ]
        return list(dict.fromkeys(key for before in earlier for key in limits.tightened(before, settings)))

    def settings_ahead(self, queue: Key) -> tuple[Attributes, Attributes]:
        """Those that it is refilled under, before any policy is pruned, and those that it ends with."""
        return self._policies_before_pruning.effective(self.after.resources[queue]), self.after.settings(
            queue
        )

    @cached_property
    def _policies_before_pruning(self) -> Policies:
        pruned = (step.resource for step in self.steps if step.action == "delete")
        return Policies([*self.after.resources.values(), *pruned], self.version)

    def stays(self, key: Key) -> bool:
        return key not in self.by_key or self.by_key[key].after is not None


def resources_after(live: Resources, steps: Sequence[Step]) -> Resources:
    result = dict(live)
    for step in steps:
        if step.after is None:
            result.pop(step.key, None)
        else:
            kept = step.before.attributes if step.before else {}
            result[step.key] = Resource(step.key, {**kept, **step.after.attributes}, step.after.origin)
    return result
