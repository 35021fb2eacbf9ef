"""A rename on a real broker: its messages are carried, and then its bindings move."""

from collections.abc import Sequence
from dataclasses import replace

from rabbit_setup._kinds.binding import redirected, slot_of, source_of
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._management.journal import Journal, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Resource
from rabbit_setup._transfers.carry.pairs import BrokerView, QueuePair
from rabbit_setup._transfers.carry.world import PairWorld
from rabbit_setup._transfers.engine.actions import Carried, Carry, Do, RefusalError
from rabbit_setup._transfers.engine.facts import Facts, Goal


class RenameWorld(PairWorld):
    def __init__(
        self,
        session: Session,
        pair: QueuePair,
        view: BrokerView,
        moving: Sequence[Resource],
        declared: Sequence[Resource],
        journal: Journal,
        *,
        may_alter: bool,
    ) -> None:
        """`moving` are the old queue's bindings, and `declared` the new queue's own."""
        super().__init__(session, session, pair, journal.progress, may_alter=may_alter)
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
                create(self._new, rivals or [twin])
                delete(client, [binding])
                declared = [other for other in declared if other != twin]
            create(self._new, declared)
        except (RejectedError, NotFoundError) as error:
            raise RefusalError(str(error)) from None
        self.has_bound = True
        return True
