"""Name what each change puts at risk. These rules serve every kind of plan, with a broker or without."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._model.counts import NO_BROKER, Counts
from rabbit_setup._model.plan import DROPS_CONSUMERS, LOSES_MESSAGES, MOVES_MESSAGES, Hazard, Method, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._plan import access, consumers, interim, publishers, redeclare
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.redeclare import Applications
from rabbit_setup._plan.tightening import Tightening, tightenings
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing import limits
from rabbit_setup._routing.deaths import dead_letter_target, delivery_limit
from rabbit_setup._routing.policies import Policies


class Assessment:
    """Ask `queues_to_count`, count them, and give the counts to `assessed`."""

    def __init__(self, transition: Transition) -> None:
        self._transition = transition
        self._replacements = transition.snapshot.replacements
        self._queue_steps = [
            step
            for step in transition.steps
            if step.key.kind == "queue" and step.action in ("replace", "delete")
        ]
        self._renames = [step for step in transition.steps if step.renames]

    def queues_to_count(self) -> tuple[list[Key], list[Key]]:
        """Those whose counts matter; and those of them for which it matters whether they are empty."""
        to_prove = [found.queue for group in self._tightenings.values() for found in group]
        to_prove += [queue for queues in self._feeders.values() for queue in queues]
        to_prove += [s.key for s in self._queue_steps if s.action == "delete" or self._tightened(s.key)]
        to_prove += [s.renames for s in self._renames if s.renames and self._rename_risk(s.renames, s.key)]
        renamed = (step.renames for step in self._renames if step.renames)
        everything = list(dict.fromkeys([*(step.key for step in self._queue_steps), *renamed, *to_prove]))
        return everything, [key for key in to_prove if key not in self._replacements]

    def assessed(
        self, counts: Mapping[Key, Counts] | None, applications: Applications | None = None
    ) -> list[Step]:
        """The steps with their hazards and methods. What they had already stands.

        With no counts, there is no broker to count on, and whatever may be at risk is.
        """
        known = defaultdict(lambda: NO_BROKER) if counts is None else counts
        applications = applications or Applications()
        steps = [self._with_method(step, known, applications) for step in self._transition.steps]
        transition = self._transition.with_steps(steps)
        return [self._assessed(step, transition, known, applications) for step in steps]

    def _with_method(self, step: Step, counts: Mapping[Key, Counts], applications: Applications) -> Step:
        if step.action != "replace":
            return step
        if step.key.kind != "queue":
            return replace(step, method="recreate")
        listed_consumers = tuple(applications.in_vhost(step.key).of(step.key.name))
        held = counts[step.key]
        return replace(
            step, method=self._method(step, held), consumers=listed_consumers if held.consumers else ()
        )

    def _assessed(
        self, step: Step, transition: Transition, counts: Mapping[Key, Counts], applications: Applications
    ) -> Step:
        if step.action == "create" and step.key.kind in ("queue", "exchange", "binding"):
            return step
        held = counts[step.renames or step.key] if step.key.kind == "queue" else NO_BROKER
        found = [
            *self._of_queue(step, held, counts),
            *self._of_policy(step, counts),
            *publishers.hazards(step, transition),
            *access.hazards(step, transition),
            *consumers.hazards(step, held.consumers),
            *redeclare.hazards(step, transition, applications, held.consumers),
        ]
        is_drained = step.method == "move" and held.messages != 0 and not step.resumes
        risk = self._interruption_risk(step.key) if is_drained else None
        notes = [
            *([f"It {risk}. A policy that names such an exchange keeps them."] if risk else ()),
            *(["A replacement is under way; apply finishes it."] if step.resumes else ()),
            *(publishers.notes_on_bindings(step, transition) if step.action == "replace" else ()),
            *(publishers.notes_on_renaming(step.renames, transition) if step.renames else ()),
            *(() if found else publishers.notes(step, transition)),
            *consumers.notes(step, transition.version),
            *redeclare.notes(step, transition, applications),
        ]
        names = {hazard.name for hazard in found}
        return replace(
            step,
            hazards=(*found, *(hazard for hazard in step.hazards if hazard.name not in names)),
            notes=tuple(dict.fromkeys([*step.notes, *notes])),
            counts=None if held is NO_BROKER else held,
        )

    def _method(self, step: Step, held: Counts) -> Method:
        if marker := self._replacements.get(step.key):
            return "move" if marker.carries_messages else "recreate"
        can_move = step.before and not _why_not_carried(step.before, held)
        return "move" if can_move or step.method == "move" else "recreate"

    def _of_queue(self, step: Step, held: Counts, counts: Mapping[Key, Counts]) -> Iterator[Hazard]:
        if step.renames:
            yield Hazard(MOVES_MESSAGES, "messages are carried over; some may arrive twice or out of order")
            if (risk := self._rename_risk(step.renames, step.key)) and not held.is_proved_empty:
                yield Hazard(LOSES_MESSAGES, f"{risk}: it {held.in_words()}")
        if step.key.kind != "queue" or step.before is None or step.renames:
            return
        if feeders := [key for key in self._feeders.get(step.key, ()) if not counts[key].is_proved_empty]:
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
        elif step.method == "move":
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

    def _of_policy(self, step: Step, counts: Mapping[Key, Counts]) -> Iterator[Hazard]:
        threats = (found.threat(counts[found.queue]) for found in self._tightenings.get(step.key, ()))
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
    def _tightenings(self) -> dict[Key, list[Tightening]]:
        return tightenings(self._transition)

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
