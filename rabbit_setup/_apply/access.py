"""A session's AMQP connections, one per vhost, opened when first needed."""

import threading
from typing import TYPE_CHECKING, Self

from rabbit_setup._management.session import Session

if TYPE_CHECKING:
    from rabbit_setup._amqp.connection import Connection

PURPOSE = "apply"


class Access:
    """A connection is never reopened: the locks that it held are gone with it."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.client = session.client
        self._connections: dict[str, Connection] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._connections.values():
            connection.close()

    def amqp(self, vhost: str) -> "Connection":
        with self._lock:
            if vhost not in self._connections:
                self._connections[vhost] = self.session.open_amqp(vhost, PURPOSE)
            return self._connections[vhost]
