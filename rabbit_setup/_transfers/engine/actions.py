"""What a transfer can do next. Each action is safe to repeat, and to be killed in."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple


class Do(Enum):
    RECORD = "Recording the transfer of"
    """Make the holding queues, or mark the rename."""
    OPEN = "Opening the holding queues of"
    DIVERT = "Diverting the bindings of"
    TAP = "Going ahead of the consumers of"
    FORWARD = "Holding what has reached"
    """Carry what the tap has taken to a holding queue."""
    UNTAP = "Making way for the consumers of"
    EMPTY = "Emptying"
    TRACE = "Tracing the vhost of"
    CATCH = "Catching what is published to"
    STOP_CATCHING = "Ending the catch for"
    STOP_TRACING = "Ending the trace for"
    SWAP = "Swapping"
    """Delete the target, and declare it as it is to be."""
    DECLARE = "Declaring"
    NUDGE = "Waking the consumers of"
    SETTLE = "Letting go of the originals for"
    RECALL = "Taking back the originals for"
    """They are ready in their sources again. Their copies stay, so some may come twice."""
    BIND = "Giving the bindings to"
    REMOVE = "Cleaning up after"


@dataclass(frozen=True)
class Carry:
    """Copy from the sources to the target, oldest first."""

    most: int
    most_bytes: int | None = None
    lends: bool = False
    """Keep the originals until SETTLE, since the copies may yet be lost."""


class Carried(NamedTuple):
    messages: int = 0
    size: int = 0
    largest: int = 0
    is_cut_short: bool = False
    """The next one did not fit."""


@dataclass(frozen=True)
class Wait:
    seconds: float
    reason: str
    """Completes "Waiting …"."""


@dataclass(frozen=True)
class GoBack:
    reason: str


@dataclass(frozen=True)
class End:
    state: Literal["done", "paused", "stuck"]
    """After `paused`, applications work as before. After `stuck`, messages wait for the next run."""
    reason: str = ""


class RefusalError(Exception):
    """The broker refused an action. It is a reason to go back."""


Action = Do | Carry | Wait | GoBack | End
