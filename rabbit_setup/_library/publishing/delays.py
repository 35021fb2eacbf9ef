"""A publisher's part in a delay: checking it, counting what is left of it, and explaining a refusal."""

import math
from datetime import timedelta

from rabbit_setup._amqp import copies, header_names
from rabbit_setup._amqp.errors import AccessRefusedError, NoSuchObjectError, UnroutableError
from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._model.errors import BrokerError, UsageError
from rabbit_setup._model.text import quoted

_MAX_PRIORITY = 4


def checked_delay(delay: timedelta | float | None, exchange: str, priority: int | None) -> int:
    """In whole seconds, rounded up."""
    if delay is None:
        return 0
    seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
    if isinstance(seconds, bool) or not (isinstance(seconds, int | float) and 0 <= seconds < 2**32):
        raise UsageError(
            f"delay must be a timedelta or a number of seconds, from 0 to 136 years, not {delay!r}."
        )
    if seconds and not exchange:
        raise UsageError("The default exchange cannot delay. Publish to an exchange that has `max_delay`.")
    if seconds and (priority or 0) > _MAX_PRIORITY:
        raise UsageError(
            f"With a delay, priority must be at most {_MAX_PRIORITY}. "
            "The message would wait ahead of those that are due sooner, and make them late."
        )
    return math.ceil(seconds)


def with_time_left(message: Outgoing, now: float) -> Outgoing:
    """The message as it must go out now, which may be long after the call."""
    if now < (message.properties.timestamp or 0) + 1 or not message.is_delayed:
        return message
    left = math.ceil(message.properties.headers[header_names.DUE] / 1000 - now)
    return copies.delayed(message, message.destination, left)


def explained(error: BrokerError, message: Outgoing) -> BrokerError:
    """The broker speaks of the chain, which the user never named."""
    if not message.is_delayed:
        return error
    exchange = quoted(message.destination)
    if isinstance(error, NoSuchObjectError):
        text = (
            f"Exchange {exchange} has no `max_delay`, or is missing. Set it in the topology file, and apply."
        )
    elif isinstance(error, UnroutableError):
        text = (
            f"The delay is longer than the `max_delay` of exchange {exchange}, or that is being removed. "
            "Shorten the delay, or raise `max_delay` in the topology file and apply."
        )
    elif isinstance(error, AccessRefusedError):
        text = (
            f"This user may not delay messages for exchange {exchange}. The exchange needs `max_delay`. "
            f"If it has that, list {quoted(message.exchange)} under `publish` in "
            f"the user's permissions. {error}"
        )
    else:
        return error
    return type(error)(text)
