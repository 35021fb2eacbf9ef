"""What the replacements of one run share, so that a hundred cost little more than one."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from rabbit_setup._generated.holding import Holding
from rabbit_setup._management.clients import has_counters
from rabbit_setup._management.firehose import Firehose
from rabbit_setup._management.journal import PARALLEL_WRITES, Journal, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import quoted
from rabbit_setup._plan.planner import ClusterPlan
from rabbit_setup._routing.policies import POLICY_KINDS, Policies
from rabbit_setup._transfers.engine.history import History
from rabbit_setup._transfers.replace.default_types import DefaultType


class ReplaceContext:
    """Made once the queues are locked, and the plan's policies are written."""

    def __init__(
        self, session: Session, plan: ClusterPlan, journal: Journal, defaults: Mapping[Key, DefaultType]
    ) -> None:
        self.session, self.plan, self.journal, self.defaults = session, plan, journal, defaults
        queues = [step.key for step in plan.steps if step.method == "move"]
        self.snapshot = session.snapshot({key.vhost for key in queues})
        self.policies = Policies(self.snapshot.resources.values(), plan.transition.version)
        self.shields = {key: self._shields(key) for key in queues}
        self.has_counters = has_counters(session)
        self.firehoses = {key.vhost_key: Firehose(session, key.vhost_key) for key in queues}
        self.under_way: dict[Key, History] = {}
        """For queues that dead-letter to each other, and so must know how far the others are."""
        self.ended: set[Key] = set()
        self._is_alone = len(queues) == 1
        self._writes = threading.Semaphore(PARALLEL_WRITES)
        # A queue that is declared while a policy is being written can miss its own policy.
        self._alone = threading.Lock() if any(self.shields.values()) else None

    @contextmanager
    def turn(self, *, declares: bool = False) -> Iterator[None]:
        """Leave to send requests.

        It is never asked for inside another, so no two transfers wait for each other.
        """
        with self._alone if declares and self._alone else self._writes:
            yield

    def report(self, label: str, done: int = 0, total: int = 0) -> None:
        """Of many replacements, the count of those that are finished says more than the steps of each."""
        if self._is_alone:
            self.journal.progress(label, done, total)

    def create(self, resources: Iterable[Resource], *, declares: bool = False) -> None:
        with self.turn(declares=declares):
            create(self.session, resources)

    def delete(self, resources: Iterable[Resource], *, declares: bool = False) -> None:
        with self.turn(declares=declares):
            delete(self.session.client, resources)

    def follow_with_default(self, queue: Resource) -> None:
        if default := self.defaults.get(queue.key.vhost_key):
            default.follow(queue)

    def awaited_by(self, queue: Key) -> str | None:
        """A queue is swapped while those that dead-letter to it by name stand empty, and before them."""
        order = self.plan.dead_letters.ordered
        for feeder in order.get(queue, ()):
            past = self.under_way.get(feeder)
            if not past or not past.clearing.are_others_done or past.has_deleted or feeder in self.ended:
                return quoted(feeder.name)
        for target in (target for target, feeders in order.items() if queue in feeders):
            past = self.under_way.get(target)
            if target not in self.ended and not (past and past.has_deleted):
                return quoted(target.name)
        return None

    def _shields(self, queue: Key) -> list[Resource]:
        holding, live = Holding(queue), self.snapshot.resources
        earlier = (live.get(queue.sibling(kind, holding.shield_name)) for kind in POLICY_KINDS)
        return list({r.key: r for r in [*filter(None, earlier), *holding.shields(self.policies)]}.values())
