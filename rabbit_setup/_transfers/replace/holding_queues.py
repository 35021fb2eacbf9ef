"""The holding queues of one replacement on the broker, and the bindings that lead into them."""

from collections.abc import Iterable

from rabbit_setup._generated.holding import Holding, marker_arguments
from rabbit_setup._generated.shorthands import keeping_queue, plain_exchange
from rabbit_setup._kinds.binding import BINDING, make_binding, redirected
from rabbit_setup._kinds.queue import QUEUE
from rabbit_setup._management.counts import count_queues
from rabbit_setup._management.deleting import delete_queue
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.journal import RolledBackError
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._transfers.replace.context import ReplaceContext

CATCH_BYTES = 2**30
"""After a kill, the catch gets a copy of all that is published to the queue by name. It keeps the oldest."""


class HoldingQueues:
    def __init__(self, queue: Key, context: ReplaceContext, *, resumes: bool) -> None:
        self.names = names = Holding(queue)
        self._context, self._session = context, context.session
        self._live = context.snapshot.resources if resumes else {}
        self._fanouts = [plain_exchange(key, "fanout") for key in (names.to_backlog, names.to_queue)]
        self.queues = [key for key in names.queues if key in self._live]
        """Those that exist, in the order in which they are emptied."""
        self._is_sealed = False

    def make(self, marker: Marker, *, with_catch: bool) -> bool:
        """Whether all were there before. The inbox carries the marker, so it comes first."""
        names, context, standing = self.names, self._context, set(self.queues)
        was_open = names.backlog_binding.key in self._live
        # One that the broker died over never gets a leader. With no binding, it can simply be made again.
        if not was_open and not (names.inbox in standing and self.bindings_to(names.inbox)):
            for key in [key for key in self.queues if not self._holds(key)]:
                context.delete([keeping_queue(key)])
                standing.remove(key)
        arguments = {
            # A message with an expiration of its own must not expire here, just because we have led it here.
            names.inbox: {**marker_arguments(marker), "x-dead-letter-exchange": names.to_backlog.name},
            names.backlog: marker_arguments(marker),
            **(
                {names.caught: {"x-max-length-bytes": CATCH_BYTES, "x-overflow": "reject-publish"}}
                if with_catch
                else {}
            ),
        }
        inbox, *others = (
            [] if key in standing else [keeping_queue(key, None, arguments[key])] for key in arguments
        )
        for resources in (inbox, context.shields[names.subject], *others):
            context.create(resources, declares=True)
        context.create(self._fanouts)
        self.queues = [key for key in names.queues if key in standing or key in arguments]
        return was_open and standing.issuperset(arguments)

    def open(self) -> None:
        self._context.create([self.names.backlog_binding])

    def seal(self) -> None:
        """Before the queue gets the only copy of a message.

        From then on, it is never simply declared again.
        """
        if not self._is_sealed:
            self._context.create([make_binding(self.names.to_queue.name, self.names.subject)])
            self._is_sealed = True

    def unseal(self) -> None:
        """The queue was deleted, and the binding with it."""
        self._is_sealed = False

    def is_sealed(self) -> bool:
        seal = self.names.to_queue
        return bool(self._session.client.rows("exchanges", seal.vhost, seal.name, "bindings", "source"))

    def _holds(self, queue: Key) -> bool:
        """The run that was removing it may have stopped for a message that came late."""
        return bool(count_queues(self._session, [queue], with_holding=False)[queue].exactly_ready)

    def bindings_to(self, queue: Key) -> list[Resource]:
        """Without our own."""
        with self._context.turn():
            return self.bindings_in_turn(queue)

    def bindings_in_turn(self, queue: Key) -> list[Resource]:
        """For a caller that has the turn already."""
        try:
            rows = self._session.client.rows(*QUEUE.path(queue), "bindings")
        except NotFoundError:
            return []
        found = filter(None, (BINDING.from_wire(queue.connection, row) for row in rows))
        return [binding for binding in found if not binding["source"].startswith(MOVE_PREFIX)]

    def rebind(self, bindings: Iterable[Resource], target: Key) -> None:
        """Bind before unbinding, so that nothing is ever unroutable."""
        for binding in bindings:
            self._context.create([redirected(binding, target)])
            self._context.delete([binding])

    def remove(self) -> bool:
        """False if one holds a message after all."""
        names, context = self.names, self._context
        # A quorum queue that is slow to answer reports a count of 0. Asking for a message is exact.
        with context.turn():
            if any(self._session.client.peek(key.vhost, key.name) for key in self.queues):
                return False
        try:
            for key in list(self.queues):
                if key == names.inbox:
                    context.delete([*self._fanouts, Resource(names.way_in, {})])
                    context.delete(context.shields[names.subject], declares=True)
                with context.turn():
                    delete_queue(self._session, keeping_queue(key))
                self.queues.remove(key)
        except RolledBackError:
            context.create(self._fanouts)
            return False
        return True
