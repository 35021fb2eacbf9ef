"""A transfer from one queue to another that stands beside it, on the same broker or on another."""

from dataclasses import dataclass, replace
from functools import cached_property

from rabbit_setup._amqp.alterations import AlterationError
from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.errors import DeniedError, NoSuchObjectError
from rabbit_setup._amqp.requests import rehearse_publish
from rabbit_setup._generated.holding import Holding
from rabbit_setup._management.clients import has_counters
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Progress, no_progress
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._transfers.carry.carrier import Carrier
from rabbit_setup._transfers.carry.pairs import QueuePair
from rabbit_setup._transfers.carry.republisher import Republisher, remove_way_in
from rabbit_setup._transfers.carry.statistics import Statistics
from rabbit_setup._transfers.engine.actions import Carried, Carry, Do, RefusalError
from rabbit_setup._transfers.engine.facts import Facts, Goal, Target


@dataclass
class HandBacks:
    """How often we have taken a source's messages in vain. Each time counts against its delivery limit."""

    times: int = 0
    deliveries: int = 0

    def is_spent(self, limit: int | None) -> bool:
        return limit is not None and self.times > 1 and self.deliveries > limit / 2


class PairWorld:
    """`old` and `new` may be one session. The source's own consumers go on beside it."""

    def __init__(
        self,
        old: Session,
        new: Session,
        pair: QueuePair,
        progress: Progress = no_progress,
        *,
        may_alter: bool = False,
    ) -> None:
        self.pair = pair
        self.hand_backs = HandBacks()
        self.would_alter = False
        self.left_to_consumer = 0
        """The messages that we leave to the source's own consumers."""
        self._old, self._new = old, new
        self._from, self._to = old.amqp(pair.source.vhost), new.amqp(pair.target.vhost)
        label = f"Moving {quoted(pair.source.name)}"
        self.carrier = Carrier(
            self._from,
            pair.source.name,
            lambda done, total: progress(label, done, total),
            may_alter=may_alter,
        )
        self._of_source, self._of_target = Statistics(old, pair.source), Statistics(new, pair.target)
        self._republisher: Republisher | None = None
        self._has_way_in = False
        self._old_consumers = 0

    def close(self) -> None:
        self.carrier.close()
        if self._has_way_in:
            remove_way_in(self._to, self.pair.target)

    @cached_property
    def _has_counters(self) -> bool:
        return has_counters(self._new)

    @cached_property
    def _may_be_polled(self) -> bool:
        return self.pair.may_have_workers and not has_counters(self._old)

    def observe(self, goal: Goal) -> Facts:
        pair, carrier, now = self.pair, self.carrier, self._new.clock.now()
        if pair.obstacle:
            return Facts(now, fault=pair.obstacle)
        if self.hand_backs.is_spent(pair.delivery_limit):
            fault = (
                f"The messages of {quoted(pair.source.name)} were handed back "
                f"{counted(self.hand_backs.deliveries, 'time')}, "
                f"and its delivery limit is {pair.delivery_limit}, so this run leaves them alone. "
                "Remove the cause before the next."
            )
            return Facts(now, fault=fault)
        try:
            ready, consumers = sure_counts(self._from, pair.source.name)
        except NoSuchObjectError:
            ready = consumers = 0
        # A quorum queue counts us among its consumers while we hold its messages.
        consumers = self._old_consumers if carrier.tap else consumers
        self._old_consumers = consumers
        is_left = pair.is_left_to_consumers and (
            consumers or (pair.may_have_workers and self._of_source.is_polled())
        )
        self.left_to_consumer = ready if is_left else 0
        try:
            target = Target(goal.queue, *sure_counts(self._to, pair.target.name))
        except NoSuchObjectError:
            return Facts(now, lent=carrier.lent)
        is_watched = goal.drops.is_possible and self._has_counters
        source = self._of_source.counters() if goal.drops.unattended or goal.drops.size is not None else None
        counters = self._of_target.counters() if is_watched else None
        if source and counters:
            # Our own copies count as publishes to the target.
            is_fed = counters.is_receiving and not (carrier.moved or carrier.lent)
            counters = replace(counters, is_receiving=source.is_receiving if goal.job == "rename" else is_fed)
        is_polled = bool(source) and self._of_source.is_polled()
        return Facts(
            now,
            target=target,
            counters=counters,
            arriving=ready + carrier.held - self.left_to_consumer,
            size=source.size if source and not carrier.moved else None,
            old_consumers=consumers or is_polled,
            may_be_polled=bool(goal.drops.unattended) and self._may_be_polled,
            lent=carrier.lent,
        )

    def act(self, action: Do | Carry, goal: Goal) -> Carried | bool:
        if isinstance(action, Carry):
            return self._carry(action, goal)
        if action is Do.SETTLE:
            self.carrier.settle()
        else:
            self._hand_back()
        return True

    def _hand_back(self) -> None:
        self.carrier.close()
        self.hand_backs.times += 1
        self.hand_backs.deliveries = self.carrier.returns + 1

    def _carry(self, order: Carry, goal: Goal) -> Carried:
        try:
            # All that can be checked is checked first: a message that is taken in vain counts as delivered.
            self._has_way_in = True
            known, self._republisher = self._republisher, None
            if known and not order.lends:
                # It waits while an alarm lasts, and fails if the queue has gone.
                self._to.wait(rehearse_publish(self._to, Holding(self.pair.target).way_in.name))
            self._republisher = known or Republisher(self._to, self.pair)
            return self.carrier.carry(
                order, self._republisher.copy, self._to, counts_properties=goal.drops.counts_properties
            )
        except BrokerError as error:
            if self._republisher:
                self._hand_back()
            self._republisher = None
            if isinstance(error, AlterationError):
                self.would_alter = True
                raise RefusalError(str(error)) from None
            if isinstance(error, DeniedError):
                raise RefusalError(
                    f"A message of {quoted(self.pair.source.name)} could not be moved. {error}"
                ) from None
            raise
