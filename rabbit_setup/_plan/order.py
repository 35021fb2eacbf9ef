"""The order of changes. Stages run one after another; the lanes of a stage run side by side."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Generic, TypeVar

from rabbit_setup._generated.parts import role_of
from rabbit_setup._generated.roles import Role
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, slot_of, source_of
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource, canonical
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._plan import rights
from rabbit_setup._plan.transition import Transition

_LEVELS = {name: level for level, name in enumerate(KINDS)}
AnyStep = TypeVar("AnyStep", bound=Step)


class Phase(IntEnum):
    BUILD = auto()
    """All but bindings and parameters, level by level."""
    LADDER_EXITS = auto()
    """Nothing may enter a wait or error queue before it can leave."""
    LADDER_ROUTES = auto()
    LADDER_SWITCHES = auto()
    """A route that moves. Its unbind follows its bind at once, since messages are doubled meanwhile."""
    WIRE = auto()
    DEAD_LETTER_POLICIES = auto()
    """A live queue starts to dead-letter only once its ladder is whole."""
    RENAME = auto()
    """The new bindings of a renamed queue. They are made when it takes over from the old one."""
    REPLACE_QUEUES = auto()
    SLOTS = auto()
    """A new weight or JMS selector. The old binding must go first, or it takes the new along."""
    FINISH = auto()
    DELETE = auto()
    LOGIN = auto()
    """Changes to our own login come last, since they may lock us out."""


@dataclass(frozen=True)
class Stage(Generic[AnyStep]):
    phase: Phase
    kind: str
    lanes: list[list[AnyStep]]

    @property
    def steps(self) -> list[AnyStep]:
        return [step for lane in self.lanes for step in lane]

    def without(self, keys: Collection[Key]) -> "Stage[AnyStep]":
        lanes = ([step for step in lane if step.key not in keys] for lane in self.lanes)
        return Stage(self.phase, self.kind, [lane for lane in lanes if lane])


def _route(step: Step) -> Hashable:
    binding = step.resource
    return source_of(binding), binding["routing_key"], canonical(binding["arguments"])


def _slot(binding: Resource, transition: Transition) -> Hashable:
    return slot_of(binding, transition.after.type_of(source_of(binding)))


def _waits_for_its_queue(binding: Resource, snapshot: Snapshot) -> bool:
    if not snapshot.replacements or binding["destination_type"] != "queue":
        return False
    queue = snapshot.resources.get(destination_of(binding))
    return queue is not None and queue.is_absent


def _turn(step: Step) -> tuple[bool, int]:
    """A policy that exempts a queue must come before the one that it outranks, and go after it."""
    priority = step.resource.attributes.get("priority", 0)
    return (True, priority) if step.action == "delete" else (False, -priority)


def _changes_sink(policy: Step) -> bool:
    """Due messages can go to another chain's sink only once that is bound."""
    return policy.action == "update" and any(field.path[-1] == ALTERNATE for field in policy.fields)


def stages(transition: Transition) -> list[Stage[Step]]:
    steps = transition.steps
    generated = [step for step in steps if step.key.kind == "binding" and step.part_of and not step.goes_with]
    added, removed = ({_route(s) for s in generated if s.action == action} for action in ("create", "delete"))
    switched = added & removed
    unbound = (step.resource for step in steps if (step.key.kind, step.action) == ("binding", "delete"))
    slots = {_slot(binding, transition) for binding in unbound if transition.in_slot_of(binding)}
    renamed = {step.key for step in steps if step.renames}
    lanes: dict[tuple[Phase, int, str], dict[Hashable, list[Step]]] = defaultdict(lambda: defaultdict(list))
    for step in sorted(steps, key=_turn):
        kind = step.key.kind
        lane: Hashable = step.key.vhost if KINDS[kind].one_at_a_time else step.key
        if kind == "binding" and step.after and _waits_for_its_queue(step.after, transition.snapshot):
            phase = Phase.FINISH
        elif kind == "binding" and step.after and not step.part_of and destination_of(step.after) in renamed:
            phase = Phase.RENAME
        elif kind == "binding" and step.part_of and switched and _route(step) in switched:
            phase, lane = Phase.LADDER_SWITCHES, _route(step)
        elif kind == "binding" and slots and _slot(step.resource, transition) in slots:
            phase, lane = Phase.SLOTS, _slot(step.resource, transition)
        elif step.goes_with and step.goes_with.kind == "queue":
            # A queue stays bound until it is deleted, so that it misses nothing if it must stay after all.
            phase, kind, lane = Phase.DELETE, "queue", step.goes_with
        else:
            phase = _phase(step, steps, transition.snapshot)
        if step.action == "replace":
            # Two exchanges may be bound to each other, and a queue and its ladder share messages.
            lane = step.key.vhost if kind == "exchange" else step.part_of or step.key
        level = -_LEVELS[kind] if phase in (Phase.DELETE, Phase.LOGIN) else _LEVELS[kind]
        lanes[phase, level, kind][lane].append(step)
    return [Stage(phase, kind, list(found.values())) for (phase, _, kind), found in sorted(lanes.items())]


def _phase(step: Step, steps: Sequence[Step], snapshot: Snapshot) -> Phase:
    kind, owner = step.key.kind, step.part_of
    if step.action == "delete":
        return Phase.DELETE
    if KINDS[kind].user_of(step.key) == step.key.name == snapshot.cluster.login:
        is_last = step.action == "update" if kind == "user" else rights.can_wait(step, steps, snapshot)
        return Phase.LOGIN if is_last else Phase.BUILD
    if kind == "binding":
        if owner:
            is_exit = role_of(step.resource, owner) in (Role.WAY_BACK, Role.ERROR)
            return Phase.LADDER_EXITS if is_exit else Phase.LADDER_ROUTES
        return Phase.WIRE
    is_new_policy = (kind, step.action) == ("policy", "create")
    if is_new_policy and owner and owner.kind == "queue" and owner in snapshot.resources:
        return Phase.DEAD_LETTER_POLICIES
    if kind == "policy" and owner and owner.kind == "exchange" and _changes_sink(step):
        return Phase.LADDER_ROUTES
    if kind == "queue" and step.action == "replace":
        return Phase.REPLACE_QUEUES
    return Phase.FINISH if kind == "parameter" else Phase.BUILD
