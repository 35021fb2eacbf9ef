"""What a publisher or a worker tells its caller."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Status = Literal["confirmed", "spooled"]


@dataclass(frozen=True, slots=True)
class Receipt:
    """The message is safe: with a broker, or on disk until one is back."""

    status: Status
    message_id: str


@dataclass(frozen=True, slots=True)
class Health:
    """One moment's state, for a probe or a dashboard."""

    connected: bool
    blocked: bool = False
    """Whether a memory or disk alarm holds up what we publish."""
    oldest_handler_age: float | None = None
    """Seconds since the oldest running handler began. None if none is running."""
    spool_depth: int | None = None
    """Messages in the spool, waiting or set aside. None if there is no spool, or it cannot be read."""
    spool_damaged: bool = False
    """Whether the spool cannot be read, or a damaged file awaits `rabbit-setup spool salvage`."""


@dataclass(frozen=True, slots=True)
class Outage:
    """A time in which the first broker took no messages. `on_fallback` gets its beginning and its end."""

    reason: str
    began: datetime
    ended: datetime | None
    count: int
    """The messages so far that the first broker did not take."""
    set_aside: int = 0
    """The spooled messages that it has refused since it came back."""
    on_standby: int = 0
    """The messages that standbys took. They stay there, and the last notice's `reason` says what to do."""
