"""The clients that do not come back to a swapped queue."""

from collections import Counter
from collections.abc import Sequence

from rabbit_setup._kinds.base import Request
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import Client, VhostClients, named
from rabbit_setup._model.resource import Key


class CancelledClients:
    """Those that consumed the queue when it was deleted, as far as the broker listed them."""

    def __init__(self, session: Session, queue: Key) -> None:
        self._session, self._queue = session, queue
        self.known: list[Client] = []
        self.closed: list[Client] = []
        self._not_closed: list[Client] = []

    def note(self, consumers: int) -> None:
        if consumers > len(self.known):
            listed = read_clients(self._session, self._queue.vhost).of(self._queue.name)
            self.known = [consumer.client for consumer in listed]

    def close_silent(self, consumers: int) -> bool:
        """Some libraries ignore that their consumer was cancelled, but recover from a closed connection.

        False if the broker's list does not yet show who is back.
        """
        now = read_clients(self._session, self._queue.vhost)
        back = [consumer.client.connection for consumer in now.of(self._queue.name)] if consumers else []
        if len(back) != consumers:
            return False
        is_open = {client.connection for client in now.connected}
        for client in dict.fromkeys(self.known):
            if client.connection in is_open and client.connection not in back:
                try:
                    self._session.client.send(Request("DELETE", ("connections", client.connection)))
                    self.closed.append(client)
                except RejectedError:
                    self._not_closed.append(client)
        return True

    def to_restart(self) -> str:
        """A further sentence, or nothing."""
        stuck = self._not_closed
        return f" The login may not close {named(stuck)}, so restart those." if stuck else ""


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
