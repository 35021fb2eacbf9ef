"""Delete a queue, unless it turns out to be in use."""

from rabbit_setup._kinds.base import Request
from rabbit_setup._kinds.queue import CLASSIC, QUEUE
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._management.journal import RolledBackError, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.text import counted, quoted


def delete_queue(
    session: Session, queue: Resource, *, may_lose: bool = False, may_drop: bool = False
) -> None:
    """Raises RolledBackError, with the queue intact, if it is in use or not empty after all."""
    name = quoted(queue.key.name)
    if queue["type"] == CLASSIC or (may_lose and may_drop):
        # The broker's own conditions work on classic queues only.
        conditions = [
            text
            for text, wanted in (("if-empty=true", not may_lose), ("if-unused=true", not may_drop))
            if wanted
        ]
        try:
            session.client.send(Request("DELETE", QUEUE.path(queue.key), query="&".join(conditions)))
        except RejectedError as error:
            raise RolledBackError(f"{name} was not deleted. {error}") from None
        return
    from rabbit_setup._amqp import counts, requests

    try:
        connection = session.amqp(queue.key.vhost)
    except BrokerError:
        if not may_lose:
            raise
        # Without AMQP, the statistics that were just checked are all that is known of its consumers.
        delete(session.client, [queue])
        return
    ready, consumers = counts.sure_counts(connection, queue.key.name)
    if (ready and not may_lose) or (consumers and not may_drop):
        raise RolledBackError(
            f"{name} now has {counted(ready, 'message')} and {counted(consumers, 'consumer')}."
        )
    if (lost := requests.delete_queue(connection, queue.key.name)) and not may_lose:
        raise BrokerError(f"{counted(lost, 'message')} reached {name} as it was deleted, and went with it.")
