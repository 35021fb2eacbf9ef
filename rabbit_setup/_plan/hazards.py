"""Name what each change puts at risk. These rules serve every kind of plan, with a broker or without."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from rabbit_setup._frameworks import messenger
from rabbit_setup._kinds import KINDS, is_destination, subject_of
from rabbit_setup._kinds.exchange import DELAYED_MESSAGE
from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._model.clients import Consumer
from rabbit_setup._model.counts import NO_BROKER, Counts
from rabbit_setup._model.plan import DROPS_CONSUMERS, LOSES_MESSAGES, Hazard, Method, PlannedStep, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._plan import access, consumers, delays, interim, moves, publishers, redeclare
from rabbit_setup._plan.dead_letters import DeadLetters, feeders_of, order_dead_letters
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.facts import Facts
from rabbit_setup._plan.intent import Remarks
from rabbit_setup._plan.tightening import tightenings
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing.policies import Policies

_NO_REMARKS = Remarks()


class Assessed(NamedTuple):
    steps: dict[Key, PlannedStep]
    dead_letters: DeadLetters
    caught: set[Key]
    """The replaced queues for which the firehose catches what is published by name."""


def assess(
    transition: Transition, in_order: Sequence[Step], remarks: Mapping[Key, Remarks], facts: Facts | None
) -> Assessed:
    """Each step with its hazards, its notes and its method. What was remarked before stands."""
    assessment = facts and _Assessment(transition, in_order, remarks, facts)
    shortenings, planned = delays.shortenings(transition) if facts else {}, {}
    for step in in_order:
        known = remarks.get(step.key) or _NO_REMARKS
        # Creating what carries messages puts nothing at risk.
        is_harmless = step.action == "create" and is_destination(subject_of(step.resource))
        found = assessment.of(step) if assessment and not is_harmless else _Found()
        if step.key in shortenings:
            found = found._replace(hazards=[*found.hazards, shortenings[step.key]])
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
    if not assessment:
        return Assessed(planned, DeadLetters({}, {}), set())
    return Assessed(planned, assessment.dead_letters, assessment.caught())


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
        self._feeders = feeders_of(transition)
        self._delayed = delays.waiting_for(transition)
        self._facts = facts
        self._cut_off = {
            s.key: cut for s in transition.steps if (cut := publishers.cut_off_by(s, transition))
        }
        self._counts = facts.counts(transition, *self._queues_to_count())
        replaced = [step for step in transition.steps if step.action == "replace"]
        self._methods = {step.key: self._method(step) for step in replaced}
        self._moves = [step for step in replaced if self._methods[step.key] == "move"]
        self.dead_letters = order_dead_letters(self._feeders, self._moves)
        self._applications = facts.applications(
            transition, self._counts, [step for step in replaced if self._known(step).app_declares]
        )

    def caught(self) -> set[Key]:
        return {step.key for step in self._moves if moves.is_caught(step, self._applications)}

    def _known(self, step: Step) -> Remarks:
        return self._remarks.get(step.key) or _NO_REMARKS

    def _queues_to_count(self) -> tuple[list[Key], list[Key]]:
        """Those whose counts matter; and those of them for which it matters whether they are empty."""
        renames = {step.renames: step.key for step in self._transition.steps if step.renames}
        to_prove = [found.queue for group in self._tightenings.values() for found in group]
        to_prove += [
            queue for queues in (*self._feeders.values(), *self._delayed.values()) for queue in queues
        ]
        to_prove += [
            s.key for s in self._queue_steps if s.action == "delete" or self._matters_if_empty(s.key, s.key)
        ]
        to_prove += [old for old, new in renames.items() if self._matters_if_empty(old, new)]
        cut_off = (queue for queues in self._cut_off.values() for queue in queues)
        everything = list(
            dict.fromkeys([*(step.key for step in self._queue_steps), *renames, *to_prove, *cut_off])
        )
        return everything, [key for key in to_prove if key not in self._replacements]

    def of(self, step: Step) -> _Found:
        transition, applications, method = self._transition, self._applications, self._methods.get(step.key)
        held = self._counts[step.renames or step.key] if step.key.kind == "queue" else NO_BROKER
        is_moved, app_declares = method == "move", self._known(step).app_declares
        listed_consumers = applications.in_vhost(step.key).of(step.key.name) if method else ()
        attached = tuple(listed_consumers) if held.consumers else ()
        declaration = redeclare.OldDeclaration(step, app_declares, transition, applications)
        move = moves.Move(step, held, transition, applications) if is_moved or step.renames else None
        found = [
            *(move.hazards() if move else ()),
            *self._of_queue(step, held),
            *self._of_policy(step),
            *self._of_exchange(step),
            *publishers.hazards(step, transition, self._cut_off.get(step.key, {}), self._counts),
            *access.hazards(step, transition, self._facts),
            *(consumers.hazards(step, held.takers, attached) if is_moved else ()),
            *declaration.hazards(held.takers if is_moved else 0),
        ]
        notes = [
            *(["A replacement is under way; apply finishes it."] if step.resumes else ()),
            *(
                ["A rename is under way; apply finishes it."]
                if step.renames in transition.snapshot.renaming
                else ()
            ),
            *(move.notes() if move else ()),
            *(self._who_else_reaches(step.key) if step.action == "delete" and held is not NO_BROKER else ()),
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
        if step.key.kind != "queue" or step.before is None or step.renames:
            return
        feeders = self.dead_letters.unordered.get(step.key, ())
        busy = [key for key in feeders if not self._is_idle(key)]
        is_swapped = step.after is not None and must_delete_first(step)
        if is_swapped and messenger.retries_itself(step.resource) and (busy or held.takers != 0):
            # Its delay queues come and go, so those that exist now prove nothing.
            yield Hazard(
                LOSES_MESSAGES,
                "Messenger's retries return to it by name, and while it is absent those are lost; give it "
                "a new name with renamed_from, or stop its workers and let its delay queues empty",
            )
        elif busy:
            names = listed(quoted(key.name) for key in busy)
            reason = f"{names} may dead-letter messages to it by name, and while it is absent those are lost"
            cure = (
                ""
                if step.action == "delete"
                else "; stop its traffic and let it empty, or replace it in the same run"
            )
            yield Hazard(LOSES_MESSAGES, reason + cure)
        if step.action == "delete":
            if not held.is_proved_empty:
                yield Hazard(LOSES_MESSAGES, f"it {held.in_words()}")
            elif held.takers and (held.publish_rate or self._may_receive_unseen(step.key)):
                yield Hazard(
                    LOSES_MESSAGES, "it still receives, and what arrives as it is deleted goes with it"
                )
            yield from self._of_dropping_consumers(step.key, held)
        elif self._methods[step.key] == "move":
            if held.takers != 0:
                yield from interim.hazards(step, self._transition, self._policies_meanwhile)
        elif must_delete_first(step):
            why = _why_not_carried(step.before, held) or "an earlier run began to replace it without them"
            yield Hazard(LOSES_MESSAGES, f"it {held.in_words()}, and messages cannot be carried over: {why}")
            yield from self._of_dropping_consumers(step.key, held)

    def _of_exchange(self, step: Step) -> Iterator[Hazard]:
        was = step.before if step.key.kind == "exchange" else None
        if was and was["type"] == DELAYED_MESSAGE and (step.action == "delete" or must_delete_first(step)):
            yield Hazard(LOSES_MESSAGES, "the plugin may hold delayed messages for it, which go with it")
        elif not all(map(self._is_idle, self._delayed.get(step.key, ()))):
            yield Hazard(
                LOSES_MESSAGES,
                "delayed messages may wait for it, and one that falls due in the moment "
                "before its bindings are back is lost",
            )

    def _of_policy(self, step: Step) -> Iterator[Hazard]:
        threats = (found.threat(self._counts[found.queue]) for found in self._tightenings.get(step.key, ()))
        if reasons := list(dict.fromkeys(filter(None, threats))):
            yield Hazard(LOSES_MESSAGES, f"messages may be discarded at once by {listed(reasons, 3)}")

    def _of_dropping_consumers(self, queue: Key, held: Counts) -> Iterator[Hazard]:
        by_name, clients = self._applications.by_name.get(queue.vhost), self._applications.in_vhost(queue)
        # A stream's count comes from its statistics, which lag behind the list of consumers.
        is_stream = self._transition.snapshot.resources[queue].attributes.get("type") == STREAM
        if number := held.consumers or (is_stream and len(clients.of(queue.name))):
            yield Hazard(DROPS_CONSUMERS, f"it has {counted(number, 'consumer')}")
        elif held.has_poller:
            yield Hazard(DROPS_CONSUMERS, "it has a consumer that polls with basic.get")
        elif held.consumers is None:
            reason = "it may have consumers" if held is NO_BROKER else "its consumers could not be counted"
            yield Hazard(DROPS_CONSUMERS, reason)
        elif by_name and not by_name.has_counters and (clients.connected or clients.blind_spot):
            yield Hazard(
                DROPS_CONSUMERS, "a worker may poll it with basic.get, which this broker does not count"
            )

    def _who_else_reaches(self, queue: Key) -> Iterator[str]:
        reach = self._transition.reaches.of(queue, self._applications.by_name.get(queue.vhost))
        if links := [
            KINDS[link.key.kind].describe(link) for link in reach.links if self._transition.stays(link.key)
        ]:
            yield f"These stay, and name it: the {listed(links)}."
        if reach.by_name.is_used is not False and not self._transition.by_key[queue].part_of:
            yield (
                "What is published to it by name from now on is dropped. That may happen, "
                f"since {reach.by_name.why}."
            )

    def _is_idle(self, queue: Key) -> bool:
        held = self._counts[queue]
        return held.is_proved_empty and not (
            held.publish_rate or (held.takers and self._may_receive_unseen(queue))
        )

    def _may_receive_unseen(self, queue: Key) -> bool:
        """The broker counts no publishes, or not those of some clients."""
        by_name = self._applications.by_name.get(queue.vhost)
        return bool(
            by_name and (not by_name.has_counters or self._applications.in_vhost(queue).why_uncounted)
        )

    def _matters_if_empty(self, source: Key, target: Key) -> bool:
        tighter = moves.tightened(self._transition, source, target)
        return any(tighter) or bool(moves.interruption_risk(self._transition, source))

    @cached_property
    def _policies_meanwhile(self) -> Policies:
        return interim.policies_meanwhile(self._transition)


def _why_not_carried(queue: Resource, held: Counts) -> str | None:
    """Why a replacement cannot move this queue's messages."""
    if queue.attributes.get("type") == STREAM:
        return "a stream cannot be drained"
    if queue["auto_delete"]:
        return "an auto-delete queue would vanish, with what is left in it, as soon as reading it stops"
    return held.no_amqp and f"there is no AMQP access ({held.no_amqp})"
