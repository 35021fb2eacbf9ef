"""What a worker or a publisher says of itself."""

from dataclasses import dataclass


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
