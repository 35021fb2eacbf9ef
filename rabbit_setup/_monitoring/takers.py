"""How many workers take from a queue. The broker counts those that subscribe, but not those that poll."""

from collections.abc import Mapping
from typing import NamedTuple

from rabbit_setup._model.clients import VhostClients
from rabbit_setup._model.counts import Counts


class Takers(NamedTuple):
    least: int
    most: int | None
    """None if nothing bounds it."""


def may_have_poller(counts: Counts) -> bool:
    """Beside a consumer, a busy poller shows only as one more unacknowledged message."""
    return bool(counts.has_poller or (counts.was_polled and counts.unacknowledged))


def takers_of(queue: str, consumers: int, queues: Mapping[str, Counts], clients: VhostClients) -> Takers:
    """For a queue that may be polled. `queues` are all those of its vhost."""
    least = max(consumers, 1 if queues[queue].has_poller else 0)
    if [name for name, counts in queues.items() if may_have_poller(counts)] == [queue]:
        # Then whoever polls, polls this one. A quorum queue counts a busy poller among its consumers too.
        polling = [poller.client for poller in clients.pollers if poller.is_at_work]
        least = max(least, len(polling) + sum(one.client not in polling for one in clients.of(queue)))
    if clients.blind_spot:
        return Takers(least, None)
    if not clients.has_counters:
        subscribers = {consumer.client for _, consumer in clients.subscriptions}
        return Takers(least, least if subscribers.issuperset(clients.connected) else None)
    return Takers(least, max(least, consumers + len(clients.pollers)))
