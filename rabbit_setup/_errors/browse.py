"""Look at parked messages. Nothing is removed, and the order stays."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.reader import QueueReader
from rabbit_setup._amqp.subscription import Subscription
from rabbit_setup._errors.message_filter import MessageFilter
from rabbit_setup._errors.parked import Parked, examine
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.text import counted

_log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10


@dataclass
class Coverage:
    """How much of one queue a look took in."""

    source: ParkingQueue
    total: int | None = None
    examined: int = 0
    matched: int = 0
    is_partial: bool = False
    """Whether messages that were asked for may have been out of sight."""
    failure: str | None = None
    """Why it could not be read."""


def connected(sources: Iterable[ParkingQueue]) -> Iterator[tuple[Connection, ParkingQueue]]:
    """Each source with a connection to its vhost."""
    for (session, vhost), group in groupby(sources, lambda source: (source.session, source.key.vhost)):
        with session.open_amqp(vhost, "errors") as connection:
            for source in group:
                yield connection, source


def count_undisturbed(connection: Connection, source: ParkingQueue) -> int:
    """Its messages, once it has no consumer: that would hide some, and two readers change the order."""
    source.require_queue()
    deadline = time.monotonic() + min(connection.timeout, _PATIENCE_SECONDS)
    while (counts := sure_counts(connection, source.key.name)).consumers:
        if time.monotonic() > deadline:
            consumers = counted(counts.consumers, "consumer")
            raise BrokerError(f"{source} has {consumers}. Try again when nothing else is reading it.")
        _log.debug("Waiting for the consumers of %s to leave", source)
        time.sleep(0.1)
    if not counts.ready:
        _prove_alive(connection, source)
    return counts.ready


def _prove_alive(connection: Connection, source: ParkingQueue) -> None:
    """A quorum queue that has crashed is counted as empty, but it cannot take a consumer."""
    with closing(Subscription(connection, source.key.name, 1, lambda _: None)) as probe:
        probe.start()


def browse(
    sources: Iterable[ParkingQueue],
    selection: MessageFilter,
    visit: Callable[[ParkingQueue, Parked], None],
    limit: int | None = None,
) -> list[Coverage]:
    """Visit the first `limit` selected messages. A queue that cannot be read does not stop the others."""
    coverages = []
    for connection, source in connected(sources):
        coverage = Coverage(source)
        try:
            for message in look(connection, coverage, selection, limit):
                visit(source, message)
        except BrokerError as error:
            coverage.failure, coverage.is_partial = str(error), True
        coverages.append(coverage)
        limit = None if limit is None else limit - coverage.matched
    return coverages


def look(
    connection: Connection, coverage: Coverage, selection: MessageFilter, limit: int | None
) -> Iterator[Parked]:
    """The selected messages of `coverage.source`, in order. `coverage` is filled in on the way."""
    source = coverage.source
    is_work = source.role == "work"
    if is_work:
        source.require_queue()
    total = (
        sure_counts(connection, source.key.name).ready if is_work else count_undisturbed(connection, source)
    )
    coverage.total = total
    if not total or limit == 0:
        return
    source.require_safe_to_browse()
    # All are taken, however few are wanted: a quorum queue puts what returns behind what returned earlier.
    # But work that is taken comes back marked as redelivered, so there the limit counts for more.
    count = min(total, limit or total) if is_work else total
    with QueueReader(connection, source.key.name, count, window=None) as reader:
        for delivery in reader:
            coverage.examined += 1
            if selection.takes(message := examine(delivery, source)):
                coverage.matched += 1
                yield message
                if coverage.matched == limit:
                    return
    coverage.is_partial = coverage.examined < total
