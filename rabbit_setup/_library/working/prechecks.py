"""What is decided about a message before its handler runs."""

import time

from rabbit_setup._amqp import history
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._library.errors import ConsumerTimeout, NotDue, Park

_MAX_REMEMBERED = 1_000
_MAX_UNCOUNTED_RETURNS = 20  # RabbitMQ's default delivery limit


class Prechecks:
    def __init__(self, *, has_ladder: bool) -> None:
        self._has_ladder = has_ladder
        self._outlasted: dict[int, ConsumerTimeout] = {}

    def remember_outlasted(self, delivery: Delivery, seconds: float) -> ConsumerTimeout:
        """The broker has taken the message back, so its failure can be recorded only when it comes again."""
        if len(self._outlasted) >= _MAX_REMEMBERED:  # other workers got them
            self._outlasted.clear()
        error = self._outlasted[delivery.fingerprint()] = ConsumerTimeout(
            f"The handler took {seconds:.1f} s, and meanwhile the broker took the message back, as it does "
            "at its consumer timeout. Raise the queue's x-consumer-timeout, or make the handler quicker."
        )
        return error

    def on(self, delivery: Delivery, queue: str) -> Exception | None:
        """What to settle the message with, in place of calling the handler."""
        if self._has_ladder and history.not_before(delivery.headers, queue) > time.time():
            return NotDue()
        if not delivery.redelivered:
            return None
        if self._outlasted and (error := self._outlasted.pop(delivery.fingerprint(), None)):
            return error
        # For workers that end before it comes again: on RabbitMQ 4.3, no delivery limit would stop it.
        if (count := history.uncounted_returns(delivery)) >= _MAX_UNCOUNTED_RETURNS:
            return Park(
                f"The broker has taken the message back {count} times without counting a failure, as it does "
                "when a handler outlasts the consumer timeout."
            )
        return None
