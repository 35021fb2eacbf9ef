"""Change a vhost's default queue type together with its queues.

A client that declares a queue with no type is refused while the queue and the default differ. So the default
changes just before the first queue does, and goes back when no queue of this run has the new type.
"""

import threading
from collections.abc import Sequence

from rabbit_setup._kinds.vhost import VHOST
from rabbit_setup._management.client import ApiClient
from rabbit_setup._management.journal import Journal
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._plan.redeclare import swaps_to_new_default
from rabbit_setup._plan.transition import Transition

_DEFAULT = "default_queue_type"


class DefaultType:
    """Of one vhost."""

    def __init__(
        self, client: ApiClient, step: Step, transition: Transition, moves: Sequence[Step], journal: Journal
    ) -> None:
        assert step.before
        self._client = client
        self._journal = journal
        self._new = transition.after.resources[step.key]
        self.postponed = Resource(step.key, {**self._new.attributes, _DEFAULT: step.before[_DEFAULT]})
        """The vhost with all its other changes."""
        self._now = self.postponed
        self._swaps = {swap.key for swap in swaps_to_new_default(step.key, transition, moves)}
        self._needed_by = {
            other.key
            for other in transition.steps
            if (other.action, other.key.kind, other.key.vhost_key) == ("create", "queue", step.key)
            and other.resource.attributes.get("type") == self._new[_DEFAULT]
            and not other.part_of
        }
        self._lock = threading.Lock()

    @property
    def is_changed(self) -> bool:
        return self._now is self._new

    def follow(self, queue: Resource) -> None:
        """Call it just before the queue gets this definition."""
        if queue.key not in self._swaps:
            return
        with self._lock:
            if queue["type"] == self._new[_DEFAULT]:
                self._needed_by.add(queue.key)
            else:
                self._needed_by.discard(queue.key)
            self._settle()

    def finish(self) -> None:
        """Once no queue is left to swap."""
        if not self._journal.failed:
            self._needed_by |= self._swaps
            self._settle()
        if not self.is_changed:
            self._journal.fail(self._new.key, "Its default queue type is as it was, since its queues are.")

    def _settle(self) -> None:
        wanted = self._new if self._needed_by else self.postponed
        if wanted is not self._now:
            for request in VHOST.write(wanted, self._now):
                self._client.send(request)
            self._now = wanted


def default_types(
    client: ApiClient, transition: Transition, moves: Sequence[Step], journal: Journal
) -> dict[Key, DefaultType]:
    updates = (step for step in transition.steps if (step.key.kind, step.action) == ("vhost", "update"))
    return {
        step.key: DefaultType(client, step, transition, moves, journal)
        for step in updates
        if swaps_to_new_default(step.key, transition, moves)
    }
