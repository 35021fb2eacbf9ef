"""Publishers for unit tests, which keep their messages instead of sending them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from rabbit_setup._amqp.errors import NoSuchObjectError, UnroutableError
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._library.errors import PublishError, PublishResult
from rabbit_setup._library.events import E, declaration_of
from rabbit_setup._library.message import Message, event_in
from rabbit_setup._library.publishing.async_publisher import AsyncPublisher
from rabbit_setup._library.publishing.delays import explained
from rabbit_setup._library.publishing.publisher import Publisher
from rabbit_setup._library.reports import Health, Receipt
from rabbit_setup._model.errors import UsageError
from rabbit_setup._testing.routes import Routes

if TYPE_CHECKING:
    from rabbit_setup._model.topology import Topology

_NEVER_USED = "amqp://recording.invalid"


class RecordingPublisher(Publisher):
    """A `Publisher` that connects to nothing. `messages` has what it took, as a handler would get it.

    With a topology, a message that would reach no queue raises PublishError, as `assert_routed` judges it.
    """

    def __init__(
        self, topology: "Topology | None" = None, *, vhost: str | None = None, envelope: bool = False
    ) -> None:
        super().__init__(_NEVER_USED, envelope=envelope)
        self.messages: list[Message] = []
        self._routes = None if topology is None else Routes(topology, vhost)
        self._is_down = False
        self._spooled: list[Outgoing] | None = None

    def events(self, kind: type[E]) -> list[E]:
        """The typed messages of that class, as a worker would read them."""
        name = declaration_of(kind).type
        return [event_in(message, kind) for message in self.messages if message.type == name]

    @contextmanager
    def outage(self, *, spool: bool = False) -> Iterator[None]:
        """Within it no broker is up, so publishing raises PublishError.

        With `spool`, messages are spooled instead, and join `messages` when the outage ends.
        """
        self._is_down, self._spooled = True, [] if spool else None
        try:
            yield
        finally:
            spooled, self._is_down, self._spooled = self._spooled, False, None
            for message in spooled or ():
                self._take(message)

    def health(self) -> Health:
        depth = None if self._spooled is None else len(self._spooled)
        return Health(connected=not (self._is_closed or self._is_down), spool_depth=depth)

    def drain(self) -> int:
        if self._spooled:
            raise PublishError("Messages are still in the spool. The broker is down.", "unavailable")
        return 0

    def _start(self, messages: Sequence[Outgoing]) -> Callable[[], list[PublishResult]]:
        if self._is_closed:
            raise UsageError("The publisher is closed.")
        results = list(map(self._take, messages))
        return lambda: results

    def _take(self, message: Outgoing) -> PublishResult:
        exchange, (_, routing_key, properties, body) = message.destination, message
        if self._spooled is not None:
            self._spooled.append(message)
            return Receipt("spooled", properties.message_id or "")
        if self._is_down:
            return PublishError("The broker is down.", "unavailable")
        faults = self._routes.faults(exchange, routing_key, properties.headers) if self._routes else []
        if faults:
            text, reason = faults[0]
            return PublishError(f"The message is refused: {text}.", reason)
        if self._routes and message.is_delayed:
            for _, reason in self._routes.faults(message.exchange, routing_key, properties.headers):
                error = NoSuchObjectError() if reason == "missing-exchange" else UnroutableError()
                return PublishError(str(explained(error, message)), reason)
        self.messages.append(Message._received(Delivery(exchange, routing_key, properties, body), "", 1))
        return Receipt("confirmed", properties.message_id or "")


class AsyncRecordingPublisher(AsyncPublisher):
    """`RecordingPublisher`, in the place of an `AsyncPublisher`."""

    def __init__(
        self, topology: "Topology | None" = None, *, vhost: str | None = None, envelope: bool = False
    ) -> None:
        super().__init__(_NEVER_USED)
        self._publisher = self._recorder = RecordingPublisher(topology, vhost=vhost, envelope=envelope)
        self.messages = self._recorder.messages

    def events(self, kind: type[E]) -> list[E]:
        return self._recorder.events(kind)

    def outage(self, *, spool: bool = False) -> AbstractContextManager[None]:
        return self._recorder.outage(spool=spool)
