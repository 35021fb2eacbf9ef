"""Whether the target has consumers, and whether they stay."""

from dataclasses import dataclass

from rabbit_setup._transfers.engine.facts import STEADY_SECONDS, Counters

_POLL_SECONDS = 12
"""A worker that polls is taken to be there for this long after its last known poll."""


@dataclass
class Attendance:
    polls: int | None = None
    """The queue's total at the last look. A new queue starts at 0."""
    polled_at: float | None = None
    consumers: int = 0
    since: float | None = None
    """Since when it has had a consumer, and has lost none."""
    has_seen_any: bool = False
    departures: int = 0

    def saw(self, now: float, consumers: int, counters: Counters | None, *, is_polled: bool) -> None:
        """`is_polled` is what was known before the run."""
        if counters:
            if self.polls is not None and counters.polls > self.polls:
                self.polled_at = now
            self.polls = counters.polls
        elif is_polled and consumers:
            self.polled_at = now
        has_poller = self.polled_at is not None and now - self.polled_at < _POLL_SECONDS
        # A quorum queue counts a worker that polls only while it holds a message. That is no departure.
        if consumers < self.consumers and not (is_polled or has_poller):
            self.departures += 1
            self.since = None
        self.consumers = consumers
        if not (consumers or has_poller):
            self.since = None
        elif self.since is None:
            self.since, self.has_seen_any = now, True

    def presume_steady(self) -> None:
        """For consumers that were there before the run, and that nothing has disturbed."""
        if self.since is not None:
            self.since -= STEADY_SECONDS

    def is_steady(self, now: float) -> bool:
        if self.since is None or now - self.since < STEADY_SECONDS:
            return False
        # One poll proves nothing: the worker may have ended on it.
        return self.consumers > 0 or (self.polled_at is not None and self.polled_at > self.since)
