"""A sandbox: one node or a cluster, remembered in a folder between commands."""

import json
import os
import random
import secrets
import shutil
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rabbit_setup._model.errors import RabbitSetupError
from rabbit_setup._sandbox.install import cache_folder, find_server
from rabbit_setup._sandbox.locks import locked
from rabbit_setup._sandbox.node import HOST, Node

HOME_VARIABLE = "RABBIT_SETUP_SANDBOX_HOME"
_STATE_FORMAT = 1
_EPMD_KILL_REQUEST = b"\x00\x01k"


def free_ports() -> Iterator[int]:
    """Ports below the range of outgoing connections, so that a restarted node gets its own back."""
    for port in random.SystemRandom().sample(range(16_000, 32_000), 1_000):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        yield port


class Sandbox:
    def __init__(self, home: Path | None = None) -> None:
        self.home = (home or Path(os.environ.get(HOME_VARIABLE) or cache_folder() / "sandbox")).absolute()
        self._folder = self.home / "broker"
        self._state = self._folder / "sandbox.json"
        self._lock = self.home / "sandbox.lock"

    def nodes(self) -> list[Node]:
        """The nodes, running or not. Empty if the sandbox is down."""
        if not self._state.exists():
            return []
        return [Node(**node) for node in json.loads(self._state.read_text())["nodes"]]

    def up(
        self,
        version: str | None = None,
        *,
        nodes: int | None = None,
        server: Path | None = None,
        config: str = "",
        plugins: Sequence[str] = (),
        say: Callable[[str], None] = lambda _: None,
    ) -> list[Node]:
        """Start whatever is not running, and wait until it answers. `config` adds to rabbitmq.conf."""
        with locked(self._lock):
            members = self.nodes()
            is_new = not members
            if is_new:
                members = self._create(find_server(version, server, say), nodes or 1, config, plugins)
            if not all(node.is_running() for node in members):
                say("Starting RabbitMQ")
            try:
                _start(members, one_by_one=is_new)
            except BaseException:
                if is_new:
                    self._remove()
                raise
            if not is_new:
                _check_is_as_asked(members, version, nodes)
            return members

    def down(self) -> bool:
        """Stop the broker and delete its data. False if there was none."""
        with locked(self._lock):
            existed = self._state.exists()
            self._remove()
            return existed

    def _create(
        self, server_and_path: list[Path], count: int, config: str, plugins: Sequence[str]
    ) -> list[Node]:
        server, *search_path = map(str, server_and_path)
        shutil.rmtree(self._folder, ignore_errors=True)
        ports = free_ports()
        epmd_port = next(ports)
        token = secrets.token_hex(3)
        members = [
            Node(
                name=f"sandbox-{token}-{number}@localhost",
                folder=str(self._folder / f"node-{number}"),
                server=server,
                search_path=search_path,
                amqp_port=next(ports),
                http_port=next(ports),
                prometheus_port=next(ports),
                distribution_port=next(ports),
                epmd_port=epmd_port,
            )
            for number in range(1, count + 1)
        ]
        for number, node in enumerate(members, 1):
            # A node that knew of later ones would wait a long time for them before it boots.
            node.configure("\n".join([*_cluster_settings(members[:number]), config]), plugins)
        self._state.write_text(json.dumps({"format": _STATE_FORMAT, "nodes": list(map(asdict, members))}))
        return members

    def _remove(self) -> None:
        members = self.nodes()
        was_running = any(node.is_running() for node in members)
        for node in members:
            node.stop()
        if was_running:
            # Erlang started this name server for us, on a port that is ours while a node runs.
            with suppress(OSError), socket.create_connection((HOST, members[0].epmd_port), 2) as epmd:
                epmd.sendall(_EPMD_KILL_REQUEST)
                epmd.recv(8)
        shutil.rmtree(self._folder, ignore_errors=True)


def _cluster_settings(members: list[Node]) -> list[str]:
    if len(members) == 1:
        return []
    peers = [f"cluster_formation.classic_config.nodes.{i} = {node.name}" for i, node in enumerate(members, 1)]
    return ["cluster_formation.peer_discovery_backend = classic_config", *peers]


def _start(members: list[Node], *, one_by_one: bool) -> None:
    """New nodes join one by one. Restarted ones wait for each other, so they must start together."""
    for node in members:
        node.launch()
        if one_by_one:
            node.wait_until_ready()
    for node in members:
        node.wait_until_ready()


def _check_is_as_asked(members: list[Node], version: str | None, count: int | None) -> None:
    cure = "Run `rabbit-setup sandbox down` first; that deletes its data."
    if count is not None and count != len(members):
        raise RabbitSetupError(f"A sandbox with another number of nodes ({len(members)}) is running. {cure}")
    running = (members[0].overview() or {}).get("rabbitmq_version") if version else None
    if running and not f"{running}.".startswith(f"{version}."):
        raise RabbitSetupError(f"A sandbox with RabbitMQ {running} is running. {cure}")
