"""Change a vhost's default queue type together with its queues.

A client that declares a queue with no type is refused while the queue and the default differ. So the default
changes just before the first queue does, and goes back if one of them does.
"""

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rabbit_setup._management.session import Session
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._plan.redeclare import swaps_to_new_default
from rabbit_setup._plan.transition import Transition

DEFAULT = "default_queue_type"


class DefaultType:
    """Of one vhost."""

    def __init__(
        self, session: Session, vhost: Key, old: str | None, new: str, swaps: Collection[Key]
    ) -> None:
        self.old, self.new, self.swaps = old, new, swaps
        self.now = old
        self._session, self._vhost = session, vhost
        self._swapped: set[Key] = set()
        self._lock = threading.Lock()

    def former(self, queue: Key) -> Mapping[str, Any]:
        """For the queue's marker, so that a later run can go back too."""
        return {DEFAULT: self.old} if queue in self.swaps else {}

    def follow(self, queue: Resource) -> None:
        """Call it just before the queue gets this definition."""
        if queue.key in self.swaps:
            with self._lock:
                (self._swapped.add if queue["type"] == self.new else self._swapped.discard)(queue.key)
                self.settle(is_new=bool(self._swapped))

    def settle(self, *, is_new: bool) -> None:
        if (wanted := self.new if is_new else self.old) != self.now:
            self._session.change_vhost(self._vhost.name, {DEFAULT: wanted})
            self.now = wanted


def default_types(session: Session, transition: Transition, moves: Sequence[Step]) -> dict[Key, DefaultType]:
    found = {}
    for vhost in {step.key.vhost_key for step in moves}:
        live, new = (
            transition.snapshot.resources[vhost].attributes.get(DEFAULT),
            transition.default_types(vhost)[1],
        )
        markers = {
            key: m.vhost for key, m in transition.snapshot.replacements.items() if key.vhost_key == vhost
        }
        begun = {
            s.key: markers[s.key][DEFAULT] for s in moves if markers.get(s.key, {}).get(DEFAULT, new) != new
        }
        if swaps := {*begun, *(step.key for step in swaps_to_new_default(vhost, transition, moves))}:
            found[vhost] = DefaultType(session, vhost, next(iter(begun.values()), live), new, swaps)
            found[vhost].now = live
    return found
