"""A rename on a real broker: the move of its bindings, and the end of its old queue."""

from collections.abc import Sequence
from dataclasses import replace

from rabbit_setup._generated.ladder import recognise
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import redirected, slot_of, source_of
from rabbit_setup._management.clients import read_by_name, read_clients
from rabbit_setup._management.counts import count_queues
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._management.journal import Journal, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._routing.reach import Reaches
from rabbit_setup._transfers.carry.pairs import BrokerView, QueuePair
from rabbit_setup._transfers.carry.world import PairWorld
from rabbit_setup._transfers.engine.actions import Carried, Carry, Do, RefusalError
from rabbit_setup._transfers.engine.facts import Facts, Goal
from rabbit_setup._transfers.ladders import remove_if_idle


class RenameWorld(PairWorld):
    def __init__(
        self,
        session: Session,
        pair: QueuePair,
        view: BrokerView,
        moving: Sequence[Resource],
        declared: Sequence[Resource],
        journal: Journal,
    ) -> None:
        """`moving` are the old queue's bindings, and `declared` the new queue's own."""
        super().__init__(session, session, pair, journal.progress)
        self._view, self._moving, self._declared = view, moving, declared
        self.has_bound = not (moving or declared)

    def observe(self, goal: Goal) -> Facts:
        elsewhere = 0 if self.has_bound else len(self._moving) + len(self._declared)
        return replace(super().observe(goal), bindings_elsewhere=elsewhere)

    def act(self, action: Do | Carry, goal: Goal) -> Carried | bool:
        if action is not Do.BIND:
            return super().act(action, goal)
        client, new, declared = self._new.client, self.pair.target, list(self._declared)
        try:
            for binding in self._moving:
                # The declared weight stands. Otherwise, bind before unbinding, so that nothing is unroutable.
                twin, exchange_type = redirected(binding, new), self._view.type_of(source_of(binding))
                slot, own = slot_of(twin, exchange_type), (*self._view.bindings_to(new), *self._declared)
                rivals = [other for other in own if slot and slot_of(other, exchange_type) == slot]
                create(client, rivals or [twin])
                delete(client, [binding])
                declared = [other for other in declared if other != twin]
            create(client, declared)
        except (RejectedError, NotFoundError) as error:
            raise RefusalError(str(error)) from None
        self.has_bound = True
        return True


class RetireWorld:
    """The old queue of a rename, with its ladder."""

    def __init__(self, session: Session, old: Key, view: BrokerView, journal: Journal) -> None:
        self._session, self._old, self._view, self._journal = session, old, view, journal
        self._ladders = recognise(view.resources)
        self._queues = [key for key in (old, *view.ladder_queues.get(old, ())) if key in view.resources]

    def observe(self, goal: Goal) -> Facts:
        session, old = self._session, self._old
        counts = count_queues(session, self._queues).values()
        by_name = read_by_name(session, old.vhost, read_clients(session, old.vhost))
        reaches = [Reaches(self._view).of(key, by_name) for key in self._queues]
        feeding = [
            r for reach in reaches for r in (*reach.bindings, *reach.links) if r.key not in self._ladders
        ]
        users = [f"the {KINDS[resource.key.kind].describe(resource)}" for resource in feeding]
        users += [
            f"the dead letters of {quoted(key.name)}" for reach in reaches for key in reach.dead_letters
        ]
        users += (
            ["a replacement that is under way"]
            if self._view.snapshot.replacements.keys() & set(self._queues)
            else []
        )
        may_be_named = by_name.is_used is not False and old in self._view.resources
        return Facts(
            session.clock.now(),
            backlog=sum(held.ready or 0 for held in counts),
            old_consumers=sum(held.takers or 0 for held in counts),
            fed_by=f"it is still reached by {listed(users, 3)}" if users else None,
            reached_by=f"a publisher may still use its name, since {by_name.why}" if may_be_named else None,
        )

    def act(self, action: Do | Carry, goal: Goal) -> bool:
        view = self._view
        parts = [key for key, part in self._ladders.items() if part.queue == self._old]
        doomed = [view.resources[key] for key in dict.fromkeys([*self._queues, *parts])]
        gone = remove_if_idle(self._session, doomed, view, self._journal)
        self._journal.cleaned += gone or ()
        return gone is not None
