"""Count what queues hold. Statistics lag, and a passive declare sees only ready messages: both are asked."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from rabbit_setup._apply.access import Access
from rabbit_setup._kinds.queue import CLASSIC, QUORUM
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Load

QUIET_SECONDS = 10.5
"""A quorum queue's statistics can be 10 s old."""
_PATIENCE_SECONDS = 25
_STATISTICS = (
    "columns=name,consumers,message_stats.publish,"
    "messages,messages_unacknowledged,messages_dlx,messages_delayed"
)
_TOTALS = "disable_stats=true&enable_queue_totals=true&columns=name,messages,messages_unacknowledged"

Row = dict[str, Any]


class Census:
    def __init__(self, access: Access, granted_soon: Collection[str] = ()) -> None:
        """`granted_soon` are the vhosts that the login can enter only once the plan is applied."""
        self._access = access
        self._granted_soon = granted_soon
        self._no_amqp: dict[str, str] = {}
        self._published: dict[Key, object] = {}

    def look(self, queues: Iterable[Resource]) -> dict[Key, Load]:
        """The loads now. A quorum queue that shows nothing is not yet proved empty."""
        by_vhost: dict[str, list[Resource]] = {}
        for queue in queues:
            by_vhost.setdefault(queue.key.vhost, []).append(queue)
        loads = {}
        for vhost, inside in by_vhost.items():
            statistics = self._rows(vhost, _STATISTICS)
            totals = self._rows(vhost, _TOTALS) if any(queue["type"] == CLASSIC for queue in inside) else {}
            for queue in inside:
                row = statistics.get(queue.key.name, {})
                self._published[queue.key] = (row.get("message_stats") or {}).get("publish")
                loads[queue.key] = self._load(queue, row, totals.get(queue.key.name, {}))
        return loads

    def prove(
        self, queues: Iterable[Resource], on_wait: Callable[[int], None] = lambda _: None
    ) -> dict[Key, Load]:
        """The loads, after watching together all the quorum queues that may turn out to be empty."""
        pending = list({queue.key: queue for queue in queues}.values())
        loads: dict[Key, Load] = {}
        quiet_since: dict[Key, float] = {}
        started = time.monotonic()
        while pending:
            now, published = time.monotonic(), dict(self._published)
            loads |= self.look(pending)
            watched = []
            for queue in pending:
                key, load = queue.key, loads[queue.key]
                if queue["type"] != QUORUM or load.ready != 0:
                    continue
                if not shows_nothing(load) or self._published[key] != published.get(
                    key, self._published[key]
                ):
                    quiet_since.pop(key, None)
                    if now - started > _PATIENCE_SECONDS:
                        continue
                elif now - quiet_since.setdefault(key, time.monotonic()) > QUIET_SECONDS:
                    loads[key] = replace(load, is_exact=True)
                    continue
                watched.append(queue)
            if pending := watched:
                on_wait(len(pending))
                time.sleep(0.75)
        return loads

    def _rows(self, vhost: str, query: str) -> dict[str, Row]:
        return {row["name"]: row for row in self._access.client.rows("queues", vhost, query=query)}

    def _load(self, queue: Resource, statistics: Row, totals: Row) -> Load:
        ready, consumers = self._declare_passively(queue.key)
        load = Load(
            messages=statistics.get("messages"),
            # RabbitMQ 4.3 holds a delayed retry out of reach, like a message that a consumer has.
            unacknowledged=statistics.get("messages_unacknowledged") or statistics.get("messages_delayed"),
            consumers=statistics.get("consumers") if consumers is None else consumers,
            kept_dead_letters=statistics.get("messages_dlx", 0) if "messages" in statistics else None,
            no_amqp=self._no_amqp.get(queue.key.vhost),
        )
        if queue["type"] == CLASSIC and isinstance(totals.get("messages"), int):
            unacknowledged = totals.get("messages_unacknowledged", 0)
            ready = max(ready or 0, totals["messages"] - unacknowledged)
            exact = {"messages": ready + unacknowledged, "ready": ready, "unacknowledged": unacknowledged}
            return replace(load, **exact, is_exact=True, kept_dead_letters=0)
        if queue["type"] != QUORUM:
            return replace(
                load, consumers=max(statistics.get("consumers") or 0, consumers or 0) or load.consumers
            )
        return replace(
            load, ready=ready, messages=ready + (load.unacknowledged or 0) if ready else load.messages
        )

    def _declare_passively(self, key: Key) -> tuple[int | None, int | None]:
        from rabbit_setup._amqp.counts import sure_counts
        from rabbit_setup._amqp.errors import DeniedError

        if key.vhost in self._no_amqp or key.vhost in self._granted_soon:
            return None, None
        try:
            connection = self._access.amqp(key.vhost)
        except BrokerError as error:
            self._no_amqp[key.vhost] = str(error).rstrip(".")
            return None, None
        try:
            return sure_counts(connection, key.name)
        except DeniedError:
            return None, None


def shows_nothing(load: Load) -> bool:
    """Every count is known and zero, though statistics may be stale."""
    return load.ready == load.messages == load.kept_dead_letters == 0
