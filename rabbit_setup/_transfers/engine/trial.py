"""Whether consumers can handle copies. Until that is known, we keep the originals."""

from dataclasses import dataclass

from rabbit_setup._transfers.engine.facts import STATISTICS_SECONDS, Counters

LONGEST_TRIAL_SECONDS = 2 * STATISTICS_SECONDS
_FAILING_SECONDS = 3
"""How long a worker may take to fail on a copy, and to be given it again."""
_ENOUGH_HANDLED = 3
_FEW_REDELIVERIES = 2
_MANY_REDELIVERIES = 10
_USUAL_SHARE = 0.1
"""A healthy application may hand back so much of what it gets."""


@dataclass(frozen=True)
class Trial:
    """It begins with the first copy that is lent. The counters are for all messages, and they lag."""

    since: float
    counters_then: Counters
    has_only_copies: bool
    """The queue is new, and is not known to get anything else."""

    def shows_failure(self, counters: Counters, now: float, delivery_limit: int | None) -> bool:
        acknowledged, redelivered = self._counted(counters)
        if self._is_over(now):
            return redelivered > max(_FEW_REDELIVERIES, acknowledged * _USUAL_SHARE)
        many = _MANY_REDELIVERIES if delivery_limit is None else min(delivery_limit, _MANY_REDELIVERIES)
        return redelivered >= many and redelivered > acknowledged

    def shows_success(self, counters: Counters, now: float, lent: int) -> bool:
        """Given that it shows no failure."""
        acknowledged, redelivered = self._counted(counters)
        is_about_copies = self.has_only_copies or now - self.since >= STATISTICS_SECONDS + _FAILING_SECONDS
        is_clean = is_about_copies and acknowledged >= max(min(lent, _ENOUGH_HANDLED), 1) and not redelivered
        return is_clean or self._is_over(now)

    def _is_over(self, now: float) -> bool:
        return now - self.since >= LONGEST_TRIAL_SECONDS

    def _counted(self, counters: Counters) -> tuple[int, int]:
        then = self.counters_then
        return counters.acknowledged - then.acknowledged, counters.redelivered - then.redelivered
