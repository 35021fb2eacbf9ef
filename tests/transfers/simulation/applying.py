"""One run of apply or migrate on the model, with the real engine, and with a fault somewhere in it."""

from collections import Counter
from dataclasses import dataclass, replace

from rabbit_setup._model.counts import Counts, Sureness
from rabbit_setup._routing.drops import Drops
from rabbit_setup._routing.limits import tightened
from rabbit_setup._transfers.engine.actions import Carry, End, RefusalError
from rabbit_setup._transfers.engine.facts import Goal, Permit
from rabbit_setup._transfers.engine.runner import Transfer
from tests.transfers.simulation.planning import VERSIONS, reports_loss
from tests.transfers.simulation.scenarios import Shape, definition
from tests.transfers.simulation.worlds import KilledError, PairWorld, ReplaceWorld, holding_queues

PATIENCE = 12
_MOST_TURNS = 5000
_WRITE_SECONDS = 0.015


@dataclass
class Mark:
    """A replacement's record on the broker."""

    was: Shape
    consumers: int
    is_polled: bool
    is_open: bool = False
    is_sealed: bool = False


def settings(shape):
    return {key.removeprefix("x-"): value for key, value in shape.arguments.items()}


class Run:
    """It is also the engine's clock."""

    def __init__(self, simulation, fault):
        self.scenario, self.broker = simulation.scenario, simulation.broker
        self.workers, self._publisher, self._shapes = (
            simulation.workers,
            simulation.publisher,
            simulation.shapes,
        )
        self.has_counters = self.broker.statistics != "absent"
        self.may_lose = False
        self.transfers, self._ends, self._names = {}, {}, []
        self._fault, self._steps, self._turns = fault, Counter(), 0

    def now(self):
        return self.broker.now

    def step(self, moment, *, may_refuse=False):
        """Before each write, time passes, a publisher may send, and the fault may strike."""
        broker, moment = self.broker, Carry if isinstance(moment, Carry) else moment
        self._count_turn()
        self._steps[moment] += 1
        is_new = self._steps[moment] <= 4
        if is_new:
            self._publisher.perhaps_send(is_in_gap=moment == "in the gap")
        broker.pass_time(_WRITE_SECONDS * (3 if moment == "in the gap" else 1))
        if self._fault in ("none", "refused queue") or not (is_new or may_refuse):
            return
        if sum(min(times, 4) for times in self._steps.values()) < self.scenario.fault_at:
            return
        if self._fault != "refused write" or may_refuse:
            fault, self._fault = self._fault, "none"
            broker.say("FAULT:", fault, moment)
            self._strike(fault)

    def _strike(self, fault):
        if fault == "refused write":
            raise RefusalError("The broker refuses.")
        if fault == "crash":
            self.broker.crash()
        if fault == "dead node" and (queue := self.broker.queues.get("q")):
            queue.is_down = True
            self.broker.after(2, _revive, queue)
        raise KilledError

    def refuses(self, queue):
        return self._fault == "refused queue" and queue is definition(self.scenario.new)

    def _count_turn(self):
        self._turns += 1
        assert self._turns < _MOST_TURNS, "The run does not end."

    # Two queues of which one dead-letters to the other.

    def awaited(self, name):
        if len(self._names) < 2:
            return None
        if name == "feeder":
            return None if "q" in self._ends or self.transfers["q"].past.has_deleted else "q"
        past = self.transfers["feeder"].past
        is_still = past.clearing.are_others_done and not past.has_deleted and "feeder" not in self._ends
        return None if is_still else "feeder"

    def unordered_feeder(self, name):
        return (
            "feeder" if name == "q" and self.scenario.way == "dead letter" and len(self._names) < 2 else None
        )

    # The commands. Each returns how it ended: done, paused, rolled back, stuck or killed.

    def replace(self, wanted):
        broker, marks = self.broker, self.broker.marks
        standing = tuple(self._standing(shape) for shape in wanted)
        self._plan(standing, wanted)
        self._names = [new.name for old, new in zip(standing, wanted, strict=True) if old != new]
        jobs = {
            new.name: self._replacement(old, new)
            for old, new in zip(standing, wanted, strict=True)
            if old != new or new.name in marks
        }
        if not jobs:
            broker.declare("q", definition(wanted[0]))
        return self._perform(jobs)

    def _standing(self, shape):
        queue, mark = self.broker.queues.get(shape.name), self.broker.marks.get(shape.name)
        if queue:
            return next(each for each in self._shapes if definition(each) is queue.definition)
        return mark.was if mark else shape

    def _replacement(self, old, new):
        held, queue = self._counts(new.name), self.broker.queues.get(new.name)
        is_polled = bool(held.is_polled or (held.unacknowledged and not held.consumers))
        mark = self.broker.marks.get(new.name) or Mark(old, held.consumers or is_polled, is_polled)
        is_undisturbed = queue and old == mark.was and (new.name not in self.broker.marks or held.takers)
        cancelled = 0 if is_undisturbed else mark.consumers
        common = {"cancelled": cancelled, "is_polled": mark.is_polled or held.is_polled}
        back = None if new == mark.was else replace(self._goal("replace", mark.was), **common)
        goal = replace(self._goal("replace", new, old, mark.was), back=back, **common)
        can_catch = self.scenario.can_catch
        permit = Permit(self.may_lose, bool(self.workers), can_catch, PATIENCE)
        return ReplaceWorld(self, new.name, mark, can_catch=can_catch), goal, permit

    def carry(self, sources, target):
        """A rename, or a migration. With the latter, allowing a loss is never needed."""
        broker, is_rename, outcomes = self.broker, self.scenario.change == "rename", []
        broker.declare(target.name, definition(target))
        for source in sources:
            if is_rename:
                self._plan((source,), (target,))
            world = PairWorld(self, source.name, target.name, moves_bindings=is_rename)
            goal = self._goal("rename" if is_rename else "carry", target, source)
            permit = Permit(self.may_lose, patience=PATIENCE, grace=3 * is_rename)
            outcomes.append(self._perform({target.name: (world, goal, permit)}))
            if outcomes[-1] == "killed":
                break
        return next((outcome for outcome in reversed(outcomes) if outcome != "done"), "done")

    def _goal(self, job, shape, *earlier):
        tighter = [key for each in earlier for key in tightened(settings(each), settings(shape))]
        drops = Drops.of(settings(shape), shape.type, VERSIONS[self.scenario.version])
        return Goal(job, shape.name, definition(shape), drops, tighter)

    def _plan(self, standing, wanted):
        counts = {shape.name: self._counts(shape.name) for shape in standing}
        self.may_lose |= reports_loss(
            self.scenario, self.has_counters, standing, wanted, counts, self.broker.marks
        )
        self.broker.say("PLAN:", wanted, "may lose" if self.may_lose else "loses nothing")

    def _counts(self, name):
        """With what its holding queues have."""
        queue, others = self.broker.queues.get(name), map(self.broker.queues.get, holding_queues(name))
        queues = [each for each in (queue, *others) if each]
        ready, messages = sum(len(q.ready) for q in queues), sum(len(q.messages) for q in queues)
        rows = [q.statistics for q in queues if q.statistics]
        is_exact = self.has_counters or not any(q.is_quorum for q in queues)
        return Counts(
            messages if is_exact else None,
            ready,
            messages - ready if is_exact else None,
            queue.consumers if queue else 0,
            Sureness.EXACT if is_exact else Sureness.READY,
            kept_dead_letters=0,
            publish_rate=float(any(row.is_receiving for row in rows)) if rows else None,
            is_polled=any(row.is_polled for row in rows),
        )

    def _perform(self, jobs):
        self.transfers = {
            name: Transfer(world, self, goal, permit) for name, (world, goal, permit) in jobs.items()
        }
        self._ends = {}
        for transfer in self.transfers.values():
            transfer.past.declared_at = self.now() if transfer.goal.job != "replace" else None
        try:
            self._take_turns()
        except KilledError:
            return "killed"
        finally:
            for world, *_ in jobs.values():
                world.close()
        if unfinished := [end.state for end in self._ends.values() if end.state != "done"]:
            return unfinished[0]
        return "rolled back" if any(each.goal.why_back for each in self.transfers.values()) else "done"

    def _take_turns(self):
        broker, due, waits = self.broker, dict.fromkeys(self.transfers, self.now()), {}
        while due:
            self._count_turn()
            name = min(due, key=due.get)
            broker.pass_time(max(due[name] - broker.now, 0.001))
            transfer = self.transfers[name]
            result = transfer.advance()
            if isinstance(result, End):
                broker.say(name, result, transfer.goal.why_back or "")
                self._ends[name] = result
                del due[name]
                continue
            reason, since = waits.get(name, (None, 0))
            if reason != result.reason:
                broker.say(name, "waits", result.reason)
                waits[name] = reason, since = result.reason, broker.now
            # A long wait is slept through until something happens, as on a slow machine. That saves turns.
            idle = min(broker.quiet_seconds, 0.7) if broker.now - since > 0.3 else 0
            due[name] = broker.now + max(result.seconds, idle)


def _revive(queue):
    queue.is_down = False
    queue.dispatch()
