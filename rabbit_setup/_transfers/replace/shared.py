"""What the moves of one run share, so that a hundred cost little more than one."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from rabbit_setup._generated.holding import Holding
from rabbit_setup._management.journal import PARALLEL_WRITES, Journal, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing.policies import POLICY_KINDS, Policies
from rabbit_setup._transfers.replace.default_types import DefaultType

_PARALLEL_READERS = 4


class SharedByMoves:
    """Made once the queues are locked, and the plan's policies are written."""

    def __init__(
        self,
        session: Session,
        transition: Transition,
        moves: Sequence[Step],
        journal: Journal,
        defaults: Mapping[Key, DefaultType],
        wait: float,
        deadline: float,
    ) -> None:
        self.session = session
        self.transition = transition
        self.journal = journal
        self._defaults = defaults
        self.wait = wait
        self.deadline = deadline
        """For consumers to leave, where they must."""
        queues = [step.key for step in moves]
        self.snapshot = session.snapshot({key.vhost for key in queues})
        self.policies = Policies(self.snapshot.resources.values(), transition.version)
        self.shields = {key: self._shields(key) for key in queues}
        self._is_alone = len(queues) == 1
        self.readers = threading.Semaphore(_PARALLEL_READERS)
        """Each has a connection of its own, and some megabytes of messages in hand."""
        self.writes = threading.Semaphore(PARALLEL_WRITES)
        # A queue that is declared while a policy is being written can miss its own policy.
        # Whoever needs both this and `writes` takes this first.
        self.declaring: AbstractContextManager[object] = (
            threading.Lock() if any(self.shields.values()) else nullcontext()
        )

    def report(self, label: str, done: int, total: int) -> None:
        """Of many moves, the count of those that are finished says more than the steps of each."""
        if self._is_alone:
            self.journal.progress(label, done, total)

    def set_default_type_for(self, queue: Resource) -> None:
        if default := self._defaults.get(queue.key.vhost_key):
            default.follow(queue)

    def create(self, resources: Iterable[Resource]) -> None:
        with self.writes:
            create(self.session.client, resources)

    def delete(self, resources: Iterable[Resource]) -> None:
        with self.writes:
            delete(self.session.client, resources)

    def _shields(self, queue: Key) -> list[Resource]:
        holding, live = Holding(queue), self.snapshot.resources
        earlier = (live.get(queue.sibling(kind, holding.shield_name)) for kind in POLICY_KINDS)
        return list({r.key: r for r in [*filter(None, earlier), *holding.shields(self.policies)]}.values())
