"""A queue's replacement on a real broker: what the engine sees of it, and what its actions do."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from rabbit_setup._amqp.copies import held_copy, traced_original
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._generated.holding import Holding
from rabbit_setup._generated.ladder import is_step_exchange
from rabbit_setup._kinds import is_current
from rabbit_setup._kinds.base import Request
from rabbit_setup._kinds.queue import CLASSIC, QUEUE, is_quorum
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.counts import stopped_state
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._model.clients import Client
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import parse_step_exchange
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._model.text import listed, printable, quoted
from rabbit_setup._transfers.carry.carrier import Carrier
from rabbit_setup._transfers.carry.pairs import Passage
from rabbit_setup._transfers.carry.republisher import Republisher
from rabbit_setup._transfers.engine.actions import Carried, Carry, Do, RefusalError
from rabbit_setup._transfers.engine.facts import STATISTICS_SECONDS, TAP_PREFETCH, Facts, Goal, Tapped, Target
from rabbit_setup._transfers.replace.context import ReplaceContext
from rabbit_setup._transfers.replace.holding_queues import HoldingQueues
from rabbit_setup._transfers.replace.observing import Observer
from rabbit_setup._transfers.replace.silent_clients import close_silent

_ANY_STEP = 100


class ReplaceWorld:
    def __init__(
        self, step: Step, marker: Marker, context: ReplaceContext, *, resumes: bool, can_catch: bool
    ) -> None:
        self._key, self._name, self._marker, self._context = step.key, quoted(step.key.name), marker, context
        self._session, self._can_catch = context.session, can_catch
        self._amqp = context.session.amqp(step.key.vhost)
        self._work_queue = step.part_of if step.part_of and step.part_of.kind == "queue" else step.key
        self._holding = HoldingQueues(step.key, context, resumes=resumes)
        self._names = names = Holding(step.key)
        self._seen = Observer(step.key, context, self._holding)
        self._recorded: Literal["none", "made", "ready"] = "none"
        self._out = Carrier(self._amqp, step.key.name, partial(context.report, f"Emptying {self._name}"))
        refilling = partial(context.report, f"Refilling {self._name}")
        self._back = {key: Carrier(self._amqp, key.name, refilling) for key in names.queues}
        self._republisher: Republisher | None = None
        live = context.snapshot.resources if resumes else {}
        self._is_tracing, self._is_catching = names.catch in live, names.catch_binding.key in live
        self._may_lack_leader = resumes
        self._tapped = Tapped()
        self._old_in_tap = 0
        self._facts = Facts(0)
        self._waiting: dict[Key, int] = {}
        self.cancelled: list[Client] = []
        """The consumers of the queue that was deleted, as far as the broker listed them."""
        self.closed: list[Client] = []
        self.not_closed: list[Client] = []

    def close(self) -> None:
        for carrier in (self._out, *self._back.values()):
            carrier.close()

    # Observing.

    def observe(self, goal: Goal) -> Facts:
        if self._recorded != "ready":
            return Facts(self._session.clock.now(), self._recorded)
        for _ in range(2):
            self._seen.refresh()
            if facts := self._look(goal):
                self._facts = facts
                return facts
            self._seen.forget()
        return Facts(self._session.clock.now(), fault=self._down())

    def _down(self) -> str:
        node = printable(str(self._seen.row.get("node") or self._marker.node))
        return f"{self._name} does not answer. Is its node, {node}, running?"

    def _look(self, goal: Goal) -> Facts | None:
        """None if the queue is not as it was a moment ago."""
        seen, now, queue = self._seen, self._session.clock.now(), self._seen.queue
        is_wanted = queue is not None and is_current(goal.queue, queue)
        if queue and is_wanted and self._has_no_leader(queue):
            return Facts(now, target=Target(queue, has_no_leader=True))
        if queue and queue.facts["exclusive"]:
            return Facts(now, target=Target(queue))
        if stopped_state(seen.row) or (self._out.tap and self._out.tap.has_ended and self._drop_tap()):
            return None
        sources = self._holding.queues if is_wanted or goal.drops.is_possible else []
        counts = seen.counts([*sources, *([self._key] if queue else [])])
        if queue and self._key not in counts:
            return None
        self._waiting = {key: counts[key].ready + self._back[key].held for key in sources}
        target = self._target(queue, *counts[self._key], is_wanted=is_wanted) if queue else None
        is_watched = is_wanted and (goal.drops.is_possible or goal.is_polled)
        arriving, feeders = self._waiting.get(self._names.inbox, 0), self._context.plan.dead_letters
        counters = seen.statistics.counters() if is_watched and self._context.has_counters else None
        return Facts(
            now,
            target=target,
            # Our own copies count as publishes. What arrives in the inbox is the sign that it receives.
            counters=counters and replace(counters, is_receiving=False),
            backlog=sum(self._waiting.values()) - arriving,
            arriving=arriving,
            bindings_elsewhere=len(seen.diverted),
            lent=sum(carrier.lent for carrier in self._back.values()),
            tap=self._note_tapped(),
            is_tracing=self._is_tracing,
            is_catching=self._is_catching,
            awaits=None if is_wanted else self._awaited(),
            fed_by=listed(quoted(key.name) for key in feeders.unordered.get(self._key, ())) or None,
        )

    def _target(self, queue: Resource, ready: int, consumers: int, *, is_wanted: bool) -> Target:
        seen, is_tapped = self._seen, self._out.tap is not None
        consumers = max(consumers - is_tapped, 0)
        if is_wanted:
            live = [
                binding for binding in seen.bindings if not is_step_exchange(binding["source"], self._key)
            ]
            return Target(queue, ready, consumers, len(live))
        if queue["type"] == CLASSIC:
            return Target(
                queue, ready, consumers, len(seen.bindings), seen.in_hand_of_classic(self._out.held + ready)
            )
        in_hand = seen.in_hand_of_quorum(consumers, is_tapped=is_tapped)
        return Target(queue, ready, consumers, len(seen.bindings), in_hand, STATISTICS_SECONDS)

    def _has_no_leader(self, queue: Resource) -> bool:
        """A new queue that the broker died over never gets one."""
        if (
            self._may_lack_leader
            and is_quorum(queue)
            and not self._seen.bindings
            and not self._holding.is_sealed()
        ):
            self._may_lack_leader = bool(self._session.leaderless([self._key]))
            return self._may_lack_leader
        self._may_lack_leader = False
        return False

    def _drop_tap(self) -> bool:
        self._out.close()
        return True

    def _note_tapped(self) -> Tapped | None:
        if not self._out.tap:
            return None
        held = list(self._out.tap.held)
        self._note(held)
        return replace(self._tapped, held=len(held))

    def _note(self, deliveries: list[Delivery]) -> None:
        """The first of them may have been in the queue for long, and say nothing of who sends now."""
        by_name = [d for d in deliveries if not (d.exchange or d.redelivered) and d.tag > self._old_in_tap]
        self._tapped = Tapped(
            has_seen_by_name=self._tapped.has_seen_by_name
            or any("x-death" not in d.headers for d in by_name),
            has_seen_dead_letter=self._tapped.has_seen_dead_letter
            or any("x-death" in d.headers for d in by_name),
        )

    def _awaited(self) -> str | None:
        """A queue is swapped while those that dead-letter to it by name stand empty, and before them."""
        context, order = self._context, self._context.plan.dead_letters.ordered
        for feeder in order.get(self._key, ()):
            past = context.under_way.get(feeder)
            if not past or not past.clearing.are_others_done or past.has_deleted or feeder in context.ended:
                return quoted(feeder.name)
        for target in (target for target, feeders in order.items() if self._key in feeders):
            past = context.under_way.get(target)
            if target not in context.ended and not (past and past.has_deleted):
                return quoted(target.name)
        return None

    # Acting.

    def act(self, action: Do | Carry, goal: Goal) -> Carried | bool:
        try:
            if isinstance(action, Carry):
                return self._refill(action, goal)
            result = getattr(self, f"_{action.name.lower()}")(goal)
        except (RejectedError, DeniedError) as error:
            self._seen.forget()
            self._republisher = None
            if action in (Do.RECORD, Do.OPEN):
                raise
            raise RefusalError(f"{str(error).rstrip('.')}.") from None
        return True if result is None else result

    def _record(self, _: Goal) -> None:
        was_there = self._holding.make(self._marker, with_catch=self._can_catch)
        self._recorded = "ready" if was_there else "made"

    def _open(self, _: Goal) -> None:
        self._holding.open()
        self._recorded = "ready"

    def _divert(self, _: Goal) -> None:
        self._seen.forget()
        self._republisher = None
        self._holding.rebind(self._holding.bindings_to(self._key), self._names.inbox)

    def _bind(self, _: Goal) -> None:
        self._seen.forget()
        self._holding.seal()
        self._holding.rebind(self._holding.bindings_to(self._names.inbox), self._key)

    def _hold(self, delivery: Delivery) -> Outgoing:
        return held_copy(delivery, self._names.to_backlog.name, queue=self._work_queue.name)

    def _empty(self, goal: Goal) -> Carried:
        assert self._facts.target
        carried = self._out.carry(Carry(self._facts.target.ready), self._hold, self._amqp)
        self._out.close()
        return carried

    def _tap(self, _: Goal) -> None:
        self._old_in_tap = self._facts.target.ready if self._facts.target else 0
        self._out.watch(TAP_PREFETCH)

    def _forward(self, _: Goal) -> Carried:
        assert self._out.tap
        self._out.tap.catch_up()
        self._note(list(self._out.tap.held))
        return self._out.forward(self._hold, self._amqp) if self._out.held else Carried()

    def _untap(self, goal: Goal) -> None:
        assert self._out.tap
        self._out.tap.stop()
        if self._out.held:
            self._out.forward(self._hold, self._amqp)
        self._out.close()

    def _trace(self, _: Goal) -> None:
        self._is_tracing = True
        try:
            self._context.firehoses[self._key.vhost_key].hold(self._key)
        except BrokerError as error:
            raise RefusalError(f"The vhost cannot be traced, since {str(error).rstrip('.')}.") from None

    def _catch(self, goal: Goal) -> None:
        self._trace(goal)
        self._note_consumers()
        self._is_catching = True
        self._context.create([self._names.catch_binding])

    def _stop_catching(self, _: Goal) -> None:
        binding = self._names.catch_binding
        self._context.delete([replace(binding, facts={"properties_keys": [binding["routing_key"]]})])
        self._is_catching = False

    def _stop_tracing(self, _: Goal) -> None:
        self._is_tracing = False
        try:
            self._context.firehoses[self._key.vhost_key].release(self._key)
        except BrokerError as error:
            # The messages come first. The record stays, and the next apply ends the trace.
            self._context.delete([Resource(self._names.catch, {})])
            self._context.journal.notes.append(
                f"{quoted(self._key.vhost)} is still traced, since {str(error).rstrip('.')}."
            )

    def _note_consumers(self) -> None:
        if self._facts.target and self._facts.target.consumers > len(self.cancelled):
            listed_now = read_clients(self._session, self._key.vhost).of(self._key.name)
            self.cancelled = [consumer.client for consumer in listed_now]

    def _swap(self, goal: Goal) -> None:
        if not self._is_catching:
            self._note_consumers()
        self._divert(goal)  # an application may have bound it since
        self._follow_default(goal.queue)
        # Clients race us for the gap, so the declare follows in the same turn.
        with self._context.turn(declares=True):
            self._session.client.send(Request("DELETE", QUEUE.path(self._key)))
            with suppress(RejectedError):
                self._put(goal.queue)
        self._declared()
        if tap := self._out.tap:
            # The catch has those that came by name. Any other is a late one, of which we have the only copy.
            late = [d for d in tap.held if d.exchange or "x-death" in d.headers or not self._is_catching]
            tap.held.clear()
            tap.held.extend(late)
            if late:
                self._out.forward(self._hold, self._amqp)
            self._out.close()

    def _declare(self, goal: Goal) -> None:
        self._out.close()
        self._follow_default(goal.queue)
        try:
            with self._context.turn(declares=True):
                self._put(goal.queue)
        except (RejectedError, NotFoundError) as error:
            self._seen.read_queue()
            if not self._seen.row:
                raise RefusalError(f"{str(error).rstrip('.')}.") from None
        self._declared()

    def _put(self, queue: Resource) -> None:
        (request,) = QUEUE.write(queue, None)
        # A classic queue would be made on the node that answers.
        place = {"node": self._marker.node} if self._marker.node and queue["type"] == CLASSIC else {}
        self._session.client.send(replace(request, body=request.body | place))

    def _declared(self) -> None:
        self._seen.forget()
        self._seen.statistics.forget()
        self._holding.unseal()
        self._republisher, self._may_lack_leader = None, False

    def _follow_default(self, queue: Resource) -> None:
        if default := self._context.defaults.get(self._key.vhost_key):
            default.follow(queue)

    def _nudge(self, _: Goal) -> bool:
        consumers = self._facts.target.consumers if self._facts.target else 0
        closed = close_silent(self._session, self._key, self.cancelled, consumers, self.not_closed)
        self.closed += closed or ()
        return closed is not None

    def _refill(self, order: Carry, goal: Goal) -> Carried:
        if not order.lends:
            self._holding.seal()
        copy, total = self._copier(), Carried()
        for key, waiting in self._waiting.items():
            if most := min(waiting, order.most - total.messages):
                room = None if order.most_bytes is None else order.most_bytes - total.size
                part = self._back[key].carry(
                    Carry(most, room, order.lends),
                    (lambda trace: copy(traced_original(trace))) if key == self._names.caught else copy,
                    self._amqp,
                    counts_properties=goal.drops.counts_properties,
                )
                total = Carried(
                    total.messages + part.messages,
                    total.size + part.size,
                    max(total.largest, part.largest),
                    part.is_cut_short,
                )
                if part.messages < most:
                    break
        return total

    def _copier(self) -> Callable[[Delivery], Outgoing]:
        if not self._republisher:
            # The exchange that a message comes through is what tells the ladder its step, so those come
            # first.
            steps = [
                b
                for b in (*self._seen.bindings, *self._seen.diverted)
                if is_step_exchange(b["source"], self._key)
            ]
            self._holding.rebind([b for b in steps if b in self._seen.diverted], self._key)
            self._seen.forget()
            exchanges = sorted({b["source"] for b in steps}, key=lambda name: parse_step_exchange(name) or ())
            passage = Passage(self._key, self._key, self._work_queue, self._work_queue, _ANY_STEP, exchanges)
            self._republisher = Republisher(self._amqp, passage, is_from_holding=True)
        return self._republisher.copy

    def _settle(self, _: Goal) -> None:
        self._holding.seal()
        for carrier in self._back.values():
            carrier.settle()

    def _recall(self, _: Goal) -> None:
        for carrier in self._back.values():
            carrier.close()

    def _remove(self, goal: Goal) -> bool:
        self._recall(goal)
        return self._holding.remove()
