"""The facts that a framework's module can state. It leaves out those that do not apply."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rabbit_setup._amqp.messages import Delivery

UUID = "-?".join(f"[0-9a-f]{{{digits}}}" for digits in (8, 4, 4, 4, 12))
"""A regular expression, with or without the dashes."""


class Failure(NamedTuple):
    """What a framework recorded when it gave up on a message. None for what it does not record."""

    format: "FailureFormat"
    exception: str | None
    text: str | None
    traceback: str | None
    time: datetime | None
    sent: datetime | None
    queue: str | None
    address: tuple[str, str] | None
    """The exchange and the routing key with which the message had arrived."""
    obstacle: str | None = None
    """Why it cannot be given new attempts."""
    caveat: str | None = None
    """Why it gets fewer attempts than a new message."""
    has_own_key: bool = False
    """It was parked under the routing key with which it had arrived."""


class FailureFormat(ABC):
    """How a framework records a failure in a message."""

    @abstractmethod
    def read(self, message: "Delivery", parked_in: str) -> Failure | None:
        """None if this framework did not park the message."""

    @abstractmethod
    def reset(self, message: "Delivery") -> "Delivery":
        """For a replay: the message without its failure and its counts of attempts."""

    def message_type(self, message: "Delivery") -> str | None:
        """For a framework that keeps it elsewhere than in the property `type`."""
        return None


@dataclass(frozen=True)
class Framework:
    name: str
    short_lived_queues: str | None = None
    """A regular expression for the queues that come and go with a process. An export leaves them out."""
    telltale_names: tuple[str, ...] = ()
    """Globs for the queues and exchanges that it declares, and that show it to be in use in a vhost."""
    broadcast_exchanges: tuple[str, ...] = ()
    """Globs for the exchanges that it publishes to whether or not anyone listens."""
    unread_queue_suffixes: tuple[str, ...] = ()
    """Of the queues that it declares to put messages aside, and never consumes."""
    correlation_header: str | None = None
    compression_header: str | None = None
    failures: FailureFormat | None = None
