"""Look at a queue that is being replaced, and at its holding queues."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.counts import sure_counts, sure_counts_on
from rabbit_setup._amqp.errors import DeniedError, NoSuchObjectError
from rabbit_setup._amqp.requests import QueueCounts
from rabbit_setup._generated.ladder import is_step_exchange
from rabbit_setup._kinds.queue import CLASSIC, QUEUE, is_quorum
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.counts import listed_total
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._transfers.carry.statistics import Statistics
from rabbit_setup._transfers.engine.facts import STATISTICS_SECONDS, Tapped, Target
from rabbit_setup._transfers.replace.context import ReplaceContext
from rabbit_setup._transfers.replace.holding_queues import HoldingQueues

_DEFINITION = f"{QUEUE.list_query},state,node,messages,messages_unacknowledged&enable_queue_totals=true"
_FRESH_SECONDS = 1


class Observer:
    """Counts are asked for each time. Definitions are kept until we change them, or for a second."""

    def __init__(self, queue: Key, context: ReplaceContext, holding: HoldingQueues, *, resumes: bool) -> None:
        self._key, self._context, self._holding = queue, context, holding
        self._session = context.session
        self.statistics = Statistics(context.session, queue)
        self.row: Mapping[str, Any] = {}
        self.bindings: list[Resource] = []
        self.diverted: list[Resource] = []
        self._read_at: float | None = None
        self._may_lack_leader = resumes
        self._in_line = 0

    @property
    def queue(self) -> Resource | None:
        return QUEUE.from_wire(self._key.connection, self.row) if self.row else None

    def forget(self) -> None:
        self._read_at = None

    def start_afresh(self) -> None:
        """We have just declared the queue."""
        self.forget()
        self.statistics.forget()
        self._may_lack_leader = False

    def refresh(self) -> None:
        now = self._session.clock.now()
        if self._read_at is None or now - self._read_at > _FRESH_SECONDS:
            self.read_queue()
            self.bindings = self._holding.bindings_to(self._key)
            self.diverted = self._holding.bindings_to(self._holding.names.inbox)
            self._in_line = self._count_in_line()
            self._read_at = self._session.clock.now()

    def _count_in_line(self) -> int:
        """A quorum queue with a single active consumer counts only that one, which may be our tap."""
        queue = self.queue
        if queue and is_quorum(queue) and queue["arguments"].get("x-single-active-consumer"):
            return len(read_clients(self._session, self._key.vhost).of(self._key.name))
        return 0

    def read_queue(self) -> None:
        try:
            with self._context.turn():
                self.row = self._session.client.get(*QUEUE.path(self._key), query=_DEFINITION)
        except NotFoundError:
            self.row = {}

    def counts(self, queues: list[Key]) -> dict[Key, QueueCounts]:
        """It ends at the first that is missing."""
        found: dict[Key, QueueCounts] = {}
        with Channel(self._session.amqp(self._key.vhost)) as channel:
            try:
                for key in queues:
                    found[key] = sure_counts_on(channel, key.name)
            except NoSuchObjectError:
                if key != self._key:
                    raise
        return found

    def holds_messages(self, queue: Key) -> bool:
        """For another's queue, which may be gone, or exclusive and so closed to us."""
        with suppress(DeniedError):
            return sure_counts(self._session.amqp(queue.vhost), queue.name).ready > 0
        return False

    def has_no_leader(self, queue: Resource) -> bool:
        """A new queue that the broker died over never gets one."""
        self._may_lack_leader = (
            self._may_lack_leader
            and is_quorum(queue)
            and not (self.bindings or self._holding.is_sealed())
            and bool(self._session.leaderless([self._key]))
        )
        return self._may_lack_leader

    def target(self, queue: Resource, counts: QueueCounts, tap: Tapped | None, *, is_wanted: bool) -> Target:
        ready, consumers = counts.ready, max(counts.consumers - (tap is not None), 0)
        if counts.consumers:  # the list lags, so it never stands against an exact zero
            consumers = max(consumers, self._in_line)
        if is_wanted:
            live = [b for b in self.bindings if not is_step_exchange(b["source"], self._key)]
            return Target(queue, ready, consumers, len(live))
        if queue["type"] == CLASSIC:
            in_hand = self._in_hand_of_classic(ready + (tap.held if tap else 0))
            return Target(queue, ready, consumers, len(self.bindings), in_hand)
        in_hand = self._in_hand_of_quorum(consumers, is_tapped=tap is not None)
        return Target(queue, ready, consumers, len(self.bindings), in_hand, STATISTICS_SECONDS)

    def _in_hand_of_classic(self, ours: int) -> int | None:
        """Exact. `ours` must be from before this call: what we get meanwhile then counts as another's."""
        self.read_queue()
        messages = self.row.get("messages")
        if self.row and messages is None:  # 3.10 gives totals only in a list
            with self._context.turn():
                messages = listed_total(self._session, self._key)
        return max(messages - ours, 0) if isinstance(messages, int) else None

    def _in_hand_of_quorum(self, consumers: int, *, is_tapped: bool) -> int | None:
        """From statistics. Those of the queue count what our tap holds too, and those of channels do not."""
        row = self.statistics.row()
        if row.get("messages") is None:
            return None
        out_of_reach = (row.get("messages_dlx") or 0) + (row.get("messages_delayed") or 0)
        if row["messages"] and is_tapped and not out_of_reach:
            clients = read_clients(self._session, self._key.vhost)
            listed = clients.of(self._key.name)
            if len(listed) >= consumers and all(consumer.unacknowledged == 0 for consumer in listed):
                return 0
        return int(max(row["messages"], out_of_reach))
