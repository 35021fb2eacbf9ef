"""A queue can be moved only while nobody consumes it, and by one run at a time."""

import time

from rabbit_setup._amqp.errors import AccessRefusedError, DeniedError, LockedError
from rabbit_setup._amqp.requests import take_lock
from rabbit_setup._apply import clients
from rabbit_setup._apply.access import Access
from rabbit_setup._apply.census import QUIET_SECONDS, Census
from rabbit_setup._apply.journal import Progress, UndoneError
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._plan.holding import Holding
from rabbit_setup._routing.patterns import escape

_LOCK_SECONDS = 3
"""The lock of a run that was just killed takes a moment to go."""


def lock(access: Access, queue: Key) -> None:
    """Hold an exclusive queue, which goes when this process does."""
    key, deadline = Holding(queue).lock, time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            take_lock(access.amqp(queue.vhost), key.name)
            break
        except LockedError:
            if time.monotonic() > deadline:
                raise UndoneError(
                    f"Another apply is replacing {quoted(queue.name)}. Let it finish."
                ) from None
            time.sleep(0.2)
        except AccessRefusedError:
            cure = f"Add ^{escape(MOVE_PREFIX)} to its configure, write and read patterns."
            raise UndoneError(
                f"The login may not make the holding queues for {quoted(queue.name)}. {cure}"
            ) from None
        except DeniedError as error:
            raise UndoneError(f"No holding queue can be made for {quoted(queue.name)}. {error}") from None
    # Two clusters can have one name.
    if not access.session.shows_queue(key.vhost, key.name):
        raise UndoneError("The AMQP address leads to another cluster. Give the right --amqp-url.")


def await_vacancy(access: Access, queue: Resource, deadline: float, progress: Progress) -> None:
    """Raises UndoneError if the queue still has consumers or unacknowledged messages at the deadline."""
    census, name = Census(access), quoted(queue.key.name)
    stale_until = None
    while True:
        load = census.look([queue])[queue.key]
        if load.no_amqp:
            raise UndoneError(f"Moving {name} needs AMQP: {load.no_amqp}.")
        if not load.consumers and not load.unacknowledged:
            return
        now = time.monotonic()
        if load.consumers and now >= deadline:
            who = clients.consumers_of(access.client, queue.key)
            cure = "Stop them, or add --wait DURATION."
            raise UndoneError(f"{name} has {counted(load.consumers, 'consumer')}: {who}. {cure}")
        if not load.consumers:
            # The count of a quorum queue may still be that of consumers who have left.
            stale_until = stale_until or now + (0 if load.is_exact else 2 * QUIET_SECONDS)
            if now >= max(deadline, stale_until):
                raise unacknowledged_refusal(access, queue.key, load.unacknowledged or 0)
        progress(f"Waiting for the consumers of {name} to leave", 0, 0)
        time.sleep(0.5)


def unacknowledged_refusal(access: Access, queue: Key, count: int) -> UndoneError:
    who = clients.holders_of_messages(access.client, queue.vhost)
    held = counted(count, "unacknowledged message")
    return UndoneError(f"{quoted(queue.name)} has {held}. In this vhost, messages are held by: {who}.")
