"""Keep a replay within what its queues can take, by the rule that every transfer keeps."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._management.counts import count_queues
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import LOSES_MESSAGES
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE
from rabbit_setup._routing.drops import Drops, our_share
from rabbit_setup._routing.policies import type_of

_PATIENCE_SECONDS = 20
"""The broker drops a reader that takes nothing for 30 s."""


class Rooms:
    """The mover's gate for the replay of one parking queue. `ends_of` says where a copy will arrive."""

    def __init__(
        self,
        connection: Connection,
        source: ParkingQueue,
        ends_of: Callable[[Outgoing], Iterable[Key]],
        *,
        may_lose: bool,
    ) -> None:
        self._connection, self._source, self._ends_of, self._may_lose = connection, source, ends_of, may_lose
        router = source.router
        self._limited: dict[Key, Drops] = {}
        for key, queue in router.resources.items():
            if (
                key.kind == "queue"
                and key.vhost == source.key.vhost
                and (key != source.key or source.role == "work")
            ):
                settings = router.settings(key)
                drops = Drops.of(settings, type_of(queue), router.version)
                # What expires there is parked again.
                drops = replace(drops, ttl=None) if DEAD_LETTER_EXCHANGE in settings else drops
                if drops.by_amount or drops.by_time:
                    self._limited[key] = drops
        self._rooms: dict[Key, _Room] = {}

    def admit(self, copy: Outgoing) -> bool:
        rooms = self._rooms_for(copy)
        if any(room.threats(copy) for room in rooms):
            return False
        for room in rooms:
            room.take(copy)
        return True

    def wait_for_room(self, copy: Outgoing) -> None:
        for room in self._rooms_for(copy):
            room.wait_for(copy)

    def _rooms_for(self, copy: Outgoing) -> "list[_Room]":
        ends = self._limited.keys() & self._ends_of(copy) if self._limited else set()
        for key in ends - self._rooms.keys():
            self._rooms[key] = _Room(self._connection, self._source, key, self._limited[key], self._may_lose)
        return [self._rooms[key] for key in ends]


class _Room:
    """What one queue held at the last look, with all that it was given since."""

    def __init__(
        self, connection: Connection, source: ParkingQueue, queue: Key, drops: Drops, may_lose: bool
    ) -> None:
        self._connection, self._clock, self._queue = connection, source.session.clock, queue
        self._drops = drops
        self._share = replace(
            drops, length=drops.length and our_share(drops.length), size=drops.size and our_share(drops.size)
        )
        self._our_doing = [] if may_lose else [*drops.by_time, *drops.by_amount]
        statistics = count_queues(source.session, [queue])[queue]
        self._is_receiving, self._is_polled = bool(statistics.publish_rate), statistics.is_polled
        self._size: int | None = None
        self._look()

    def _look(self) -> None:
        self._messages, consumers = sure_counts(self._connection, self._queue.name)
        self._is_attended = bool(consumers or self._is_polled)
        # Statistics of bytes lag, so only an empty queue has a known size.
        self._size = self._size if self._messages else 0

    def _size_with(self, copy: Outgoing) -> int | None:
        own = copy.size_with_properties() if self._drops.counts_properties else len(copy.body)
        return None if self._size is None else self._size + own

    def take(self, copy: Outgoing) -> None:
        self._messages, self._size = self._messages + 1, self._size_with(copy)

    def threats(self, copy: Outgoing) -> list[str]:
        drops, messages, size = self._drops, self._messages + 1, self._size_with(copy)
        if not self._is_attended:
            return drops.threats(self._our_doing, messages, size, is_receiving=self._is_receiving)
        if not self._messages:
            return drops.threats((), messages, size, is_receiving=False)
        # Under a TTL none waits behind another.
        ours = [key for key in self._our_doing if key != "expires"]
        return self._share.threats(ours, messages, size, is_receiving=False)

    def wait_for(self, copy: Outgoing) -> None:
        name, deadline = quoted(self._queue.name), self._clock.now() + _PATIENCE_SECONDS
        self._look()
        while (threats := self.threats(copy)) and self._is_attended and self._messages:
            if self._clock.now() > deadline:
                raise BrokerError(f"The consumers of {name} make no room within its {listed(threats)}.")
            self._clock.wait(0.01, f"for the consumers of {name} to make room")
            self._look()
        if self._drops.threats((), self._messages + 1, self._size_with(copy), is_receiving=False):
            raise BrokerError(f"{name} is full. Let consumers drain it, or raise its {listed(threats)}.")
        if threats:
            raise BrokerError(
                f"{name} has no consumer, and its {listed(threats)} could drop messages. "
                f"Start one, or add --allow {LOSES_MESSAGES}."
            )
