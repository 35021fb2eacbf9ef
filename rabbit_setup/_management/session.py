"""One broker for the length of a run."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from rabbit_setup._kinds.providers import with_providers_marked
from rabbit_setup._kinds.vhost import VHOST
from rabbit_setup._management.client import ApiClient, Result, in_background, in_parallel
from rabbit_setup._management.failures import NotAllowedError, NotFoundError
from rabbit_setup._management.reader import read_cluster, read_ports, read_snapshot, require_absent
from rabbit_setup._management.target import Target
from rabbit_setup._model.clock import Clock
from rabbit_setup._model.connection import DEFAULT_CONNECTION
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Cluster, Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._model.version import Since

if TYPE_CHECKING:
    from rabbit_setup._amqp.connection import Connection


_log = logging.getLogger(__name__)

OWN_CONNECTIONS = "rabbit-setup run"
"""How the names of the connections begin on which we count and move messages."""
_ELECTION_SECONDS = 15

Reading = Callable[["Session", Collection[str]], Result]
"""Reads vhosts whose names may not be checked yet. So it sends only those names that the broker lists."""


class Session:
    """`connection` is the name that the keys of its objects carry."""

    def __init__(self, target: Target, connection: str = DEFAULT_CONNECTION) -> None:
        self.client = ApiClient(target)
        self.connection = connection
        self.clock = Clock()
        self._amqp: dict[str, Connection] = {}
        self._locks: dict[object, threading.Lock] = {}
        self._lists: dict[object, tuple[float, list[dict[str, Any]]]] = {}
        self._leaderless_since: dict[Key, float] = {}
        self._begun: dict[object, Future[Any]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_amqp()
        self.client.close()

    def named(self, connection: str) -> "Session":
        """A session that shares this one's client, and asks the broker afresh."""
        session = copy(self)
        session.connection, session._amqp, session._lists = connection, {}, {}
        session._begun, session._leaderless_since = {}, {}
        vars(session).pop("cluster", None)
        return session

    @cached_property
    def cluster(self) -> Cluster:
        return read_cluster(self.client)

    @property
    def known_cluster(self) -> Cluster | None:
        """None until the broker has answered."""
        return vars(self).get("cluster")

    @cached_property
    def _ports(self) -> dict[str, int]:
        return read_ports(self.client)

    def begin(self, read: Reading[object], vhosts: Collection[str]) -> None:
        """Start the run's first reading now, so that the broker works while we do."""
        if self.client.target.token_command:
            return  # it may ask the user to log in, and would outlive a run that ends before the reading
        if (which := (read, frozenset(vhosts))) not in self._begun:
            self._begun[which] = in_background(lambda: read(self, which[1]))

    def finish(self, read: Reading[Result], vhosts: Collection[str]) -> Result:
        """What was begun serves only once: a later reading must show what has been written since."""
        begun, self._begun = self._begun.get((read, frozenset(vhosts))), {}
        return begun.result() if begun else read(self, vhosts)

    def snapshot(self, vhosts: Collection[str]) -> Snapshot:
        snapshot = self.finish(Session.read_objects, vhosts)
        require_absent(self.client, self.cluster, set(vhosts) - snapshot.vhosts)
        return snapshot

    def read_objects(self, vhosts: Collection[str]) -> Snapshot:
        """The part of `snapshot` that can be begun."""
        read = read_snapshot(self.client, self.connection, self.cluster, vhosts)
        return replace(read, resources=with_providers_marked(read.resources, self.cluster))

    def lock(self, subject: object) -> threading.Lock:
        """For the threads of this run."""
        return self._locks.setdefault(subject, threading.Lock())

    def change_vhost(self, vhost: str, changes: Mapping[str, Any], clients: Iterable[ApiClient] = ()) -> None:
        """Through each of `clients`, or else our own.

        A PUT resets what it leaves out, so that is read first.
        """
        with self.lock(("vhost", vhost)):
            live = VHOST.from_wire(self.connection, self.client.get("vhosts", vhost, query=VHOST.list_query))
            for client in clients or [self.client]:
                client.send(VHOST.put(live.key, {**live.attributes, **changes}))

    def rows(self, *path: str, query: str = "") -> list[dict[str, Any]]:
        """A list as of now. Threads that ask while it is being read share the next reading."""
        asked, which = time.monotonic(), (path, query)
        with self.lock(which):
            if which not in self._lists or self._lists[which][0] <= asked:
                self._lists[which] = time.monotonic(), self.client.rows(*path, query=query)
            return self._lists[which][1]

    def leaderless(self, queues: Collection[Key]) -> list[Key]:
        """Those that stay without a leader.

        After a restart or the loss of a node, an election is under way. So it is given time, once a run.
        """
        since = self._leaderless_since
        while True:
            found, now = self.leaderless_now(queues), self.clock.now()
            for key in set(queues).difference(found):
                since.pop(key, None)
            waited = [now - since.setdefault(key, now) for key in found]
            if all(seconds >= _ELECTION_SECONDS for seconds in waited):
                return found
            self.clock.wait(0.5, "for a quorum queue to elect a leader")

    def leaderless_now(self, queues: Collection[Key]) -> list[Key]:
        """Those that are listed like any other but take no message. Older brokers do not say."""
        vhosts = {key.vhost for key in queues}
        if self.cluster.version < Since.LEADER_HEALTH_CHECK or not vhosts:
            return []
        is_many = len(vhosts) > 1 and self.cluster.grants("administrator")
        scopes = [("all-vhosts",)] if is_many else [("vhost", vhost) for vhost in vhosts]

        def check(scope: tuple[str, ...]) -> list[dict[str, str]]:
            try:
                return list(
                    self.client.health("quorum-queues-without-elected-leaders", *scope).get("queues", ())
                )
            except (NotAllowedError, NotFoundError):
                return []

        found = {(row["virtual_host"], row["name"]) for rows in in_parallel(check, scopes) for row in rows}
        return [key for key in queues if (key.vhost, key.name) in found]

    def amqp(self, vhost: str) -> "Connection":
        """The run's connection to a vhost. If it fails it is not reopened: its locks are gone with it."""
        with self.lock(vhost):
            if vhost not in self._amqp:
                self._amqp[vhost] = self.open_amqp(vhost, "run")
            return self._amqp[vhost]

    def close_amqp(self, *vhosts: str) -> None:
        """By default, to every vhost."""
        for vhost in vhosts or list(self._amqp):
            if connection := self._amqp.pop(vhost, None):
                connection.close()

    def open_amqp(self, vhost: str, purpose: str) -> "Connection":
        """Raises BrokerError if there is no access, or if the address leads to another cluster."""
        from rabbit_setup._amqp.connection import Connection
        from rabbit_setup._amqp.endpoint import Endpoint

        target, cluster = self.client.target, self.cluster
        url = target.lasting_amqp_url(vhost, {} if target.amqp_url else self._ports)
        is_tls = (url() if callable(url) else url).startswith("amqps:")
        files = {"ca_file": target.ca_file, "cert_file": target.cert_file, "key_file": target.key_file}
        endpoint = Endpoint(url, **files) if is_tls else Endpoint(url)
        connection = Connection(endpoint, name=f"rabbit-setup {purpose}", timeout=target.timeout)
        found = str(connection.server_properties.get("cluster_name"))
        # Unless a cluster has been given a name, each node reports its own.
        if found != cluster.name and not self.shares_a_probe(connection, vhost):
            connection.close()
            raise BrokerError(
                f"{endpoint} is the cluster {quoted(found)}, but {target.url} is {quoted(cluster.name)}. "
                "Give the right address with --amqp-url."
            )
        return connection

    def shares_a_probe(self, connection: "Connection", vhost: str) -> bool:
        """Whether the connection is proven to lead to our cluster. Two clusters can have one name."""
        from rabbit_setup._amqp.requests import delete_queue, take_lock

        name = f"{MOVE_PREFIX}{secrets.token_hex(8)}.lock"
        try:
            take_lock(connection, name)
            is_shared = self.shows_queue(vhost, name)
            delete_queue(connection, name)
        except BrokerError:
            return False
        return is_shared

    def shows_queue(self, vhost: str, name: str) -> bool:
        """For a queue just made over AMQP, this proves that both addresses lead to one cluster."""
        _log.debug("Waiting for the management API to show the queue %s", quoted(name))
        for pause in (0, 0.2, 0.5, 1, 2):
            self.clock.wait(pause, "for the new queue to be listed")
            with suppress(NotFoundError):
                return bool(self.client.get("queues", vhost, name, query="disable_stats=true&columns=name"))
        return False
