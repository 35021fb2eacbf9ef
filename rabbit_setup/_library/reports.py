"""What a publisher tells its caller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._library.errors import PublishError
from rabbit_setup._library.receipt import Receipt


@dataclass(frozen=True, slots=True)
class Outage:
    """A time in which the first broker took no messages. `on_fallback` gets its beginning and its end."""

    reason: str
    began: datetime
    ended: datetime | None
    count: int
    """The messages so far that the first broker did not take."""
    set_aside: int = 0
    """The spooled messages that it has refused since it came back."""


Result = Receipt | PublishError
Starter = Callable[[Sequence[Outgoing]], Callable[[], list[Result]]]
"""It begins to send messages, and returns a function that waits for their results."""
