"""A queue's replacement on a real broker: the facts that the engine sees, and who does each action."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from rabbit_setup._amqp.alterations import AlterationError
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._kinds import is_current
from rabbit_setup._kinds.base import Request
from rabbit_setup._kinds.queue import CLASSIC, QUEUE
from rabbit_setup._management.counts import stopped_state
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import ALTERS_MESSAGES, AMQP_1_LOSSES, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._model.text import listed, printable, quoted
from rabbit_setup._plan.moves import may_have_workers
from rabbit_setup._transfers.engine.actions import Carried, Carry, Do, RefusalError
from rabbit_setup._transfers.engine.facts import Facts, Goal, Permit, Target
from rabbit_setup._transfers.replace.catching import Catch
from rabbit_setup._transfers.replace.context import ReplaceContext
from rabbit_setup._transfers.replace.emptying import Emptier
from rabbit_setup._transfers.replace.holding_queues import HoldingQueues
from rabbit_setup._transfers.replace.observing import Observer
from rabbit_setup._transfers.replace.refilling import Refiller
from rabbit_setup._transfers.replace.silent_clients import CancelledClients

_DIVERSIONS = 20
"""How often an application may bind the queue just before its delete."""


class ReplaceWorld:
    def __init__(
        self, step: Step, marker: Marker, context: ReplaceContext, *, resumes: bool, permit: Permit
    ) -> None:
        self._key = key = step.key
        self._marker, self._context, self._session = marker, context, context.session
        self._can_catch = permit.can_catch
        self._may_be_polled = not context.has_counters and may_have_workers(step, context.plan.transition)
        work_queue = step.part_of if step.part_of and step.part_of.kind == "queue" else key
        self._holding = HoldingQueues(key, context, resumes=resumes)
        self._seen = Observer(key, context, self._holding, resumes=resumes)
        self._emptier = Emptier(key, work_queue, context, may_alter=permit.may_alter)
        self._catch = Catch(key, context, resumes=resumes)
        self._refiller = Refiller(work_queue, context, self._holding, self._seen, may_alter=permit.may_alter)
        self.clients = CancelledClients(context.session, key)
        self._recorded: Literal["none", "made", "ready"] = "none"
        # As last observed.
        self._ready = self._consumers = 0
        self._waiting: dict[Key, int] = {}

    def end_idle_trace(self) -> None:
        """After a failure. A trace that catches nothing only burdens the vhost's clients."""
        if self._catch.is_tracing and not self._catch.is_open:
            with suppress(BrokerError):
                self._catch.stop_tracing()

    def close(self) -> None:
        self._emptier.close()
        self._refiller.recall()

    def observe(self, goal: Goal) -> Facts:
        if self._recorded != "ready":
            return Facts(self._session.clock.now(), self._recorded)
        for _ in range(2):
            self._seen.refresh()
            if facts := self._look(goal):
                target = facts.target
                self._ready, self._consumers = (target.ready, target.consumers) if target else (0, 0)
                return facts
            self._seen.forget()
        node = printable(str(self._seen.row.get("node") or self._marker.node))
        fault = f"{goal.name} does not answer. Is its node, {node}, running?"
        return Facts(self._session.clock.now(), fault=fault)

    def _look(self, goal: Goal) -> Facts | None:
        """None if the queue is not as it was a moment ago."""
        seen, now, queue = self._seen, self._session.clock.now(), self._seen.queue
        is_wanted = queue is not None and is_current(goal.queue, queue)
        # The old queue may hold messages, so it is never given up as leaderless.
        if queue and queue != self._marker.was and seen.has_no_leader(queue):
            return Facts(now, target=Target(queue, has_no_leader=True))
        if queue and queue.facts["exclusive"]:
            return Facts(now, target=Target(queue))
        if stopped_state(seen.row):
            return None
        if self._emptier.has_lost_its_tap:
            self._emptier.close()
            return None
        sources = self._holding.queues if is_wanted or goal.drops.is_possible else []
        counts = seen.counts([*sources, *([self._key] if queue else [])])
        if queue and self._key not in counts:
            return None
        self._waiting = {key: counts[key].ready + self._refiller.held_from(key) for key in sources}
        arriving = self._waiting.get(self._holding.names.inbox, 0)
        tapped = self._emptier.tapped()
        target = seen.target(queue, counts[self._key], tapped, is_wanted=is_wanted) if queue else None
        is_watched = is_wanted and (goal.drops.is_possible or goal.is_polled)
        counters = seen.statistics.counters() if is_watched and self._context.has_counters else None
        feeders = self._context.plan.dead_letters.unordered.get(self._key, ())
        return Facts(
            now,
            target=target,
            # Our own copies count as publishes. What arrives in the inbox is the sign that it receives.
            counters=counters and replace(counters, is_receiving=False),
            backlog=sum(self._waiting.values()) - arriving,
            arriving=arriving,
            bindings_elsewhere=len(seen.diverted),
            may_be_polled=self._may_be_polled,
            lent=self._refiller.lent,
            tap=self._emptier.tapped(),
            is_tracing=self._catch.is_tracing,
            is_catching=self._catch.is_open,
            awaits=None if is_wanted else self._context.awaited_by(self._key),
            fed_by=listed(quoted(key.name) for key in feeders) or None,
            are_dead_letters_due=not is_wanted and any(map(seen.holds_messages, feeders)),
        )

    def act(self, action: Do | Carry, goal: Goal) -> Carried | bool:
        try:
            return self._act(action, goal)
        except AlterationError as error:
            if isinstance(action, Carry):
                # It came through the diverted bindings. Going back would have to copy it too.
                raise BrokerError(
                    f"{goal.name} has messages that wait in holding queues. "
                    f"One was published over AMQP 1.0: {AMQP_1_LOSSES}. "
                    f"To finish, apply again with --allow {ALTERS_MESSAGES}."
                ) from None
            self._emptier.close()
            self._forget()
            raise RefusalError(str(error)) from None
        except (RejectedError, DeniedError) as error:
            self._forget()
            if action in (Do.RECORD, Do.OPEN):
                raise
            raise RefusalError(f"{str(error).rstrip('.')}.") from None

    def _act(self, action: Do | Carry, goal: Goal) -> Carried | bool:
        if isinstance(action, Carry):
            return self._refiller.refill(
                action, self._waiting, counts_properties=goal.drops.counts_properties
            )
        result = {
            Do.RECORD: self._record,
            Do.OPEN: self._open,
            Do.DIVERT: self._divert,
            Do.EMPTY: lambda: self._emptier.empty(self._ready),
            Do.TAP: lambda: self._emptier.tap(self._ready),
            Do.FORWARD: self._emptier.forward,
            Do.UNTAP: self._emptier.untap,
            Do.TRACE: self._catch.trace,
            Do.CATCH: self._begin_catching,
            Do.STOP_CATCHING: self._catch.shut,
            Do.STOP_TRACING: self._catch.stop_tracing,
            Do.SWAP: lambda: self._swap(goal.queue),
            Do.DECLARE: lambda: self._declare(goal.queue),
            Do.NUDGE: lambda: self.clients.close_silent(self._consumers),
            Do.SETTLE: self._refiller.settle,
            Do.RECALL: self._refiller.recall,
            Do.BIND: self._bind,
            Do.REMOVE: self._remove,
        }[action]()
        return result if isinstance(result, Carried | bool) else True

    def _forget(self) -> None:
        self._seen.forget()
        self._refiller.forget_way_in()

    def _record(self) -> None:
        was_there = self._holding.make(self._marker, with_catch=self._can_catch)
        self._recorded = "ready" if was_there else "made"
        if was_there:
            self._catch.make_room(self._emptier)

    def _open(self) -> None:
        self._holding.open()
        self._recorded = "ready"

    def _divert(self) -> None:
        self._forget()
        self._holding.rebind(self._holding.bindings_to(self._key), self._holding.names.inbox)

    def _bind(self) -> None:
        self._seen.forget()
        self._holding.seal()
        self._holding.rebind(self._holding.bindings_to(self._holding.names.inbox), self._key)

    def _remove(self) -> bool:
        self._refiller.recall()
        return self._holding.remove()

    def _begin_catching(self) -> None:
        """What is slow comes first, since the catch doubles messages for as long as it is open."""
        self._catch.trace()
        self.clients.note(self._consumers)
        self._catch.open()

    def _swap(self, queue: Resource) -> None:
        if not self._catch.is_open:
            self.clients.note(self._consumers)
        self._context.follow_with_default(queue)
        for _ in range(_DIVERSIONS):
            if self._swap_if_unbound(queue):
                break
            self._divert()
        else:
            raise RefusalError(f"A client keeps binding {quoted(self._key.name)}.")
        self._note_new_queue()
        self._emptier.save_latecomers(is_catching=self._catch.is_open)

    def _swap_if_unbound(self, queue: Resource) -> bool:
        """Clients race us with bindings before the delete, and with a declare after.

        So it is all one turn.
        """
        with self._context.turn(declares=True):
            if self._holding.bindings_in_turn(self._key):
                return False
            self._session.client.send(Request("DELETE", QUEUE.path(self._key)))
            with suppress(RejectedError):
                self._put(queue)
        return True

    def _declare(self, queue: Resource) -> None:
        self._emptier.close()
        self._context.follow_with_default(queue)
        try:
            with self._context.turn(declares=True):
                self._put(queue)
        except (RejectedError, NotFoundError) as error:
            self._seen.read_queue()
            if not self._seen.row:
                raise RefusalError(f"{str(error).rstrip('.')}.") from None
        self._note_new_queue()

    def _put(self, queue: Resource) -> None:
        (request,) = QUEUE.write(queue, None)
        # A classic queue would be made on the node that answers.
        place = {"node": self._marker.node} if self._marker.node and queue["type"] == CLASSIC else {}
        self._session.client.send(replace(request, body=request.body | place))

    def _note_new_queue(self) -> None:
        self._seen.start_afresh()
        self._holding.unseal()
        self._refiller.forget_way_in()
