"""Replay the messages of an export. The queue that they were exported from is not touched."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from rabbit_setup._amqp import header_names
from rabbit_setup._amqp.alterations import require_whole_copy
from rabbit_setup._amqp.copies import fresh_copy
from rabbit_setup._amqp.mover import Pace
from rabbit_setup._amqp.sender import Sender
from rabbit_setup._errors.destinations import ReplayCopier, as_it_arrived, can_return, redirected
from rabbit_setup._errors.export_lines import ExportLine, LineError, at_line
from rabbit_setup._errors.parked import Parked, examine
from rabbit_setup._errors.room import Rooms
from rabbit_setup._errors.settle import SettleRequest
from rabbit_setup._errors.sources import ParkingQueue, sources_at
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import ALTERS_MESSAGES
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted


class LineToReplay(NamedTuple):
    line: ExportLine
    source: ParkingQueue
    message: Parked


@dataclass
class Sent:
    count: int = 0
    failure: str | None = None
    unsent_lines: Sequence[int] = ()
    """Those that the broker has not confirmed."""


def checked(
    path: Path, lines: Sequence[ExportLine], session: Session, request: SettleRequest
) -> list[LineToReplay]:
    """The selected messages, once each of them is known to have a place to go to."""
    keys = [Key(session.connection, "queue", line.vhost, line.queue) for line in lines]
    sources: Mapping[Key, ParkingQueue] = sources_at(session, set(keys))
    as_work = {key: replace(source, role="work") for key, source in sources.items()}
    entries: list[LineToReplay] = []
    for line, key in zip(lines, keys, strict=True):
        source = as_work[key] if line.is_backup else sources[key]
        message = _as_written(line, source)
        if len(entries) != request.limit and request.selection.takes(message):
            with at_line(path, line.number):
                entries.append(_entry(line, source, redirected(message, source, request.to)))
                if ALTERS_MESSAGES not in request.allowed:
                    require_whole_copy(session.amqp(line.vhost), line.queue, line.delivery)
    return entries


def _as_written(line: ExportLine, source: ParkingQueue) -> Parked:
    """The line's own keys outrank the headers, since people may have edited them."""
    delivery = line.delivery
    message = examine(delivery, source)
    # The export of an earlier release could not read other frameworks' headers, and names no queue.
    if line.failed_queue is None and message.failure:
        return message
    if message.routing_key != delivery.routing_key:
        headers = delivery.headers.adding({header_names.ROUTING_KEY: delivery.routing_key})
        delivery = replace(delivery, properties=delivery.properties._replace(headers=headers))
    return replace(
        message,
        delivery=delivery,
        exchange=delivery.exchange,
        routing_key=delivery.routing_key,
        failed_queue=line.failed_queue or message.failed_queue,
    )


def _entry(line: ExportLine, source: ParkingQueue, message: Parked) -> LineToReplay:
    if line.vhost not in source.snapshot.vhosts:
        raise LineError(f'The broker has no vhost {quoted(line.vhost)}. Check the broker, or edit "vhost".')
    if message.failure and message.failure.obstacle:
        raise LineError(f"It cannot be replayed, since {message.failure.obstacle}. Remove the line.")
    if not can_return(message, source):
        fault = "The message names no queue"
        if queue := message.failed_queue:
            fault = f"{quoted(queue)} is no queue"
        raise LineError(f'{fault} to return to. Add --to QUEUE, or edit "failed_queue".')
    if line.edited_headers or line.edited_properties:
        _require_edits_to_arrive(line, message)
    return LineToReplay(line, source, message)


def _require_edits_to_arrive(line: ExportLine, message: Parked) -> None:
    wanted = line.delivery.properties
    sent = fresh_copy(as_it_arrived(message), "", message.routing_key).properties
    lost = [f"property {n}" for n in line.edited_properties if getattr(sent, n) != getattr(wanted, n)]
    lost += [
        f"header {quoted(n)}" for n in line.edited_headers if sent.headers.get(n) != wanted.headers.get(n)
    ]
    if lost:
        raise LineError(f"A replay sets or removes the {lost[0]}, so your edit would be lost. Undo it.")


def send(entries: Sequence[LineToReplay], request: SettleRequest) -> Sent:
    """It stops at the first batch with a message that is not confirmed."""
    unsent = dict.fromkeys(entry.line.number for entry in entries)
    try:
        for confirmed in _confirmed_lines(entries, request):
            del unsent[confirmed]
            request.on_progress("Replaying", len(entries) - len(unsent), len(entries))
    except BrokerError as error:
        return Sent(len(entries) - len(unsent), str(error), list(unsent))
    return Sent(len(entries))


def _confirmed_lines(entries: Iterable[LineToReplay], request: SettleRequest) -> Iterator[int]:
    pace = Pace(request.rate)
    for source, group in groupby(
        sorted(entries, key=lambda entry: entry.source.key), lambda entry: entry.source
    ):
        left = deque(group)
        with (
            source.session.open_amqp(source.key.vhost, "errors") as connection,
            ReplayCopier(connection, source) as copier,
            closing(Sender(connection)) as sender,
        ):
            rooms = Rooms(connection, source, copier.ends_of, may_lose=request.may_lose)
            while left:
                upcoming = (copier.copy(entry.message) for entry in islice(left, pace.batch_size))
                if not (copies := list(takewhile(rooms.admit, upcoming))):
                    rooms.wait_for_room(copier.copy(left[0].message))
                    continue
                batch = [left.popleft() for _ in copies]
                pace.wait_to_send(len(batch))
                outcomes = sender.send(copies).outcomes()
                yield from (e.line.number for e, error in zip(batch, outcomes, strict=True) if not error)
                if error := next(filter(None, outcomes), None):
                    raise error
