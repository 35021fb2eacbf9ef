"""When a worker has done enough."""

import mmap
import sys
import threading
import time
from pathlib import Path
from typing import Literal, NamedTuple

Ending = Literal["max_messages", "time_limit", "memory_limit", "idle_timeout", "stopped"]


class Limits(NamedTuple):
    max_messages: int | None
    time_limit: float | None
    memory_limit: int | None
    idle_timeout: float | None


class LimitTracker:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._began = self._last_active = time.monotonic()
        self._taken = self._finished = 0

    def count_taken(self) -> None:
        with self._lock:
            self._taken += 1

    def count_finished(self) -> None:
        with self._lock:
            self._last_active = time.monotonic()
            self._finished += 1

    def restart_idle_time(self) -> None:
        self._last_active = time.monotonic()

    def spent(self) -> Ending | None:
        """The limit that forbids taking another message."""
        max_messages, _, memory_limit, _ = self._limits
        if max_messages and self._taken >= max_messages:
            return "max_messages"
        if self.is_out_of_time():
            return "time_limit"
        # Only after a message, so that a limit set too low still lets each run do some work.
        if memory_limit and self._finished and _resident_bytes() > memory_limit:
            return "memory_limit"
        return None

    def is_out_of_time(self) -> bool:
        limit = self._limits.time_limit
        return limit is not None and time.monotonic() - self._began >= limit

    def is_idle_too_long(self) -> bool:
        limit = self._limits.idle_timeout
        return (
            limit is not None
            and self._taken == self._finished
            and time.monotonic() - self._last_active >= limit
        )


def _resident_bytes() -> int:
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
