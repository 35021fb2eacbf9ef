"""Whether new settings would make a queue discard the messages that it already holds."""

from rabbit_setup._kinds.queue import QUORUM
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.resource import Attributes
from rabbit_setup._model.units import parse_duration
from rabbit_setup._model.version import Since, Version
from rabbit_setup._routing.deaths import CRASH_SAFE

LENGTH_LIMITS: tuple[str, ...] = ("max-length", "max-length-bytes")
_TIME_LIMITS = ("message-ttl", "expires", "max-age")
_LOW_DELIVERY_LIMIT = 10
_DAYS = {"Y": 365, "M": 30, "D": 1}


def _amount(value: object) -> float:
    if isinstance(value, str) and value[:-1].isdecimal():
        is_days = value[-1] in _DAYS
        return parse_duration(f"{int(value[:-1]) * _DAYS[value[-1]]}d" if is_days else value) or 0
    return value if isinstance(value, int) else float("inf")


def refuses_when_full(settings: Attributes) -> bool:
    return str(settings.get("overflow")).startswith("reject-publish")


def counts_properties(queue_type: str, version: Version) -> bool:
    """Whether `max-length-bytes` is for more than the bodies. A copy has more headers than its original."""
    return queue_type == QUORUM and version >= Since.QUORUM_COUNTS_PROPERTIES


def tightened(before: Attributes, after: Attributes) -> list[str]:
    """The limits that are new or lower, or that begin to drop messages which they refused or passed on."""
    starts_dropping = LENGTH_LIMITS if refuses_when_full(before) and not refuses_when_full(after) else ()
    if "dead-letter-exchange" in before and "dead-letter-exchange" not in after:
        starts_dropping += ("message-ttl",)
    return [
        key
        for key in (*_TIME_LIMITS, *LENGTH_LIMITS)
        if _amount(after.get(key)) < _amount(before.get(key)) or (key in starts_dropping and key in after)
    ]


def stops_keeping_dead_letters(before: Attributes, after: Attributes) -> bool:
    """The broker then deletes the dead letters that it has not been able to forward."""
    was, will = (all(side.get(k) == v for k, v in CRASH_SAFE.items()) for side in (before, after))
    return was and "dead-letter-exchange" in before and not (will and "dead-letter-exchange" in after)


def exceeded(settings: Attributes, keys: list[str], held: Counts) -> list[str]:
    """Those of `keys` that what the queue holds is not proved to be within."""
    if held.is_proved_empty:
        return []
    # Statistics of bytes lag, so they never prove anything; a count of ready messages is exact.
    fits = held.exactly_ready is not None and held.exactly_ready <= _amount(settings.get("max-length"))
    return [key for key in keys if not (key == "max-length" and fits)]


def harmless_in_place(before: Attributes, after: Attributes, queue_type: str) -> bool:
    """Whether a lower length limit only refuses. A classic queue trims if it gets both keys at once."""
    return refuses_when_full(after) and (queue_type == QUORUM or refuses_when_full(before))


def interruption_risk(delivery_limit: int | None, settings: Attributes) -> str | None:
    """Completes "The queue …". A run that is killed counts as a delivery of the messages in flight."""
    if delivery_limit is None or delivery_limit >= _LOW_DELIVERY_LIMIT or "dead-letter-exchange" in settings:
        return None
    return (
        f"has a delivery limit of {delivery_limit} and no dead-letter exchange, "
        "so an interrupted run could drop messages"
    )
