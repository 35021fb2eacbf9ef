"""One broker of a publisher: its connection, and whether it is known to be down."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.endpoint import Endpoint
from rabbit_setup._amqp.errors import DeniedError, NackedError, UnavailableError
from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._amqp.requests import rehearse_publish
from rabbit_setup._amqp.sender import Sender, SendOutcome
from rabbit_setup._library.options import log
from rabbit_setup._library.publishing.delays import explained, with_time_left

_NACK_DELAYS = (0.1, 0.2, 0.4)
_NO_RESENDS_SECONDS = 30.0
_FIRST_PROBE_DELAY, _LAST_PROBE_DELAY = 0.1, 2.0
_QUICK_SECONDS = 0.5
_MAX_SENDERS = 100

Waiter = Callable[[], list[SendOutcome]]


def lane_of(messages: Sequence[Outgoing]) -> str | None:
    """Which channel they go on. Each exchange has its own, since a missing one closes the channel."""
    exchanges = {message.exchange for message in messages}
    return exchanges.pop() if len(exchanges) == 1 else None


class BrokerLink:
    """While the broker is down, sends fail at once, and a thread watches for its return."""

    def __init__(self, endpoint: Endpoint, name: str, timeout: float) -> None:
        self.endpoint = endpoint
        self.failure: UnavailableError | None = None
        """Why the broker is known to be down."""
        self.fails_quickly = False
        """Whether the last failure came without a wait, as a refused connection does."""
        self._name = name
        self._timeout = timeout
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._senders: dict[str | None, Sender] = {}
        self._closed = threading.Event()
        self._is_watched = False
        self._last_opened: Connection | None = None
        self._no_resends_until: dict[str, float] = {}
        """By exchange."""

    @property
    def is_connected(self) -> bool:
        connection = self._connection
        return bool(connection and connection.is_open)

    @property
    def is_blocked(self) -> bool:
        """By an alarm. While the broker counts as down, the probe's connection knows."""
        connection = self._last_opened
        return bool(connection and connection.alarm and connection.is_open)

    def connect(self) -> bool:
        with suppress(UnavailableError):
            self._sender(None, None, insist=False)
        return self.is_connected

    def send(self, messages: Sequence[Outgoing], *, insist: bool = False) -> Waiter:
        """Start sending. `insist` tries a broker that is known to be down."""
        start = time.monotonic()
        try:
            sender = self._sender(lane_of(messages), messages[0].exchange, insist)
        except UnavailableError as error:
            failed: list[SendOutcome] = [error] * len(messages)
            return lambda: failed
        time_left = self._timeout - (time.monotonic() - start)
        now = time.time()
        sent = [with_time_left(message, now) for message in messages]
        batch = sender.send(sent)

        def wait() -> list[SendOutcome]:
            outcomes = batch.outcomes(time_left)
            if not sender.connection.is_open and any(outcomes):
                with self._lock:
                    if sender.connection is self._connection:
                        self._mark_down(sender.connection.error(), messages[0].exchange, start)
            return [
                error and explained(error, message) for error, message in zip(outcomes, sent, strict=True)
            ]

        return wait

    def resend_nacked(self, messages: Sequence[Outgoing], outcomes: list[SendOutcome]) -> None:
        """Try those messages a few more times, and update their outcomes.

        A resend also reaches the queues that did take the message, so resends pause where they have failed.
        """
        now = time.monotonic()
        paused = {exchange: end for exchange, end in self._no_resends_until.items() if end > now}

        def nacked() -> list[int]:
            places = (place for place, outcome in enumerate(outcomes) if isinstance(outcome, NackedError))
            return [place for place in places if messages[place].exchange not in paused]

        for delay in _NACK_DELAYS:
            if not (places := nacked()) or self._closed.wait(delay):
                return
            for place, outcome in zip(places, self.send([messages[p] for p in places])(), strict=True):
                outcomes[place] = outcome
        self._no_resends_until = paused | {messages[p].exchange: now + _NO_RESENDS_SECONDS for p in nacked()}

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _sender(self, lane: str | None, exchange: str | None, insist: bool) -> Sender:
        if self.failure and not insist:
            raise UnavailableError(str(self.failure))
        known_failure = self.failure
        with self._lock:
            if self._closed.is_set():
                raise UnavailableError("The publisher is closed.")
            if self.failure not in (None, known_failure):  # another thread found out while this one waited
                raise UnavailableError(str(self.failure))
            if not (self._connection and self._connection.is_open):
                start = time.monotonic()
                try:
                    self._use(self._connect())
                except UnavailableError as error:
                    self._mark_down(error, exchange, start)
                    raise
            assert self._connection
            if lane not in self._senders and len(self._senders) >= _MAX_SENDERS:
                lane = None
            if lane not in self._senders:
                self._senders[lane] = Sender(self._connection)
            return self._senders[lane]

    def _connect(self) -> Connection:
        connection = self._last_opened = Connection(self.endpoint, name=self._name, timeout=self._timeout)
        return connection

    def _use(self, connection: Connection) -> None:
        self._connection, self._senders, self.failure = connection, {}, None

    def _mark_down(self, error: UnavailableError, exchange: str | None, start: float) -> None:
        self._connection, self.failure = None, error
        self.fails_quickly = time.monotonic() - start < min(_QUICK_SECONDS, self._timeout / 2)
        if not self._is_watched:
            log.warning("%s", error, extra={"broker": str(self.endpoint)})
            self._is_watched = True
            threading.Thread(target=self._watch, args=[exchange], name="broker watch", daemon=True).start()

    def _watch(self, exchange: str | None) -> None:
        delay = _FIRST_PROBE_DELAY
        while not self._closed.wait(delay) and not self._ends_watch():
            delay = min(2 * delay, _LAST_PROBE_DELAY)
            with suppress(UnavailableError):
                self._adopt(self._probe(exchange))

    def _ends_watch(self) -> bool:
        with self._lock:
            self._is_watched = self.failure is not None
            return not self._is_watched

    def _adopt(self, connection: Connection) -> None:
        with self._lock:
            if self.failure and not self._closed.is_set():
                return self._use(connection)
        return connection.close()

    def _probe(self, exchange: str | None) -> Connection:
        """A connection that can publish. Under an alarm, connecting works and only a publish is held up."""
        connection = self._connect()
        if exchange is None:
            return connection
        with suppress(DeniedError):
            answer = rehearse_publish(connection, exchange)
            connection.outlast_alarm(answer, lambda: not self._closed.is_set())
            connection.wait(answer, 0)
        return connection
