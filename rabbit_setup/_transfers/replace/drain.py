"""Empty a queue whose bindings are diverted, and prove that nothing is left, held or arriving."""

from collections.abc import Iterable

from rabbit_setup._amqp.copies import moved_copy
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._amqp.interception import Interception
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._generated.holding import Holding
from rabbit_setup._kinds.queue import CLASSIC
from rabbit_setup._management import clients
from rabbit_setup._management.counts import count_queues, prove_empty, prove_quiet
from rabbit_setup._management.journal import RolledBackError
from rabbit_setup._management.session import Session
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted
from rabbit_setup._transfers.replace.hops import IN_FLIGHT_SECONDS, Hops
from rabbit_setup._transfers.replace.waiting import unacknowledged_refusal

_LISTENING_SECONDS = 1.5
"""For a publisher that uses the default exchange to give itself away."""


class Drain:
    """Raises RolledBackError if the queue cannot be emptied."""

    def __init__(self, hops: Hops, queue: Resource, patience: float | None) -> None:
        """`patience` is how long its consumers get to finish. With None, it must have no consumer."""
        self._hops = hops
        self._session = hops.shared.session
        self._key = queue.key
        self._is_classic = queue["type"] == CLASSIC
        self._has_one_active_consumer = bool(queue["arguments"].get("x-single-active-consumer"))
        self._deadline = None if patience is None else self._session.clock.now() + patience
        self.bytes_moved = 0

    def run(self) -> None:
        if self._deadline is None or not self._hops.consumers():
            held = self._with_no_consumers()
            if held.is_proved_empty and not held.consumers:
                return
            if self._deadline is None or not (held.consumers or held.out_of_reach):
                raise self._refusal(held)
        is_first = True
        while not (held := self._beside_consumers(is_first)).is_proved_empty:
            if self._session.clock.now() > self._deadline or held.kept_dead_letters:
                raise self._refusal(held)
            is_first = False

    def _copy(self, delivery: Delivery) -> Outgoing:
        self.bytes_moved += len(delivery.body)
        return moved_copy(delivery, Holding(self._key).to_backlog.name, queue=self._hops.work_queue)

    def _count(self, session: Session, queues: Iterable[Key]) -> dict[Key, Counts]:
        return count_queues(session, queues, with_holding=False)

    def _with_no_consumers(self) -> Counts:
        hops, counts = self._hops, []
        for _ in range(3):
            hops.wait(_LISTENING_SECONDS / 3, "to see whether it still receives")
            counts.append(hops.ready(self._key))
        if counts[0] < counts[1] < counts[2]:
            raise self._still_receives()
        # A second round is for a message that was on its way; a third means that more keep coming.
        for _ in range(2):
            hops.carry(self._key, self._copy, "Emptying")
            if self._is_classic:
                hops.wait(IN_FLIGHT_SECONDS, "for messages on their way")
            held = prove_empty(self._session, [self._key], self._count)[self._key]
            if held.consumers or not held.exactly_ready:
                break
        return held

    def _beside_consumers(self, is_first: bool) -> Counts:
        """One round. Consumers would take a new message before it is counted, so we go ahead of them."""
        if self._has_one_active_consumer and self._hops.consumers():
            return self._leave_to_its_consumer()
        hops = self._hops
        hops.carry(self._key, self._copy, "Emptying")
        try:
            with Interception(hops.amqp, self._key.name) as ahead:
                hops.wait(_LISTENING_SECONDS if is_first else 0.2, "for its consumers to finish")

                def count(session: Session, queues: Iterable[Key]) -> dict[Key, Counts]:
                    return {self._key: Counts()} if ahead.caught else self._count(session, queues)

                held = prove_empty(self._session, [self._key], count)[self._key]
                if not (caught := ahead.stop()):
                    return held
                # The others were on their way at the unbind, or a consumer has given them back.
                if not any(delivery.exchange == "" and not delivery.redelivered for delivery in caught):
                    hops.has_copied = True
                    ahead.forward(self._copy)
                    return Counts(unacknowledged=len(caught))
        except DeniedError as error:
            raise RolledBackError(f"{hops.name} cannot be read beside its consumers. {error}") from None
        raise self._still_receives()

    def _leave_to_its_consumer(self) -> Counts:
        """Nobody else gets a message, so that one empties it, and only statistics show a new publish."""
        self._hops.wait(0.5, "for its single active consumer to empty it")
        return prove_quiet(self._session, [self._key])[self._key]

    def _refusal(self, held: Counts) -> RolledBackError:
        name = self._hops.name
        if held.kept_dead_letters:
            kept = counted(held.kept_dead_letters, "dead letter")
            return RolledBackError(f"{name} keeps {kept} that it cannot forward. Give them a route first.")
        if held.consumers and self._deadline is None:
            return RolledBackError(
                f"{name} got a consumer meanwhile: {clients.consumers_of(self._session, self._key)}."
            )
        if self._has_one_active_consumer and held.consumers and held.publish_rate:
            return self._still_receives()
        if held.messages and self._deadline is not None and held.consumers:
            left, who = counted(held.messages, "message"), clients.consumers_of(self._session, self._key)
            return RolledBackError(
                f"The consumers of {name} have not finished {left}: {who}. Give them a longer --wait."
            )
        if held.exactly_ready or (held.consumers and held.publish_rate):
            return self._still_receives()
        if held.out_of_reach:
            return unacknowledged_refusal(self._session, self._key, held)
        return RolledBackError(f"The broker's statistics do not prove {name} empty. Are they switched off?")

    def _still_receives(self) -> RolledBackError:
        who = clients.publishers_in(self._session, self._key.vhost)
        return RolledBackError(
            f"{self._hops.name} still receives with no bindings, so something publishes or "
            "dead-letters to it through the default exchange. Stop that, give it a named exchange, or "
            f"give the new queue another name with `renamed_from`. Publishing here: {who}."
        )
