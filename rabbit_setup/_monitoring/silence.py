"""When a queue was last published to. The broker remembers minutes, so a small file remembers the rest."""

import json
import os
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import RabbitSetupError
from rabbit_setup._model.resource import Key
from rabbit_setup._terminal.state_folder import digest

RECORD_FORMAT = 1
# As much as a broker keeps by default at its finest step.
_HISTORY_SECONDS = 600
_HISTORY = f"msg_rates_age={_HISTORY_SECONDS}&msg_rates_incr=5"


class PublishCounter(NamedTuple):
    """The broker's count of publishes to one queue. A restart sets it back to 0."""

    value: int
    last_rise: float | None = None
    """Seconds ago, if the broker's own history shows one."""


@dataclass(frozen=True)
class SilenceRecord:
    """Times are seconds since the epoch. The last publish seen lies between the last two."""

    counter: int
    read_at: float
    published_after: float | None
    silent_since: float


def advanced(record: SilenceRecord | None, counter: PublishCounter, now: float) -> SilenceRecord:
    if counter.last_rise is not None:
        return SilenceRecord(counter.value, now, now - counter.last_rise, now - counter.last_rise)
    if record is None or record.read_at > now:
        return SilenceRecord(counter.value, now, None, now)
    # A fall is a restart, of the broker or of one node. What is left of the count was published since,
    # unless the broker's history, which shows no rise, reaches back to the last reading.
    is_gap = now - record.read_at > _HISTORY_SECONDS
    if counter.value > record.counter or (0 < counter.value < record.counter and is_gap):
        return SilenceRecord(counter.value, now, record.read_at, now)
    return replace(record, counter=counter.value, read_at=now)


def observe(session: Session, queue: Key, folder: Path, now: float) -> SilenceRecord:
    """Read the queue's counter, and bring its record up to date."""
    path = folder / "silence" / f"{digest(session.client.target.url, queue.vhost, queue.name)}.json"
    record = advanced(read_record(path), _read_counter(session, queue), now)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps({"format": RECORD_FORMAT, **asdict(record)}) + "\n")
    draft.replace(path)
    return record


def read_record(path: Path) -> SilenceRecord | None:
    """None if it is missing or damaged: the watch then starts again."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] != RECORD_FORMAT:
            raise RabbitSetupError(f"{path} was written by a newer rabbit-setup. Upgrade, or delete it.")
        after = fields["published_after"]
        return SilenceRecord(
            int(fields["counter"]),
            float(fields["read_at"]),
            after and float(after),
            float(fields["silent_since"]),
        )
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None


def has_grown(session: Session, queue: Key, seconds: float) -> bool:
    """The only trace of a publisher that is not counted, and has left again."""
    query = f"columns=messages_details&lengths_age={min(ceil(seconds), _HISTORY_SECONDS)}&lengths_incr=5"
    row = session.client.get("queues", queue.vhost, queue.name, query=query)
    samples = ((row or {}).get("messages_details") or {}).get("samples", ())
    return any(newer["sample"] > older["sample"] for newer, older in pairwise(samples))


def _read_counter(session: Session, queue: Key) -> PublishCounter:
    row = session.client.get("queues", queue.vhost, queue.name, query=f"columns=message_stats&{_HISTORY}")
    statistics: dict[str, Any] = (row or {}).get("message_stats") or {}
    if "publish" not in statistics:
        return PublishCounter(0)
    samples = statistics.get("publish_details", {}).get("samples", ())
    # Measured from the newest sample, so that the two clocks need not agree.
    rises = (
        (samples[0]["timestamp"] - newer["timestamp"]) / 1000
        for newer, older in pairwise(samples)
        if newer["sample"] > older["sample"]
    )
    return PublishCounter(statistics["publish"], next(rises, None))
