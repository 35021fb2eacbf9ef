"""The clients that do not come back to a swapped queue."""

from collections import Counter
from collections.abc import Sequence

from rabbit_setup._kinds.base import Request
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import Client, VhostClients
from rabbit_setup._model.resource import Key


def close_silent(
    session: Session, queue: Key, before: Sequence[Client], consumers: int, refused: list[Client]
) -> list[Client] | None:
    """Some libraries ignore that their consumer was cancelled, but recover from a closed connection.

    Those that the login may not close are added to `refused`.
    """
    now = read_clients(session, queue.vhost)
    back = [consumer.client.connection for consumer in now.of(queue.name)] if consumers else []
    if len(back) != consumers:
        return None  # the list lags
    is_open = {client.connection for client in now.connected}
    closed = []
    for client in dict.fromkeys(before):
        if client.connection in is_open and client.connection not in back:
            try:
                session.client.send(Request("DELETE", ("connections", client.connection)))
                closed.append(client)
            except RejectedError:
                refused.append(client)
    return closed


def still_missing(before: Sequence[Client], now: VhostClients, queue: str) -> list[Client]:
    """A client that has connected again is known by its user, its host and its name."""
    back = [consumer.client for consumer in now.of(queue)]
    same = {client.connection for client in back} & {client.connection for client in before}
    anew = Counter((c.user, c.host, c.name) for c in back if c.connection not in same)
    missing = []
    for client in before:
        if client.connection not in same:
            anew[client.user, client.host, client.name] -= 1
            missing += [client] if anew[client.user, client.host, client.name] < 0 else []
    return missing
