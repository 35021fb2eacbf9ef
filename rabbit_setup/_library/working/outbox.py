"""A worker's publishing side. It has its own connection, so that an alarm does not hold up acks."""

import time
from collections.abc import Callable
from contextlib import suppress

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import AccessRefusedError, NoSuchObjectError
from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._amqp.requests import check_exchange, queue_counts, rehearse_publish
from rabbit_setup._amqp.sender import Sender
from rabbit_setup._library.errors import WorkerError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.text import quoted

_STEP_MEMORY_SECONDS = 60


class Outbox:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sender = Sender(connection)
        self._steps: dict[str, tuple[bool, float]] = {}

    def require_ladder(self, queue: str) -> None:
        """Raises WorkerError unless this login can send messages to the queue's ladder."""
        names = LadderNames(queue)
        try:
            self._rehearse(names.resend, "")
            if not self._connection.alarm:
                with suppress(AccessRefusedError):  # some versions tell only those who may configure it
                    queue_counts(self._connection, names.error)
        except NoSuchObjectError as error:
            raise WorkerError(
                f"Queue {quoted(queue)} has nowhere to put failures. Add `error_queue: true` or "
                f"`retry: [1s, 5s, 30s]` to it in the topology file, and apply. {error}"
            ) from None
        except AccessRefusedError as error:
            raise WorkerError(
                f"This user cannot put the failures of queue {quoted(queue)} anywhere. In the topology file, "
                f"the queue needs `error_queue: true` or `retry: [1s, 5s, 30s]`, and the user's permissions "
                f"need `consume: [{quoted(queue)}]`. {error}"
            ) from None

    def require_place(self, exchange: str, routing_key: str) -> None:
        try:
            self._rehearse(exchange, routing_key)
        except (NoSuchObjectError, AccessRefusedError) as error:
            raise WorkerError(f"Failures cannot be parked on exchange {quoted(exchange)}. {error}") from None

    def send(self, copy: Outgoing, keep_waiting: Callable[[], bool]) -> None:
        """Return once the copy is confirmed. It waits through an alarm for as long as `keep_waiting` says."""
        batch = self._sender.send([copy])
        self._connection.outlast_alarm(batch.settled, keep_waiting)
        [error] = batch.outcomes(0)
        if error:
            raise error

    def lacks_step(self, queue: str, step: int) -> bool:
        """For logs and metrics only: the broker parks a copy for a missing step whatever we believe."""
        exchange = LadderNames(queue).step_exchange(step)
        is_missing, expires = self._steps.get(exchange, (False, 0.0))
        if time.monotonic() > expires and not self._connection.alarm:
            try:
                check_exchange(self._connection, exchange)
                is_missing = False
            except BrokerError as error:
                is_missing = isinstance(error, NoSuchObjectError)
            self._steps[exchange] = is_missing, time.monotonic() + _STEP_MEMORY_SECONDS
        return is_missing

    def _rehearse(self, exchange: str, routing_key: str) -> None:
        """Under an alarm the answer stays unknown. The worker starts, since consuming is what ends alarms."""
        if not self._connection.alarm:
            answer = rehearse_publish(self._connection, exchange, routing_key)
            self._connection.outlast_alarm(answer, lambda: False)
            if answer.done() or not self._connection.alarm:
                self._connection.wait(answer, 0)
