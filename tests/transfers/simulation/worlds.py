"""What the real worlds observe and do, on the model. A change to one of those belongs here too."""

from collections import deque
from dataclasses import replace

from rabbit_setup._transfers.carry.pairs import is_left_to_consumers
from rabbit_setup._transfers.engine.actions import Carried, Carry, Do, RefusalError
from rabbit_setup._transfers.engine.facts import (
    STATISTICS_SECONDS,
    TAP_PREFETCH,
    Counters,
    Facts,
    Tapped,
    Target,
)
from tests.transfers.simulation.broker import Hand
from tests.transfers.simulation.scenarios import definition

BINDS_WITH_A_BACKLOG = "binds although messages wait"


class KilledError(Exception):
    """The run ends here and now."""


def holding_queues(name):
    """In the order in which they are emptied."""
    return [f"{name}.backlog", f"{name}.caught", f"{name}.in"]


def _counters(queue):
    row = queue.statistics
    if not row:
        return Counters()
    return Counters(
        row.acknowledged,
        row.redelivered,
        row.polls,
        row.is_receiving,
        row.size,
        row.messages - row.with_consumers,
    )


class _Carrier:
    def __init__(self, world, name):
        self.world, self.name, self.hand, self.moved = world, name, None, 0

    @property
    def lent(self):
        return len(self.hand.held) if self.hand else 0

    def carry(self, order, target):
        source = self.world.broker.queues.get(self.name)
        count = size = largest = 0
        while source and source.ready and count < order.most:
            hand = self.hand = self.hand or Hand(source)
            message = source.give(hand)
            largest = max(largest, message.size)
            fits = order.most_bytes is None or size + message.size <= order.most_bytes
            if not (fits and target and target.put(message.coming_as("copy"))):
                source.take_back([hand.held.pop()])
                return Carried(count, size, largest, True)
            count, size = count + 1, size + message.size
            if count == 1:
                self.world.step("between a copy and its acknowledgement")
            if not order.lends:
                hand.held.pop()
                self.moved += 1
        return Carried(count, size, largest)

    def settle(self):
        if self.hand:
            self.moved += self.lent
            self.hand.held.clear()
        self.close()

    def close(self):
        if self.hand:
            self.hand.close()
        self.hand = None


class _World:
    def __init__(self, run):
        self.run, self.broker, self.step = run, run.broker, run.step

    def act(self, action, goal):
        if action is Do.BIND and self._has_waiting():
            self.broker.say(goal.name, BINDS_WITH_A_BACKLOG)
        self.broker.say(goal.name, "bound" if self.broker.keys_of(goal.name) else "unbound", action)
        self.step(action)
        result = self._carry(action) if isinstance(action, Carry) else self._do(action, goal)
        return True if result is None else result

    def _do(self, action, goal):
        return getattr(self, f"_{action.name.lower()}")(goal)

    def _rebind(self, old, new):
        for key in self.broker.keys_of(old):
            self.step("before a binding", may_refuse=True)
            if new not in self.broker.queues:
                raise RefusalError("The queue is gone.")
            self.broker.bind(key, new)
            self.step("between binding and unbinding")
            self.broker.unbind(key, old)


class ReplaceWorld(_World):
    def __init__(self, run, name, marker, *, can_catch):
        super().__init__(run)
        self.name, self.marker, self.can_catch = name, marker, can_catch
        self.backlog, self.caught, self.inbox = holding_queues(name)
        self.recorded, self.tap = "none", None
        self.out = _Carrier(self, name)
        self.back = {source: _Carrier(self, source) for source in holding_queues(name)}
        self.tapped, self.old_in_tap, self.waiting = Tapped(), set(), {}

    def close(self):
        for holder in (self.out, *self.back.values()):
            holder.close()
        self._close_tap()

    def _has_waiting(self):
        return any(self.waiting.values())

    def _close_tap(self):
        if self.tap:
            self.tap.close()
        self.tap = None

    def observe(self, goal):
        broker, name = self.broker, self.name
        if self.recorded != "ready":
            return Facts(broker.now, self.recorded)
        queue, sources = broker.queues.get(name), [s for s in self.back if s in broker.queues]
        is_wanted = queue is not None and queue.definition is goal.queue
        is_unused = not (broker.keys_of(name) or self.marker.is_sealed)
        if queue and queue.has_no_leader and is_unused and queue.definition != definition(self.marker.was):
            return Facts(broker.now, target=Target(queue.definition, has_no_leader=True))
        if not all(broker.queues[each].answers for each in (*sources, *[name] * bool(queue))):
            return Facts(broker.now, fault="A queue does not answer.")
        if self.tap and self.tap.queue.is_deleted:
            self.tap = None
        sources = sources if is_wanted or goal.drops.is_possible else []
        self.waiting = {source: len(broker.queues[source].ready) for source in sources}
        arriving = self.waiting.get(self.inbox, 0)
        is_watched = is_wanted and (goal.drops.is_possible or goal.is_polled) and self.run.has_counters
        feeder = self.run.unordered_feeder(name)
        dead_letters = broker.queues[feeder].ready if feeder in broker.queues else ()
        return Facts(
            broker.now,
            target=queue and self._target(queue, is_wanted),
            counters=replace(_counters(queue), is_receiving=False) if is_watched else None,
            backlog=sum(self.waiting.values()) - arriving,
            arriving=arriving,
            bindings_elsewhere=len(broker.keys_of(self.inbox)),
            may_be_polled=name == "q" and not self.run.has_counters,
            lent=sum(carrier.lent for carrier in self.back.values()),
            tap=self.tap and self._note_tapped(),
            is_tracing=name in broker.tracers,
            is_catching=name in broker.catches,
            awaits=None if is_wanted else self.run.awaited(name),
            fed_by=feeder,
            are_dead_letters_due=bool(dead_letters) and not is_wanted,
        )

    def _target(self, queue, is_wanted):
        seen = (queue.definition, len(queue.ready), queue.consumers, len(self.broker.keys_of(self.name)))
        if is_wanted:
            return Target(*seen)
        if not queue.is_quorum:
            return Target(*seen, sum(len(hand.held) for hand in queue.hands if hand.worker))
        row = queue.statistics
        if row and self.tap and row.consumers >= queue.consumers and not row.with_consumers:
            return Target(*seen, 0, STATISTICS_SECONDS)
        return Target(*seen, row and row.messages, STATISTICS_SECONDS)

    def _note_tapped(self):
        ways = {m.way for m in self.tap.held if not m.returns and m.number not in self.old_in_tap}
        self.tapped = Tapped(
            len(self.tap.held),
            self.tapped.has_seen_by_name or "name" in ways,
            self.tapped.has_seen_dead_letter or "dead letter" in ways,
        )
        return self.tapped

    def _record(self, _):
        broker, marker = self.broker, self.marker
        needed = [self.inbox, self.backlog, *[self.caught] * self.can_catch]
        if not (marker.is_open or broker.keys_of(self.inbox)):
            for name in [name for name in self.back if name in broker.queues]:
                if not broker.queues[name].ready:
                    broker.delete(name)
        was_there = marker.is_open and all(name in broker.queues for name in needed)
        for name in needed:
            broker.declare(name)
            broker.marks[self.name] = marker
        self.recorded = "ready" if was_there else "made"

    def _open(self, _):
        self.marker.is_open, self.recorded = True, "ready"

    def _divert(self, _):
        self._rebind(self.name, self.inbox)

    def _bind(self, _):
        self.marker.is_sealed = True
        self._rebind(self.inbox, self.name)

    def _empty(self, _):
        carried = self.out.carry(Carry(10**6), self.broker.queues[self.backlog])
        self.out.close()
        return carried

    def _tap(self, _):
        if queue := self.broker.queues.get(self.name):
            self.old_in_tap = {message.number for message in queue.ready}
            self.tap = Hand(queue, TAP_PREFETCH)
            queue.dispatch()

    def _forward(self, _):
        self._note_tapped()
        messages, self.tap.held = self.tap.held, deque()
        self.tap.queue.acknowledged += len(messages)
        for message in messages:
            assert self.broker.queues[self.backlog].put(message.coming_as("copy"))
        sizes = [message.size for message in messages]
        return Carried(len(sizes), sum(sizes), max(sizes, default=0))

    def _untap(self, goal):
        self._forward(goal)
        self._close_tap()

    def _trace(self, _):
        self.step("before the trace", may_refuse=True)
        self.broker.tracers.add(self.name)

    def _catch(self, goal):
        self._trace(goal)
        self.broker.catches[self.name] = self.caught

    def _stop_catching(self, _):
        del self.broker.catches[self.name]

    def _stop_tracing(self, _):
        self.broker.tracers.remove(self.name)

    def _swap(self, goal):
        self._divert(goal)
        self.step("before the delete", may_refuse=True)
        self.broker.delete(self.name)
        self.marker.is_sealed = False
        self.step("in the gap")
        if not self.run.refuses(goal.queue):
            self.broker.declare(self.name, goal.queue)
        if self.tap:
            is_caught = self.name in self.broker.catches
            self.tap.held = deque(m for m in self.tap.held if m.way != "name" or not is_caught)
            self._untap(goal)

    def _declare(self, goal):
        if self.run.refuses(goal.queue):
            raise RefusalError("The broker refuses the queue.")
        self.broker.declare(self.name, goal.queue)
        self.marker.is_sealed = False

    def _nudge(self, _):
        for worker in self.run.workers:
            worker.nudge()

    def _carry(self, order):
        self.marker.is_sealed |= not order.lends
        total = Carried()
        for source, waiting in self.waiting.items():
            if most := min(waiting, order.most - total.messages):
                room = None if order.most_bytes is None else order.most_bytes - total.size
                part = self.back[source].carry(
                    Carry(most, room, order.lends), self.broker.queues.get(self.name)
                )
                largest = max(total.largest, part.largest)
                total = Carried(
                    total.messages + part.messages, total.size + part.size, largest, part.is_cut_short
                )
                if part.messages < most:
                    break
        return total

    def _settle(self, _):
        self.marker.is_sealed = True
        for carrier in self.back.values():
            carrier.settle()

    def _recall(self, _):
        for carrier in self.back.values():
            carrier.close()

    def _remove(self, goal):
        self._recall(goal)
        broker = self.broker
        if any(broker.queues[name].ready for name in self.back if name in broker.queues):
            return False
        for name in self.back:
            broker.delete(name)
        del broker.marks[self.name]
        return True


class PairWorld(_World):
    """For a rename, and with no bindings to move for a migration."""

    def __init__(self, run, source, target, *, moves_bindings):
        super().__init__(run)
        self.source, self.target, self.carrier = source, target, _Carrier(self, source)
        self.unmoved = len(self.broker.keys_of(source)) if moves_bindings else 0
        self.arriving = 0

    def close(self):
        self.carrier.close()

    def _has_waiting(self):
        return self.arriving > 0

    def observe(self, goal):
        broker, carrier = self.broker, self.carrier
        source, target = broker.queues.get(self.source), broker.queues.get(self.target)
        if any(queue and not queue.answers for queue in (source, target)):
            raise KilledError
        if not target:
            return Facts(broker.now, lent=carrier.lent)
        ready, consumers = (len(source.ready), source.consumers) if source else (0, 0)
        is_polled = source and source.statistics and source.statistics.is_polled
        is_left_to_consumer = (consumers or is_polled) and is_left_to_consumers(
            {k.removeprefix("x-"): v for k, v in source.arguments.items()}
        )
        self.arriving = 0 if is_left_to_consumer else ready
        is_read = source and (goal.drops.unattended or goal.drops.size is not None)
        row = source.statistics if is_read else None
        counters = _counters(target) if goal.drops.is_possible and self.run.has_counters else None
        if is_read and counters:
            is_fed = counters.is_receiving and not (carrier.moved or carrier.lent)
            is_receiving = bool(row and row.is_receiving) if goal.job == "rename" else is_fed
            counters = replace(counters, is_receiving=is_receiving)
        return Facts(
            broker.now,
            target=Target(goal.queue, len(target.ready), target.consumers),
            counters=counters,
            arriving=self.arriving,
            size=row.size if row and not carrier.moved else None,
            bindings_elsewhere=self.unmoved,
            old_consumers=consumers or bool(row and row.is_polled),
            may_be_polled=bool(goal.drops.unattended) and not self.run.has_counters,
            lent=carrier.lent,
        )

    def _carry(self, order):
        return self.carrier.carry(order, self.broker.queues.get(self.target))

    def _do(self, action, goal):
        if action is Do.BIND:
            self._rebind(self.source, self.target)
            self.unmoved = 0
        elif action is Do.SETTLE:
            self.carrier.settle()
        else:
            assert action is Do.RECALL, action
            self.carrier.close()
