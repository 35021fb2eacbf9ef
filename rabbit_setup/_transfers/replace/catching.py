"""Catch what is published to a queue by name while it is absent."""

from dataclasses import replace

from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._generated.holding import Holding
from rabbit_setup._management.counts import ready_bytes
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import quoted
from rabbit_setup._transfers.engine.actions import RefusalError
from rabbit_setup._transfers.replace.context import ReplaceContext
from rabbit_setup._transfers.replace.emptying import Emptier


class Catch:
    """The vhost is traced ahead of time, since that is slow. One binding then opens and shuts the catch."""

    def __init__(self, queue: Key, context: ReplaceContext, *, resumes: bool) -> None:
        self._queue, self._names, self._context = queue, Holding(queue), context
        self._firehose = context.firehoses[queue.vhost_key]
        live = context.snapshot.resources if resumes else {}
        self._earlier = live.get(self._names.caught)
        self.is_tracing = self._names.catch in live
        self.is_open = self._names.catch_binding.key in live

    def make_room(self, emptier: Emptier) -> None:
        """A killed run's catch has gone on collecting. If full, it would miss the swaps of this run too."""
        session, caught = self._context.session, self._names.caught
        if not self._earlier or not (ready := sure_counts(session.amqp(caught.vhost), caught.name).ready):
            return
        # The statistics lag or may be off, and the copies are smaller than the traces.
        size = max(ready_bytes(session, caught) or 0, emptier.empty_catch(ready).size)
        if size >= self._earlier["arguments"]["x-max-length-bytes"]:
            self._context.journal.notes.append(
                f"The catch for {quoted(self._queue.name)} was full. "
                "If that queue was absent after it filled, "
                "what was published to it by name in that time is lost."
            )

    def trace(self) -> None:
        self.is_tracing = True
        try:
            self._firehose.hold(self._queue)
        except BrokerError as error:
            raise RefusalError(f"The vhost cannot be traced, since {str(error).rstrip('.')}.") from None

    def open(self) -> None:
        self.is_open = True
        self._context.create([self._names.catch_binding])

    def shut(self) -> None:
        binding = self._names.catch_binding
        self._context.delete([replace(binding, facts={"properties_keys": [binding["routing_key"]]})])
        self.is_open = False

    def stop_tracing(self) -> None:
        self.is_tracing = False
        try:
            self._firehose.release(self._queue)
        except BrokerError as error:
            # The messages come first. The record stays, and the next apply ends the trace.
            self._context.delete([Resource(self._names.catch, {})])
            self._context.journal.notes.append(
                f"{quoted(self._queue.vhost)} is still traced, since {str(error).rstrip('.')}."
            )
