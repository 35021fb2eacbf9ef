"""The holding queues of one move on the broker, and the bindings that lead into them."""

from collections.abc import Callable

from rabbit_setup._generated.holding import Holding, marker_arguments
from rabbit_setup._generated.shorthands import keeping_queue, plain_exchange
from rabbit_setup._kinds.binding import BINDING, redirected
from rabbit_setup._kinds.queue import QUEUE
from rabbit_setup._management.counts import count_queues
from rabbit_setup._management.deleting import delete_queue
from rabbit_setup._management.journal import RolledBackError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._model.text import quoted
from rabbit_setup._transfers.replace.shared import SharedByMoves

NEW_QUEUE_SECONDS = 2
"""A quorum queue that is younger than this may not survive a crash of the broker."""


class HoldingQueues:
    def __init__(self, queue: Key, shared: SharedByMoves) -> None:
        self._names = Holding(queue)
        self._shared = shared
        self._session = shared.session
        self._fanouts = [
            plain_exchange(key, "fanout") for key in (self._names.to_backlog, self._names.to_queue)
        ]

    def make(self, marker: Marker, *, resumes: bool) -> None:
        """The inbox carries the marker, so it comes first. No message enters either before the last write."""
        names, shared = self._names, self._shared
        inbox, backlog = (keeping_queue(key, None, marker_arguments(marker)) for key in names.queues)
        live = shared.snapshot.resources if resumes else {}
        if names.backlog_binding.key in live:
            with shared.declaring:
                shared.create(shared.shields[names.subject])
            shared.create(self._fanouts)
            return
        # One that the broker died over never gets a leader. With no binding, it can simply be made again.
        if names.inbox not in live or not self.bindings_to(names.inbox):
            shared.delete(
                [queue for queue in (backlog, inbox) if queue.key in live and not self._holds(queue.key)]
            )
        with shared.declaring:
            for resources in ([inbox], shared.shields[names.subject], [backlog]):
                shared.create(resources)
        shared.create(self._fanouts)
        self._session.clock.wait(NEW_QUEUE_SECONDS, "for the holding queues to be safe on disk")
        shared.create([names.backlog_binding])

    def _holds(self, queue: Key) -> bool:
        """The run that was removing it may have stopped for a message that came late."""
        return bool(count_queues(self._session, [queue], with_holding=False)[queue].exactly_ready)

    def bindings_to(self, queue: Key) -> list[Resource]:
        """Without our own."""
        with self._shared.writes:
            rows = self._session.client.rows(*QUEUE.path(queue), "bindings")
        found = filter(None, (BINDING.from_wire(queue.connection, row) for row in rows))
        return [binding for binding in found if not binding["source"].startswith(MOVE_PREFIX)]

    def rebind(
        self, source: Key, target: Key, is_wanted: Callable[[Resource], bool] = lambda _: True
    ) -> None:
        """Bind before unbinding, so that nothing is ever unroutable."""
        for binding in filter(is_wanted, self.bindings_to(source)):
            self._shared.create([redirected(binding, target)])
            self._shared.delete([binding])

    def are_empty(self) -> bool:
        """A quorum queue that is slow to answer reports a count of 0. Asking for a message is exact."""
        with self._shared.writes:
            return not any(self._session.client.peek(key.vhost, key.name) for key in self._names.queues)

    def remove(self) -> None:
        names, shared = self._names, self._shared
        try:
            with shared.writes:
                delete_queue(self._session, keeping_queue(names.backlog))
            shared.delete(self._fanouts)
            with shared.declaring:
                shared.delete(shared.shields[names.subject])
            with shared.writes:
                delete_queue(self._session, keeping_queue(names.inbox))
        except RolledBackError as error:
            cure = f"Apply again to finish the replacement of {quoted(names.subject.name)}."
            raise BrokerError(f"{error} {cure}") from None
