"""What each object does in a retry ladder or a delay chain. The role says when it may come and go."""

from enum import Enum, auto
from typing import NamedTuple

from rabbit_setup._model.resource import Key


class Role(Enum):
    ERROR = auto()
    """The error queue, its fanout, or the binding between them. They outlive `retry`, until pruned."""
    WAIT_QUEUE = auto()
    STEP_EXCHANGE = auto()
    WAY_BACK = auto()
    """A binding from a step's exchange to where its messages go next. They need it to the last."""
    DEAD_LETTER_EXCHANGE = auto()
    RESEND_EXCHANGE = auto()
    ENTRANCE = auto()
    """An exchange through which publishers enter a chain."""
    ROUTE = auto()
    """Any other binding out of these exchanges."""
    POLICY = auto()


class Part(NamedTuple):
    owner: Key
    """A ladder's work queue, or a chain's exchange. It may be gone."""
    role: Role
