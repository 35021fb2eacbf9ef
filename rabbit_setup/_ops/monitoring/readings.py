"""What a vhost's queues hold now: exact counts over AMQP, and the broker's statistics for the rest."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._kinds.queue import QUORUM, STREAM
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._ops.liveness import stopped_state

_COLUMNS = (
    "name,type,state,arguments,effective_policy_definition,message_stats,"
    "messages,messages_ready,messages_unacknowledged,messages_dlx,messages_delayed,consumers"
)
_PARALLEL_DECLARES = 8


@dataclass(frozen=True)
class Reading:
    """None means unknown, which is never the same as zero."""

    ready: int | None = None
    unacknowledged: int | None = None
    consumers: int | None = None
    messages: int | None = None
    """All that it holds, ready or not."""
    publish_rate: float | None = None
    deliver_rate: float | None = None
    has_statistics: bool = False
    why_unknown: str = "the broker has no statistics for it"


MISSING = Reading(why_unknown="it does not exist on the broker")


class Readings:
    """The queues of one vhost, from one listing."""

    def __init__(self, session: Session, vhost: str) -> None:
        self._session = session
        self._vhost = vhost
        try:
            rows = session.client.rows("queues", vhost, query=f"columns={_COLUMNS}")
        except NotFoundError:
            rows = []
        self._rows = {row["name"]: row for row in rows}
        self._exact: dict[str, Reading] = {}

    @property
    def names(self) -> Collection[str]:
        return self._rows.keys()

    def __getitem__(self, name: str) -> Reading:
        if name not in self._rows:
            return MISSING
        return self._exact.get(name) or _from_statistics(self._rows[name])

    def count_exactly(self, names: Collection[str], *, doubts_zero: bool = False) -> None:
        """Statistics lag. Where the login or the network does not allow better, they have to do.

        A quorum queue that has crashed answers as an empty one does. `doubts_zero` then takes statistics.
        """
        wanted = [name for name in names if name in self._rows and _can_be_asked(self._rows[name])]
        if not wanted:
            return
        with suppress(BrokerError), self._session.open_amqp(self._vhost, "monitor") as connection:

            def count(name: str) -> None:
                with suppress(DeniedError):
                    row, counts = self._rows[name], sure_counts(connection, name)
                    if doubts_zero and row.get("type") == QUORUM and not any(counts):
                        self._exact[name] = replace(_from_statistics(row), consumers=0)
                    else:
                        self._exact[name] = _corrected(row, *counts)

            in_parallel(count, wanted, _PARALLEL_DECLARES)


def _can_be_asked(row: dict[str, Any]) -> bool:
    """A stream answers 0 whatever it holds, and asking would renew the lease of a queue that expires."""
    expires = "x-expires" in row.get("arguments", ()) or "expires" in (
        row.get("effective_policy_definition") or ()
    )
    return row.get("type") != STREAM and not expires and not stopped_state(row)


def _from_statistics(row: dict[str, Any]) -> Reading:
    if state := stopped_state(row):
        return Reading(why_unknown=f"its state is {state}, so its statistics are stale")
    if row.get("messages") is None:
        return Reading()
    rates = row.get("message_stats") or {}
    return Reading(
        ready=row.get("messages_ready"),
        unacknowledged=row.get("messages_unacknowledged"),
        consumers=row.get("consumers"),
        messages=row["messages"],
        publish_rate=rates.get("publish_details", {}).get("rate", 0.0),
        deliver_rate=rates.get("deliver_get_details", {}).get("rate", 0.0),
        has_statistics=True,
    )


def _corrected(row: dict[str, Any], ready: int, consumers: int) -> Reading:
    lagging = _from_statistics(row)
    if not consumers:
        messages: int | None = ready + sum(row.get(f"messages_{kept}") or 0 for kept in ("dlx", "delayed"))
    else:
        # A consumer, such as a listing of an error queue, may hold every message for the moment.
        messages = None if lagging.messages is None else max(ready, lagging.messages)
    return replace(lagging, ready=ready, consumers=consumers, messages=messages)
