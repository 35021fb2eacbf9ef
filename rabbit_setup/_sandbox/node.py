"""One RabbitMQ process, with all of its files in one folder and every listener on loopback."""

import base64
import http.client
import json
import logging
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rabbit_setup._model.errors import RabbitSetupError
from rabbit_setup._sandbox.locks import is_held, locked

_log = logging.getLogger(__name__)

HOST = "127.0.0.1"
LOGIN = "guest:guest"
_START_SECONDS = 240
_STOP_SECONDS = 60
_PLUGINS = (
    "rabbitmq_management",
    "rabbitmq_federation",
    "rabbitmq_federation_management",
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_prometheus",
)
# The +sbwt flags stop an idle node from spinning.
_ERLANG_FLAGS = "+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}"


@dataclass(frozen=True)
class Node:
    name: str
    folder: str
    server: str
    search_path: list[str]
    amqp_port: int
    http_port: int
    prometheus_port: int
    distribution_port: int
    epmd_port: int

    @property
    def url(self) -> str:
        return f"http://{LOGIN}@{HOST}:{self.http_port}"

    @property
    def amqp_url(self) -> str:
        return f"amqp://{LOGIN}@{HOST}:{self.amqp_port}"

    def _file(self, name: str) -> Path:
        return Path(self.folder, name)

    def configure(self, extra: str, plugins: Sequence[str] = ()) -> None:
        Path(self.folder).mkdir(parents=True)
        self._file("enabled_plugins").write_text(f"[{','.join([*_PLUGINS, *plugins])}].\n")
        self._file("rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{self.amqp_port}\n"
            f"management.tcp.ip = {HOST}\n"
            f"management.tcp.port = {self.http_port}\n"
            f"prometheus.tcp.ip = {HOST}\n"
            f"prometheus.tcp.port = {self.prometheus_port}\n"
            f"{extra}\n"
        )

    def environment(self) -> dict[str, str]:
        """What the server and `rabbitmqctl` need. Settings of an installed RabbitMQ are left out."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RABBITMQ_", "ERL_"))}
        return inherited | {
            "PATH": os.pathsep.join([*self.search_path, os.environ.get("PATH", os.defpath)]),
            "HOME": str(Path(self.folder).parent),  # the nodes of a cluster share the cookie there
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self.epmd_port),
            "ERL_CRASH_DUMP_SECONDS": "0",
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(self.distribution_port),
            "RABBITMQ_MNESIA_BASE": str(self._file("data")),
            "RABBITMQ_LOG_BASE": str(self._file("log")),
            "RABBITMQ_PID_FILE": str(self._file("pid")),
            "RABBITMQ_CONFIG_FILE": str(self._file("rabbitmq.conf")),
            "RABBITMQ_CONF_ENV_FILE": str(self._file("rabbitmq-env.conf")),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self._file("advanced.config")),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self._file("enabled_plugins")),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
        }

    def is_running(self) -> bool:
        """The process holds a lock for as long as it lives, so a reused process id cannot mislead us."""
        return is_held(self._file("running.lock"))

    def launch(self) -> None:
        if self.is_running():
            return
        with locked(self._file("running.lock")) as lock, self._file("output.log").open("w") as output:
            os.set_inheritable(lock, True)
            process = os.posix_spawn(
                "/bin/sh",
                # RabbitMQ crashes once its working folder is deleted, so it does not keep the caller's.
                ["sh", "-c", 'cd "$1" && exec "$2"', "sh", self.folder, self.server],
                self.environment(),
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, output.fileno(), 1),
                    (os.POSIX_SPAWN_DUP2, output.fileno(), 2),
                ],
                setsid=True,
            )
            self._file("group").write_text(str(process))

    def overview(self) -> dict[str, Any] | None:
        """The management API's overview, or None while the node does not answer."""
        login = {"Authorization": "Basic " + base64.b64encode(LOGIN.encode()).decode()}
        with (
            suppress(OSError, ValueError, http.client.HTTPException),
            closing(http.client.HTTPConnection(HOST, self.http_port, timeout=10)) as connection,
        ):
            connection.request("GET", "/api/overview?disable_stats=true", headers=login)
            response = connection.getresponse()
            if response.status == 200:
                return dict(json.load(response))
        return None

    def wait_until_ready(self) -> None:
        _log.debug("Waiting for %s to boot", self.name)
        deadline = time.monotonic() + _START_SECONDS
        output = self._file("output.log")
        # The last step of a boot prints this. The management API answers earlier than AMQP does.
        while " completed with " not in output.read_text(errors="replace"):
            if not self.is_running() or time.monotonic() > deadline:
                last_lines = output.read_text(errors="replace").strip().splitlines()[-15:]
                raise RabbitSetupError("\n".join(["RabbitMQ did not start. It said:", *last_lines]))
            time.sleep(0.1)
        while not _accepts(self.amqp_port):
            if not self.is_running() or time.monotonic() > deadline:
                raise RabbitSetupError(f"RabbitMQ does not listen for AMQP. Its log is in {self.folder}.")
            time.sleep(0.1)

    def send(self, number: signal.Signals) -> None:
        if self.is_running():
            with suppress(ProcessLookupError):
                os.killpg(int(self._file("group").read_text()), number)

    def stop(self, number: signal.Signals = signal.SIGKILL) -> None:
        """End the process and keep its data."""
        self.send(number)
        _log.debug("Waiting for %s to stop", self.name)
        deadline = time.monotonic() + _STOP_SECONDS
        while self.is_running():
            if time.monotonic() > deadline:
                raise RabbitSetupError(f"RabbitMQ did not stop. Its log is in {self.folder}.")
            time.sleep(0.05)


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
