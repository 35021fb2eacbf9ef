"""Publishers for unit tests, which keep their messages instead of sending them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._library.errors import PublishError, PublishResult
from rabbit_setup._library.events import E, declaration_of
from rabbit_setup._library.message import Message, event_in
from rabbit_setup._library.publishing.async_publisher import AsyncPublisher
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

    def events(self, kind: type[E]) -> list[E]:
        """The typed messages of that class, as a worker would read them."""
        name = declaration_of(kind).type
        return [event_in(message, kind) for message in self.messages if message.type == name]

    def health(self) -> Health:
        return Health(connected=not self._is_closed)

    def drain(self) -> int:
        return 0

    def _start(self, messages: Sequence[Outgoing]) -> Callable[[], list[PublishResult]]:
        if self._is_closed:
            raise UsageError("The publisher is closed.")
        results = list(map(self._take, messages))
        return lambda: results

    def _take(self, message: Outgoing) -> PublishResult:
        exchange, routing_key, properties, _ = message
        faults = self._routes.faults(exchange, routing_key, properties.headers) if self._routes else []
        if faults:
            text, reason = faults[0]
            return PublishError(f"The message is refused: {text}.", reason)
        self.messages.append(Message._received(Delivery(*message), "", 1))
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
