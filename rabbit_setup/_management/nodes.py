"""Reach every node of a cluster through the management API, for a setting that each node keeps by itself."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from rabbit_setup._management.client import ApiClient, in_parallel
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.text import listed, printable

_TRIES_A_NODE = 15
"""A balancer that picks at random then misses a node about once in ten million times."""
_NODE_TIMEOUT = 3
_WHO = "disable_stats=true&columns=rabbitmq_version,node"


@dataclass(frozen=True)
class Door:
    """A way to one node, or to all behind a load balancer."""

    nodes: Sequence[str]
    clients: Sequence[ApiClient]
    """Send a request through each of these to reach all those nodes."""


class Nodes:
    def __init__(self, session: Session) -> None:
        """Raises BrokerError, which completes "…, since", if a node is out of reach."""
        self._session = session
        self._opened: list[ApiClient] = []
        rows = session.client.rows("nodes", query="columns=name,running")
        if stopped := [printable(row["name"]) for row in rows if not row.get("running")]:
            raise BrokerError(f"the node {listed(stopped)} is not running")
        self._names = [row["name"] for row in rows]

    def close(self) -> None:
        for client in self._opened:
            client.close()

    def doors(self) -> Iterator[list[Door]]:
        """The ways to reach them all: through the address that we were given, and then through their own."""
        if len(self._names) == 1:
            yield [Door(self._names, [self._session.client])]
            return
        target = self._session.client.target
        anew = self._open(headers={**target.headers, "Connection": "close"})
        tries = [anew] * (_TRIES_A_NODE * len(self._names))
        if set(in_parallel(_node_of, tries)) == set(self._names):
            yield [Door(self._names, tries)]
        direct = dict(zip(self._names, in_parallel(self._direct, self._names), strict=True))
        if missing := [printable(name) for name, client in direct.items() if not client]:
            raise BrokerError(f"the management API of the node {listed(missing)} is out of reach")
        yield [Door([name], [client]) for name, client in direct.items() if client]

    def _direct(self, node: str) -> ApiClient | None:
        """At the host in its name, and the port that it lists."""
        given = urlsplit(self._session.client.target.url)
        host = node.partition("@")[2]
        host = given.hostname or host if host == "localhost" else host
        overview = self._session.client.get("overview", query="columns=rabbitmq_version,listeners")
        for row in overview.get("listeners", ()):
            if (row.get("node"), row.get("protocol")) == (node, given.scheme):
                url = given._replace(netloc=f"{f'[{host}]' if ':' in host else host}:{row['port']}").geturl()
                with suppress(BrokerError):
                    # The headers are for a proxy, which is not on this way.
                    if _node_of(client := self._open(url=url, headers={}, timeout=_NODE_TIMEOUT)) == node:
                        return client
        return None

    def _open(self, *, headers: Mapping[str, str], url: str = "", timeout: float = 0) -> ApiClient:
        target = self._session.client.target
        client = ApiClient(
            replace(target, headers=headers, url=url or target.url, timeout=timeout or target.timeout)
        )
        self._opened.append(client)
        return client


def _node_of(client: ApiClient) -> str:
    return str(client.get("overview", query=_WHO).get("node"))
