"""Name what each change puts at risk."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._model.plan import (
    DROPS_CONSUMERS,
    INTERRUPTS_PUBLISHERS,
    LOSES_MESSAGES,
    MOVES_MESSAGES,
    REVOKES_ACCESS,
    Hazard,
    Step,
)
from rabbit_setup._model.resource import Attributes, Key, Resource, Resources
from rabbit_setup._model.snapshot import Load, Snapshot
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._plan import limits
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.diff import is_current, outcome
from rabbit_setup._plan.holding import as_if_finished, unfinished
from rabbit_setup._plan.limits import holdings
from rabbit_setup._plan.squeezes import Squeeze, squeezes
from rabbit_setup._routing.patterns import compiled, permits
from rabbit_setup._routing.policies import Policies


def why_not_carried(queue: Resource, load: Load) -> str | None:
    """Why a replacement cannot move this queue's messages."""
    if queue["type"] == STREAM:
        return "a stream cannot be drained"
    if queue["auto_delete"]:
        return "an auto-delete queue would vanish, with what is left in it, as soon as reading it stops"
    return load.no_amqp and f"there is no AMQP access ({load.no_amqp})"


class Assessment:
    def __init__(self, steps: Sequence[Step], snapshot: Snapshot) -> None:
        self._steps = steps
        self._snapshot = snapshot
        self._version = snapshot.cluster.version
        self._unread = snapshot.unread
        self._markers = unfinished(snapshot.resources)
        self._before = as_if_finished(snapshot.resources, self._markers)

    @cached_property
    def _after(self) -> Resources:
        return outcome(self._before, self._steps)

    @cached_property
    def _policies(self) -> tuple[Policies, Policies]:
        return Policies(self._before.values(), self._version), Policies(self._after.values(), self._version)

    @cached_property
    def _dependents(self) -> Dependents:
        return Dependents(self._before, self._version)

    def _settings(self, queue: Resource) -> tuple[Attributes, Attributes]:
        return self._policies[0].effective(queue), self._policies[1].effective(self._after[queue.key])

    @cached_property
    def _squeezed(self) -> dict[Key, list[Squeeze]]:
        return squeezes(self._steps, self._snapshot, {step.key for step in self._steps if not step.after})

    @cached_property
    def _feeders(self) -> dict[Key, list[Resource]]:
        """By deleted or replaced queue, the others that dead-letter to it through the default exchange."""
        targets = {step.key for step in self._steps if step.key.kind == "queue" and step.before}
        found: dict[Key, list[Resource]] = defaultdict(list)
        for key, queue in self._before.items() if targets else ():
            settings = (
                self._policies[0].effective(queue) if key.kind == "queue" and key in self._after else {}
            )
            target = key.sibling("queue", str(settings.get("dead-letter-routing-key")))
            if settings.get("dead-letter-exchange") == "" and target in targets and target != key:
                found[target].append(queue)
        return found

    def queues_to_count(self) -> tuple[list[Resource], list[Resource]]:
        """Those whose load matters; and those of them for which it matters whether they are empty."""
        moved, to_prove = [], [squeeze.queue for found in self._squeezed.values() for squeeze in found]
        to_prove += [queue for queues in self._feeders.values() for queue in queues]
        for step in self._steps:
            if step.key.kind == "queue" and step.before:
                moved.append(step.before)
                if step.action == "delete" or limits.tightened(*self._settings(step.before)):
                    to_prove.append(step.before)
        return list({queue.key: queue for queue in [*moved, *to_prove]}.values()), to_prove

    def assessed(self, loads: Mapping[Key, Load]) -> list[Step]:
        """The steps with their hazards. Those that they had already are kept."""
        stranded = self._stranded()
        steps = []
        for step in self._steps:
            found = list(self._hazards(step, loads, stranded)) if step.before or step.resumes else []
            found += self._squeezes(step, loads) if step.key in self._squeezed else ()
            if found or step.key in loads or step.action == "replace":
                names = {hazard.name for hazard in found}
                hazards = (*found, *(hazard for hazard in step.hazards if hazard.name not in names))
                notes = tuple(dict.fromkeys([*step.notes, *self._notes(step, loads)]))
                step = replace(step, hazards=hazards, notes=notes, load=loads.get(step.key))
            steps.append(step)
        return steps

    def _hazards(self, step: Step, loads: Mapping[Key, Load], stranded: set[Key]) -> Iterator[Hazard]:
        feeders = [queue for queue in self._feeders.get(step.key, ()) if not loads[queue.key].is_proved_empty]
        if feeders:
            names = listed(quoted(queue.key.name) for queue in feeders)
            yield Hazard(
                LOSES_MESSAGES, f"while it is absent, what {names} dead-letters to it by name is dropped"
            )
        match step.key.kind, step.action:
            case "queue", "delete":
                yield from _of_deleting(loads[step.key])
            case "queue", "replace":
                yield from self._of_replacing_queue(step, loads.get(step.key, Load()))
            case "exchange", "delete" if not step.part_of:
                yield Hazard(INTERRUPTS_PUBLISHERS, "publishing to it will fail")
            case "exchange", "replace" if _still_differs(step):
                yield Hazard(
                    INTERRUPTS_PUBLISHERS, "for a moment, publishing to it fails or reaches no queue"
                )
            case "binding", "delete" if step.key in stranded:
                yield Hazard(INTERRUPTS_PUBLISHERS, "its key will reach no queue")
            case "user" | "permission" | "topic_permission", "delete":
                yield Hazard(REVOKES_ACCESS, "it is deleted")
            case "user", "update":
                assert step.before
                if lost := set(step.before["tags"]) - set(self._after[step.key]["tags"]):
                    yield Hazard(REVOKES_ACCESS, f"it loses the tag {listed(sorted(lost))}")
                if step.key.name == self._snapshot.cluster.login and ("password_hash",) in [
                    f.path for f in step.fields
                ]:
                    yield Hazard(REVOKES_ACCESS, "it is the login in use, whose password will stop working")
            case "topic_permission", "update" if any(field.after != ".*" for field in step.fields):
                yield Hazard(REVOKES_ACCESS, "it may lose routing keys")
            case "permission", "update":
                if lost_access := self._lost_access(step):
                    yield Hazard(REVOKES_ACCESS, f"it loses {listed(lost_access, 3)}")

    def _of_replacing_queue(self, step: Step, load: Load) -> Iterator[Hazard]:
        marker = self._markers.get(step.key)
        carries = (
            marker.carries_messages if marker else not why_not_carried(step.before or step.resource, load)
        )
        if not carries:
            if step.before and _still_differs(step):
                why = why_not_carried(step.before, load) or "an earlier run began to replace it without them"
                yield Hazard(
                    LOSES_MESSAGES, f"it {holdings(load)}, and messages cannot be carried over: {why}"
                )
                yield from _of_dropping_consumers(load)
            return
        if not marker:
            yield Hazard(MOVES_MESSAGES, "messages are carried over; some may arrive twice or out of order")
        before, after = self._settings(marker.was if marker else step.before or step.resource)
        # What a resumed replacement carries is in its holding queues, where the mover can count it.
        keys = [key for key in limits.tightened(before, after) if not (marker and key == "max-length")]
        if exceeded := limits.exceeded(after, keys, Load() if marker else load):
            held = "its messages" if marker else f"what it holds: it {holdings(load)}"
            yield Hazard(LOSES_MESSAGES, f"the new {listed(exceeded)} may discard {held}")

    def _squeezes(self, step: Step, loads: Mapping[Key, Load]) -> Iterator[Hazard]:
        threats = (squeeze.threat(loads[squeeze.queue.key]) for squeeze in self._squeezed[step.key])
        if reasons := list(filter(None, threats)):
            yield Hazard(LOSES_MESSAGES, f"messages may go at once through {listed(reasons, 3)}")

    def _stranded(self) -> set[Key]:
        removed = [
            s.resource
            for s in self._steps
            if (s.key.kind, s.action) == ("binding", "delete") and not s.part_of
        ]
        if not removed:
            return set()
        from rabbit_setup._routing.stranded import stranded_bindings

        return {
            binding.key for binding in stranded_bindings(removed, self._before, self._after, self._version)
        }

    def _lost_access(self, step: Step) -> list[str]:
        assert step.before and step.after
        inside = self._dependents.of(step.key.vhost_key)
        names = sorted(
            {r.key.name for r in inside if r.key.kind in ("queue", "exchange") and r.key in self._after}
        )
        lost = []
        for right in (difference.path[0] for difference in step.fields):
            old, new = step.before[right], step.after[right]
            if compiled(old) is None:
                lost.append(f"{right} on whatever {quoted(old)} matches")
            lost += [
                f"{right} on {quoted(n or 'amq.default')}"
                for n in names
                if permits(old, n) and not permits(new, n)
            ]
        return lost

    def _notes(self, step: Step, loads: Mapping[Key, Load]) -> Iterator[str]:
        if step.action != "replace":
            return
        if step.resumes:
            yield "A replacement is under way; apply finishes it."
        bindings = self._dependents.bindings(step.key)
        if kept := [_route(b) for b in bindings if b.key in self._after and not b.facts.get("internal")]:
            yield f"Keeps {counted(len(kept), 'binding')}: {listed(kept, 10)}."
        if step.key.kind == "exchange":
            if dropped := [_route(binding) for binding in bindings if binding.facts.get("internal")]:
                yield f"Their clients must bind these again: {listed(dropped)}."
            if "topic_permission" in self._unread and self._version.major >= 4:
                yield "This login cannot see topic permissions; the broker drops any that name this exchange."
        load = loads.get(step.key, Load())
        if step.before and load.consumers and _still_differs(step) and not why_not_carried(step.before, load):
            yield "Its consumers must leave first; --wait DURATION waits for that."


def _still_differs(step: Step) -> bool:
    return step.before is not None and not is_current(step.resource, step.before)


def _route(binding: Resource) -> str:
    key = f" on {quoted(binding['routing_key'])}" if binding["routing_key"] else ""
    return f"{quoted(binding['source'])} -> {quoted(binding['destination'])}{key}"


def _of_deleting(load: Load) -> Iterator[Hazard]:
    if not load.is_proved_empty:
        yield Hazard(LOSES_MESSAGES, f"it {holdings(load)}")
    yield from _of_dropping_consumers(load)


def _of_dropping_consumers(load: Load) -> Iterator[Hazard]:
    if load.consumers:
        yield Hazard(DROPS_CONSUMERS, f"it has {counted(load.consumers, 'consumer')}")
    elif load.consumers is None:
        yield Hazard(DROPS_CONSUMERS, "its consumers could not be counted")
