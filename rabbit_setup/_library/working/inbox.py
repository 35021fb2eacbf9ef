"""The messages that a worker has received and not yet begun, in order of their queues or in turn.

A quorum queue charges a delivery for every message that a worker holds when it leaves or dies, and parks a
message that is charged too often. So a message that may be what crashes workers, a suspect, is
held alone where that is possible. A feed is narrow while its prefetch is 1 for that reason.
"""

import threading
from collections import deque
from collections.abc import Callable, Mapping

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.history import returns
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._amqp.requests import QueueCounts
from rabbit_setup._amqp.subscription import Subscription
from rabbit_setup._library.options import log

_SUSPECT_RETURNS = 2  # any restart returns messages once


class Feed:
    """One queue's part of the inbox."""

    def __init__(
        self,
        connection: Connection,
        queue: str,
        prefetch: int,
        counts: QueueCounts | None,
        notify: Callable[[], None],
    ) -> None:
        self.buffer: deque[Delivery] = deque()
        self.is_started = False
        # A backlog that nobody consumes may be what a crash left. Widening means subscribing again, which
        # would hand a single active consumer's turn to another, so only a lone consumer begins narrow.
        self.is_narrow = prefetch > 1 and (counts is None or (counts.ready > 0 and not counts.consumers))
        self.subscription = Subscription(connection, queue, 1 if self.is_narrow else prefetch, self._receive)
        self._connection = connection
        self._prefetch = prefetch
        self._notify = notify

    def start(self) -> None:
        self.is_started = True
        self.subscription.start()

    def widen_after(self, delivery: Delivery) -> None:
        """Go from one message at a time to the full prefetch, unless suspects are still coming."""
        if self.is_narrow and returns(delivery) < _SUSPECT_RETURNS:
            self.is_narrow = False
            self.subscription.change_prefetch(self._prefetch)

    def take(self) -> Delivery:
        """Every other time, suspects go in reverse, so that one which crashes us cannot block the rest."""
        count = returns(self.buffer[0])
        if count >= _SUSPECT_RETURNS and count % 2 == 0 and not self.is_narrow:
            self._connection.wait(self.subscription.round_trip())  # the others arrive, and our acks leave
            place = max(i for i, held in enumerate(self.buffer.copy()) if returns(held) >= _SUSPECT_RETURNS)
            last = self.buffer[place]
            del self.buffer[place]
            return last
        return self.buffer.popleft()

    def _receive(self, delivery: Delivery) -> None:
        self.buffer.append(delivery)
        self._notify()


class Inbox:
    """One thread at a time takes from it. `queues` has each one's counts, where the broker tells them."""

    def __init__(
        self,
        connection: Connection,
        queues: Mapping[str, QueueCounts | None],
        prefetch: int,
        *,
        take_turns: bool,
    ) -> None:
        self._connection = connection
        self._arrived = threading.Event()
        self._take_turns = take_turns
        self._can_count = None not in list(queues.values())[:-1]
        if not (self._can_count or take_turns):
            log.warning("Priority between the queues is approximate, since this user may not count them.")
        self.end: BaseException | None = None
        """Why a subscription has ended."""
        self._feeds = [
            Feed(connection, queue, prefetch, counts, self._notify) for queue, counts in queues.items()
        ]
        for feed in self._feeds:
            feed.subscription.ended.add_done_callback(lambda ended: self._end_with(ended.exception()))
        for feed, counts in zip(self._feeds, queues.values(), strict=True):
            feed.start()
            if not take_turns and (counts is None or counts.ready):
                break  # the later queues' messages would only be held, and this run may never reach them

    def take_first(self) -> tuple[Feed, Delivery] | None:
        """A message of the first queue, if one is here that is no suspect. It never waits."""
        feed = self._feeds[0]
        if feed.buffer and returns(feed.buffer[0]) < _SUSPECT_RETURNS:
            self._end_turn(0)
            return feed, feed.buffer.popleft()
        return None

    def take(self, seconds: float) -> tuple[Feed, Delivery] | None:
        """A message of the earliest queue that has any. Else wait for news, at most that long."""
        self._arrived.clear()
        for rank, feed in enumerate(self._feeds):
            if feed.buffer or not feed.is_started:
                if not (feed.is_started or self._can_count):
                    self._arrived.wait(seconds)
                if not self._take_turns and self._is_work_before(rank):
                    break
                if feed.is_started:
                    self._end_turn(rank)
                    return feed, feed.take()
                feed.start()
        if not self.end:
            self._arrived.wait(seconds)
        return None

    def close(self) -> None:
        for feed in self._feeds:
            feed.subscription.close()

    def _end_turn(self, rank: int) -> None:
        if self._take_turns:
            self._feeds.append(self._feeds.pop(rank))

    def _is_work_before(self, rank: int) -> bool:
        """An empty buffer proves nothing: the next message may still be in the broker, or on its way."""
        earlier = self._feeds[:rank]
        counts = [feed.subscription.count_ready() for feed in earlier if self._can_count]
        return any(map(self._connection.wait, counts)) or any(feed.buffer for feed in earlier)

    def _notify(self) -> None:
        if not self._arrived.is_set():
            self._arrived.set()

    def _end_with(self, error: BaseException | None) -> None:
        self.end = self.end or error
        self._arrived.set()
