"""The result of one alert."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from rabbit_setup._model.resource import Key


class State(IntEnum):
    """The values are Nagios's exit codes."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


# What is unknown may be critical, so it outranks a warning.
WORST_FIRST = (State.CRITICAL, State.UNKNOWN, State.WARNING, State.OK)


@dataclass(frozen=True)
class AlertResult:
    alert: str
    subject: Key
    """A queue, a link, what was left unfinished, or for `alarm` a whole broker: a key with only its
    connection.
    """
    state: State
    message: str
    value: float | None = None
    limit: float | None = None
    """Like `value`, a count or seconds."""
    is_checked: bool = True
    """False for a link or vhost that the login or the broker's plugins hide."""


def overall(findings: Iterable[AlertResult]) -> State:
    """A hidden vhost has no alerts, and decides nothing. A hidden link may be down."""
    states = (finding.state for finding in findings if finding.is_checked or finding.subject.kind != "vhost")
    return min(states, key=WORST_FIRST.index, default=State.UNKNOWN)
