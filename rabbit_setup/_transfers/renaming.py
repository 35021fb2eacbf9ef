"""Carry a renamed queue over, and delete the old one once nobody uses it. Every step can be repeated."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._generated.holding import rename_mark
from rabbit_setup._generated.ladder import recognise
from rabbit_setup._kinds.binding import redirected, slot_of, source_of
from rabbit_setup._kinds.permission import PERMISSION
from rabbit_setup._management.counts import count_queues, prove_quiet
from rabbit_setup._management.deleting import delete_queue
from rabbit_setup._management.journal import Journal, RolledBackError, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Rename
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._plan.renames import without_old_rights
from rabbit_setup._plan.transition import Transition
from rabbit_setup._plan.undeclared import queues_of_shovel
from rabbit_setup._routing.deaths import dead_letter_target
from rabbit_setup._transfers.carry.forwarder import Forwarder
from rabbit_setup._transfers.carry.legs import Side, legs_between
from rabbit_setup._transfers.replace.holding_queues import NEW_QUEUE_SECONDS
from rabbit_setup._transfers.replace.hops import IN_FLIGHT_SECONDS


class Renaming:
    def __init__(
        self, session: Session, renames: Sequence[Rename], transition: Transition, journal: Journal
    ) -> None:
        self._session = session
        self._renames = renames
        self._transition = transition
        self._journal = journal
        self._is_planned = {step.renames for step in transition.steps if step.renames}
        """The old queues whose rename is a step of this plan. For the others, this is cleanup."""
        self._in_use = set(self._is_planned)

    def carry_over(self) -> bool:
        if self._is_planned:
            self._session.clock.wait(NEW_QUEUE_SECONDS, "for the new queues to be safe on disk")
        side = self._read()
        pending = [rename for rename in self._renames if rename.new in side.resources]
        if [rename for rename in pending if self._move_bindings(rename, side)]:
            self._session.clock.wait(IN_FLIGHT_SECONDS, "for messages on their way to the old queues")
        for rename in pending:
            try:
                self._move_messages(rename, side)
                if rename.old in self._is_planned:
                    # An earlier rename of either, such as the one that this undoes, is over.
                    for mark in (rename_mark(rename.new, rename.old), rename_mark(rename.old, rename.new)):
                        delete(self._session.client, mark[:1])
                    create(self._session.client, rename_mark(rename.old, rename.new))
            except BrokerError as error:
                self._journal.fail(rename.new, str(error))
        return not self._journal.failed

    def _read(self) -> Side:
        return Side(self._session.snapshot({rename.old.vhost for rename in self._renames}))

    def _move_bindings(self, rename: Rename, side: Side) -> bool:
        ladders = recognise(side.resources)
        bindings = [
            b for b in side.bindings_to(rename.old) if b.key not in ladders and not b.facts.get("internal")
        ]
        moving = [
            b
            for b in bindings
            if self._transition.stays(b.key) and rename.old not in side.snapshot.replacements
        ]
        for binding in moving:
            self._in_use.add(rename.old)
            twin, exchange_type = redirected(binding, rename.new), side.type_of(source_of(binding))
            taken = {slot_of(other, exchange_type) for other in side.bindings_to(rename.new)} - {None}
            with self._journal.writing():
                # The declared weight stands. Otherwise, bind before unbinding, so that nothing is unroutable.
                create(self._session.client, [] if slot_of(twin, exchange_type) in taken else [twin])
                delete(self._session.client, [binding])
        return bool(moving)

    def _move_messages(self, rename: Rename, side: Side) -> None:
        journal, legs = self._journal, legs_between(side, rename.old, side, rename.new)
        sources = [leg.source for leg in legs]
        homeless = [key for key in side.ladder_queues.get(rename.old, ()) if key not in sources]
        counts = count_queues(self._session, [*sources, *homeless])
        journal.notes.extend(
            f"Messages stay in {quoted(key.name)}, since {quoted(rename.new.name)} has no error queue. "
            "Add `error_queue: true`, and apply."
            for key in homeless
            if counts[key].ready
        )
        if all(counts[key].no_amqp or counts[key].exactly_ready == 0 for key in sources):
            return
        with journal.writing(), Forwarder(self._session, self._session, journal.progress) as forwarder:
            for leg in legs:
                try:
                    forwarder.carry(leg)
                except DeniedError as error:
                    journal.notes.append(
                        f"Messages stay in {quoted(leg.source.name)} for a later apply. {error}"
                    )
        if moved := forwarder.moved.total():
            self._in_use.add(rename.old)
            names = f"from {quoted(rename.old.name)} to {quoted(rename.new.name)}"
            journal.notes.append(f"Carried {counted(moved, 'message')} {names}.")

    def delete_unused(self) -> None:
        """A queue that this run had to touch may still be in use, so it waits for a later one."""
        if not (candidates := [rename for rename in self._renames if rename.old not in self._in_use]):
            return
        side = self._read()
        ladders, named = recognise(side.resources), set(_named_elsewhere(side))
        queues = {
            old: [key for key in (old, *side.ladder_queues.get(old, ())) if key in side.resources]
            for old, *_ in candidates
        }

        def is_fed(queue: Key) -> bool:
            return queue in named or any(binding.key not in ladders for binding in side.bindings_to(queue))

        unfed = [key for group in queues.values() if not any(map(is_fed, group)) for key in group]
        counts = prove_quiet(self._session, unfed, on_wait=self._journal.waiting)
        unused = {key for key, held in counts.items() if held.is_proved_empty and held.consumers == 0}
        for rename in candidates:
            if unused.issuperset(queues[rename.old]):
                parts = [side.resources[key] for key, part in ladders.items() if part.queue == rename.old]
                with suppress(RolledBackError), self._journal.writing():
                    self._delete(rename, queues[rename.old], parts, side)

    def _delete(self, rename: Rename, queues: Sequence[Key], parts: Collection[Resource], side: Side) -> None:
        client = self._session.client
        for key in queues:
            delete_queue(self._session, side.resources[key])
            self._journal.cleaned.append(key)
        own = {part.key for part in parts}
        # Someone may listen on the error fanout. The headers exchanges go last: they mark the rest as ours.
        rest = [p for p in parts if p.key.kind in ("exchange", "policy")]
        rest = [p for p in rest if all(binding.key in own for binding in side.bindings_from(p.key))]
        delete(client, sorted(rest, key=lambda part: part.attributes.get("type") == "headers"))
        for user in dict.fromkeys(user for user, *_ in rename.rights):
            row = client.get(*PERMISSION.path(rename.old.sibling(PERMISSION.name, user)))
            create(client, [without_old_rights(PERMISSION.from_wire(rename.old.connection, row), rename)])


def _named_elsewhere(side: Side) -> Iterator[Key]:
    """The queues that a shovel, another queue's dead letters or a half-done replacement would miss."""
    yield from side.snapshot.replacements
    for key, resource in side.resources.items():
        yield from queues_of_shovel(resource)
        if key.kind == "queue" and (target := dead_letter_target(side, key)):
            yield target
