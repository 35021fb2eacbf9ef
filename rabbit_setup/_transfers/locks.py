"""A queue is moved by one run at a time. Its lock is an exclusive queue, which goes when the process does."""

from collections.abc import Collection
from contextlib import suppress

from rabbit_setup._amqp.errors import AccessRefusedError, DeniedError, LockedError
from rabbit_setup._amqp.requests import delete_queue, take_lock
from rabbit_setup._generated.holding import Holding
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.journal import PARALLEL_WRITES, RolledBackError
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._routing.patterns import escape

_LOCK_SECONDS = 3
"""The lock of a run that was just killed takes a moment to go."""


class Locks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._held: set[Key] = set()

    def take(self, queues: Collection[Key]) -> None:
        wanted = [queue for queue in queues if queue not in self._held]
        in_parallel(self._take, wanted, PARALLEL_WRITES)
        # Two clusters can have one name.
        for queue in {queue.vhost: queue for queue in wanted}.values():
            if not self._session.shows_queue(queue.vhost, Holding(queue).lock.name):
                raise RolledBackError("The AMQP address leads to another cluster. Give the right --amqp-url.")

    def release(self) -> None:
        """A closed connection loses its queues only a moment later, when the next run may have begun."""
        with suppress(BrokerError):
            in_parallel(self._release, list(self._held), PARALLEL_WRITES)

    def _release(self, queue: Key) -> None:
        self._held.discard(queue)
        delete_queue(self._session.amqp(queue.vhost), Holding(queue).lock.name)

    def _take(self, queue: Key) -> None:
        clock, name = self._session.clock, quoted(queue.name)
        deadline = clock.now() + _LOCK_SECONDS
        while queue not in self._held:
            try:
                take_lock(self._session.amqp(queue.vhost), Holding(queue).lock.name)
                self._held.add(queue)
            except LockedError:
                if clock.now() > deadline:
                    raise RolledBackError(f"Another apply is moving {name}. Let it finish.") from None
                clock.wait(0.2, f"for the lock of {name}")
            except AccessRefusedError:
                cure = f"Add ^{escape(MOVE_PREFIX)} to its configure, write and read patterns."
                raise RolledBackError(
                    f"The login may not make the queues that moving {name} takes. {cure}"
                ) from None
            except DeniedError as error:
                raise RolledBackError(f"{name} cannot be locked. {error}") from None
