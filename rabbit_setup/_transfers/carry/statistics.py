"""One queue's statistics, for a transfer that looks at it many times a second."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rabbit_setup._management.counts import POLL_COUNTERS, is_polled
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Key
from rabbit_setup._transfers.engine.facts import Counters

_COLUMNS = (
    "columns=name,state,message_stats,messages,messages_unacknowledged,messages_dlx,messages_delayed,"
    "messages_ready,message_bytes_ready"
)
_FRESH_SECONDS = 0.75


class Statistics:
    def __init__(self, session: Session, queue: Key) -> None:
        self._session, self._queue = session, queue
        self._row: Mapping[str, Any] = {}
        self._read_at: float | None = None

    def forget(self) -> None:
        self._read_at = None

    def row(self) -> Mapping[str, Any]:
        now = self._session.clock.now()
        if self._read_at is None or now - self._read_at > _FRESH_SECONDS:
            self._row, self._read_at = {}, now
            with suppress(NotFoundError):
                self._row = self._session.client.get(
                    "queues", self._queue.vhost, self._queue.name, query=_COLUMNS
                )
        return self._row

    def is_polled(self) -> bool:
        return is_polled(self.row().get("message_stats") or {})

    def counters(self) -> Counters:
        row = self.row()
        totals = row.get("message_stats") or {}
        return Counters(
            acknowledged=sum(totals.get(name, 0) for name in ("ack", "deliver_no_ack", "get_no_ack")),
            redelivered=totals.get("redeliver", 0),
            polls=sum(totals.get(name, 0) for name in POLL_COUNTERS),
            is_receiving=bool(totals.get("publish_details", {}).get("rate")),
            size=row.get("message_bytes_ready"),
            ready=row.get("messages_ready") or 0,
        )
