"""The copies of a parked message: for a new attempt, and for the back of its own queue."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Self

from rabbit_setup._amqp import header_names
from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.copies import fresh_copy, moved_copy, readdressed, replay_copy
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._errors.parked import Parked
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._model.errors import BrokerError, UsageError
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._routing.deaths import is_wait_queue
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._terminal.state_folder import digest

REPLAY_PREFIX = "rabbit-setup.replay."


def can_return(message: Parked, source: ParkingQueue) -> bool:
    """Whether the place that it came from is known, and still exists."""
    if source.role == "unroutable" and message.failed_queue is None:
        return message.exchange != UNROUTABLE and source.has("exchange", message.exchange)
    queue = message.failed_queue
    is_elsewhere = queue != source.key.name or source.role == "work"
    return queue is not None and is_elsewhere and source.has("queue", queue) and not _expires(source, queue)


def _expires(source: ParkingQueue, queue: str) -> bool:
    """A wait queue has no consumer to keep it alive, and a publish does not renew its `expires`."""
    key = source.key.sibling("queue", queue)
    return "expires" in source.router.settings(key) and is_wait_queue(source.router, key)


def require_other_queue(source: ParkingQueue, to: str | None) -> None:
    if to == source.key.name and source.role != "work":
        raise UsageError(
            f"--to names {source}, where the messages are parked. Name the queue that works on them."
        )
    if to is not None and not source.has("queue", to):
        raise BrokerError(f"There is no queue {quoted(to)} in vhost {quoted(source.key.vhost)}. Check --to.")
    if to is not None and _expires(source, to):
        raise BrokerError(
            f"{quoted(to)} can expire with the messages in it. Name the queue that works on them."
        )


def redirected(message: Parked, source: ParkingQueue, to: str | None) -> Parked:
    """The same message, unless `to` is another queue than its own."""
    require_other_queue(source, to)
    return message if to in (None, message.failed_queue) else replace(message, failed_queue=to)


def as_it_arrived(message: Parked) -> Delivery:
    """Without what another framework did to it when it failed."""
    if message.failure is None:
        return message.delivery
    reset = message.failure.format.reset(message.delivery)
    return Delivery(message.exchange, message.routing_key, reset.properties, reset.body)


def rotated_copy(message: Parked, source: ParkingQueue) -> Outgoing:
    """For the back of the queue that holds it, with its history."""
    name = source.key.name
    copy = moved_copy(message.delivery, name, queue=message.failed_queue or name)
    if source.role == "dead-letter":
        if message.failure and message.failed_queue:  # its routing key may be all that names that queue
            headers = copy.properties.headers.adding({header_names.QUEUE: message.failed_queue})
            copy = copy._replace(properties=copy.properties._replace(headers=headers))
        return readdressed(copy, "", name)
    headers = copy.properties.headers.adding({header_names.EXCHANGE: message.exchange})
    return copy._replace(properties=copy.properties._replace(headers=headers))


class ReplayCopier:
    """Makes the copies for a replay.

    A queue with no ladder has no exchange that reaches it alone under any routing key, so it gets a fanout
    for the length of the replay. One that a killed run leaves behind is used, and removed, by the next.
    """

    def __init__(self, connection: Connection, source: ParkingQueue) -> None:
        self._connection = connection
        self._source = source
        self._fanouts: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for exchange in self._fanouts.values():
            with suppress(BrokerError), Channel(self._connection) as channel:
                channel.call("exchange_delete", exchange=exchange)

    def copy(self, message: Parked) -> Outgoing:
        queue, delivery = message.failed_queue, as_it_arrived(message)
        if queue is None:
            return fresh_copy(delivery, message.exchange, message.routing_key)
        if self._source.role == "work":
            exchange = "" if message.routing_key == queue else self._fanout_to(queue)
            return moved_copy(delivery, exchange, queue=queue, last_hop=True)
        if queue == self._source.work_queue:
            return replay_copy(delivery, queue)._replace(routing_key=message.routing_key)
        if message.failure and not (message.failure.address or message.failure.has_own_key):
            # Its key is the one that led to the error queue, and means nothing to its consumer.
            return fresh_copy(replace(delivery, exchange="", routing_key=queue), "", queue)
        exchange = "" if message.routing_key == queue else self._fanout_to(queue)
        return fresh_copy(delivery, exchange, message.routing_key)

    def ends_of(self, copy: Outgoing) -> Iterable[Key]:
        """The queues that it will or may reach."""
        here = self._source.key
        if own := [queue for queue, fanout in self._fanouts.items() if fanout == copy.exchange]:
            return [here.sibling("queue", own[0])]
        exchange = here.sibling("exchange", copy.exchange)
        return self._source.router.reachable(
            RoutedMessage(exchange, copy.routing_key, copy.properties.headers)
        )

    def _fanout_to(self, queue: str) -> str:
        if queue not in self._fanouts:
            exchange = self._fanouts[queue] = REPLAY_PREFIX + digest(self._source.key.name, queue)
            with Channel(self._connection) as channel:
                channel.call("exchange_declare", exchange=exchange, exchange_type="fanout", auto_delete=True)
                channel.call("queue_bind", queue=queue, exchange=exchange, routing_key="")
        return self._fanouts[queue]
