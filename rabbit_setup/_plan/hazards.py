"""Name what each change puts at risk. These rules serve every kind of plan, with a broker or without."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from rabbit_setup._kinds import is_destination, subject_of
from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._model.clients import Consumer
from rabbit_setup._model.counts import NO_BROKER, Counts
from rabbit_setup._model.plan import (
    DROPS_CONSUMERS,
    LOSES_MESSAGES,
    MOVES_MESSAGES,
    Hazard,
    Method,
    PlannedStep,
    Step,
)
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._plan import access, consumers, interim, publishers, redeclare
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.facts import Facts
from rabbit_setup._plan.intent import Remarks
from rabbit_setup._plan.tightening import tightenings
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing import limits
from rabbit_setup._routing.deaths import dead_letter_target, delivery_limit
from rabbit_setup._routing.policies import Policies

_NO_REMARKS = Remarks()


def assess(
    transition: Transition, in_order: Sequence[Step], remarks: Mapping[Key, Remarks], facts: Facts | None
) -> dict[Key, PlannedStep]:
    """Each step with its hazards, its notes and its method. What was remarked before stands."""
    assessment = facts and _Assessment(transition, in_order, remarks, facts)
    planned = {}
    for step in in_order:
        known = remarks.get(step.key) or _NO_REMARKS
        # Creating what carries messages puts nothing at risk.
        is_harmless = step.action == "create" and is_destination(subject_of(step.resource))
        found = assessment.of(step) if assessment and not is_harmless else _Found()
        names = {hazard.name for hazard in found.hazards}
        planned[step.key] = step.planned(
            hazards=(*found.hazards, *(hazard for hazard in known.hazards if hazard.name not in names)),
            notes=tuple(dict.fromkeys([*known.notes, *found.notes])),
            effects=tuple(known.effects),
            counts=found.counts,
            method=found.method,
            consumers=found.consumers,
            app_declares=known.app_declares,
        )
    return planned


class _Found(NamedTuple):
    hazards: Sequence[Hazard] = ()
    notes: Sequence[str] = ()
    counts: Counts | None = None
    method: Method | None = None
    consumers: tuple[Consumer, ...] = ()


class _Assessment:
    def __init__(
        self, transition: Transition, in_order: Sequence[Step], remarks: Mapping[Key, Remarks], facts: Facts
    ) -> None:
        self._transition = transition
        self._remarks = remarks
        self._replacements = transition.snapshot.replacements
        self._queue_steps = [
            step
            for step in transition.steps
            if step.key.kind == "queue" and step.action in ("replace", "delete")
        ]
        self._tightenings = tightenings(transition, in_order)
        self._counts = facts.counts(transition, *self._queues_to_count())
        replaced = [step for step in transition.steps if step.action == "replace"]
        self._methods = {step.key: self._method(step) for step in replaced}
        self._moves = [step for step in replaced if self._methods[step.key] == "move"]
        self._applications = facts.applications(
            transition, self._counts, [step for step in replaced if self._known(step).app_declares]
        )

    def _known(self, step: Step) -> Remarks:
        return self._remarks.get(step.key) or _NO_REMARKS

    def _queues_to_count(self) -> tuple[list[Key], list[Key]]:
        """Those whose counts matter; and those of them for which it matters whether they are empty."""
        renames = {step.renames: step.key for step in self._transition.steps if step.renames}
        to_prove = [found.queue for group in self._tightenings.values() for found in group]
        to_prove += [queue for queues in self._feeders.values() for queue in queues]
        to_prove += [s.key for s in self._queue_steps if s.action == "delete" or self._tightened(s.key)]
        to_prove += [old for old, new in renames.items() if self._rename_risk(old, new)]
        everything = list(dict.fromkeys([*(step.key for step in self._queue_steps), *renames, *to_prove]))
        return everything, [key for key in to_prove if key not in self._replacements]

    def of(self, step: Step) -> _Found:
        transition, applications, method = self._transition, self._applications, self._methods.get(step.key)
        held = self._counts[step.renames or step.key] if step.key.kind == "queue" else NO_BROKER
        is_moved, app_declares = method == "move", self._known(step).app_declares
        listed_consumers = applications.in_vhost(step.key).of(step.key.name) if method else ()
        attached = tuple(listed_consumers) if held.consumers else ()
        declaration = redeclare.OldDeclaration(step, app_declares, transition, applications)
        found = [
            *self._of_queue(step, held),
            *self._of_policy(step),
            *publishers.hazards(step, transition),
            *access.hazards(step, transition),
            *(consumers.hazards(step, held.consumers, attached) if is_moved else ()),
            *declaration.hazards(held.consumers if is_moved else 0),
        ]
        is_drained = is_moved and held.messages != 0 and not step.resumes
        risk = self._interruption_risk(step.key) if is_drained else None
        notes = [
            *([f"It {risk}. A policy that names such an exchange keeps them."] if risk else ()),
            *(["A replacement is under way; apply finishes it."] if step.resumes else ()),
            *(publishers.notes_on_bindings(step, transition) if step.action == "replace" else ()),
            *(publishers.notes_on_renaming(step.renames, transition) if step.renames else ()),
            *(() if found else publishers.notes(step, transition)),
            *consumers.notes(step, attached, transition.version),
            *(
                redeclare.notes_on_order(step.key, transition, self._moves)
                if step.key.kind == "vhost"
                else ()
            ),
            *declaration.notes(),
        ]
        return _Found(found, notes, None if held is NO_BROKER else held, method, attached)

    def _method(self, step: Step) -> Method:
        if step.key.kind != "queue":
            return "recreate"
        if marker := self._replacements.get(step.key):
            return "move" if marker.carries_messages else "recreate"
        can_move = step.before and not _why_not_carried(step.before, self._counts[step.key])
        return "move" if can_move or self._known(step).method == "move" else "recreate"

    def _of_queue(self, step: Step, held: Counts) -> Iterator[Hazard]:
        if step.renames:
            yield Hazard(MOVES_MESSAGES, "messages are carried over; some may arrive twice or out of order")
            if (risk := self._rename_risk(step.renames, step.key)) and not held.is_proved_empty:
                yield Hazard(LOSES_MESSAGES, f"{risk}: it {held.in_words()}")
        if step.key.kind != "queue" or step.before is None or step.renames:
            return
        if feeders := [
            key for key in self._feeders.get(step.key, ()) if not self._counts[key].is_proved_empty
        ]:
            names = listed(quoted(key.name) for key in feeders)
            reason = f"{names} may dead-letter messages to it by name, and while it is absent those are lost"
            yield Hazard(LOSES_MESSAGES, reason)
        if step.action == "delete":
            if not held.is_proved_empty:
                yield Hazard(LOSES_MESSAGES, f"it {held.in_words()}")
            elif held.consumers and held.publish_rate:
                yield Hazard(
                    LOSES_MESSAGES, "it still receives, and what arrives as it is deleted goes with it"
                )
            yield from _of_dropping_consumers(held)
        elif self._methods[step.key] == "move":
            if not step.resumes:
                yield Hazard(
                    MOVES_MESSAGES, "messages are carried over; some may arrive twice or out of order"
                )
            meanwhile, at_last = (
                limits.exceeded(settings, self._transition.tightened(step.key, settings), held)
                for settings in self._transition.settings_ahead(step.key)
            )
            if meanwhile or at_last:
                whose = "" if at_last else ", from a policy that is pruned only afterwards,"
                reason = f"the new {listed(at_last or meanwhile)}{whose} may discard what it holds"
                yield Hazard(LOSES_MESSAGES, f"{reason}: it {held.in_words()}")
            elif held.consumers != 0:
                yield from interim.hazards(step, self._transition, self._policies_meanwhile)
        elif must_delete_first(step):
            why = _why_not_carried(step.before, held) or "an earlier run began to replace it without them"
            yield Hazard(LOSES_MESSAGES, f"it {held.in_words()}, and messages cannot be carried over: {why}")
            yield from _of_dropping_consumers(held)

    def _of_policy(self, step: Step) -> Iterator[Hazard]:
        threats = (found.threat(self._counts[found.queue]) for found in self._tightenings.get(step.key, ()))
        if reasons := list(dict.fromkeys(filter(None, threats))):
            yield Hazard(LOSES_MESSAGES, f"messages may be discarded at once by {listed(reasons, 3)}")

    def _tightened(self, queue: Key) -> list[str]:
        return [
            k
            for ahead in self._transition.settings_ahead(queue)
            for k in self._transition.tightened(queue, ahead)
        ]

    def _rename_risk(self, old: Key, new: Key) -> str | None:
        """A length limit is none: a rename carries no more than there is room for."""
        keys = (
            k
            for ahead in self._transition.settings_ahead(new)
            for k in self._transition.tightened(old, ahead)
        )
        if shortened := [key for key in dict.fromkeys(keys) if key not in limits.LENGTH_LIMITS]:
            return f"the new {listed(shortened)} may discard what it holds"
        risk = self._interruption_risk(old)
        return risk and f"the old queue {risk}"

    def _interruption_risk(self, queue: Key) -> str | None:
        before = self._transition.before
        return limits.interruption_risk(delivery_limit(before, queue), before.settings(queue))

    @cached_property
    def _policies_meanwhile(self) -> Policies:
        return interim.policies_meanwhile(self._transition)

    @cached_property
    def _feeders(self) -> dict[Key, list[Key]]:
        """By deleted or replaced queue, the others that dead-letter to it through the default exchange."""
        transition, targets = self._transition, {step.key for step in self._queue_steps}
        found: dict[Key, list[Key]] = defaultdict(list)
        for key in transition.snapshot.resources if targets else ():
            target = dead_letter_target(transition.before, key) if key.kind == "queue" else None
            if target and target in targets and transition.stays(key):
                found[target].append(key)
        return found


def _why_not_carried(queue: Resource, held: Counts) -> str | None:
    """Why a replacement cannot move this queue's messages."""
    if queue.attributes.get("type") == STREAM:
        return "a stream cannot be drained"
    if queue["auto_delete"]:
        return "an auto-delete queue would vanish, with what is left in it, as soon as reading it stops"
    return held.no_amqp and f"there is no AMQP access ({held.no_amqp})"


def _of_dropping_consumers(held: Counts) -> Iterator[Hazard]:
    if held.consumers:
        yield Hazard(DROPS_CONSUMERS, f"it has {counted(held.consumers, 'consumer')}")
    elif held.consumers is None:
        reason = "it may have consumers" if held is NO_BROKER else "its consumers could not be counted"
        yield Hazard(DROPS_CONSUMERS, reason)
