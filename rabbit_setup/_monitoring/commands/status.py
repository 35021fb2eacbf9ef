"""`status`."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import BrokerError, UsageError
from rabbit_setup._model.secret import redact
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import TextOrJson, seconds
from rabbit_setup._terminal.output import JSON_FORMAT, print_json

if TYPE_CHECKING:
    from rabbit_setup._management.session import Session
    from rabbit_setup._model.clients import VhostClients
    from rabbit_setup._model.resource import Key
    from rabbit_setup._model.topology import Declared
    from rabbit_setup._monitoring.status import VhostStatus

_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def command(
    files: FileOptions,
    broker: BrokerOptions,
    clients: Annotated[
        bool, typer.Option("--clients", help="Also show who consumes and publishes. It needs no files.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it, until Ctrl-C.")] = False,
    interval: Annotated[str, typer.Option(metavar="DURATION", help="The pause when watching.")] = "5s",
    output_format: TextOrJson = "text",
) -> None:
    """Show each queue's backlog, retries and failed messages.

    Example: rabbit-setup status --vhost media --watch  # Watch the queues of one vhost

    Example: rabbit-setup status --url https://admin@mq.example.com --clients  # See who is connected
    """
    from rabbit_setup._monitoring.status import list_queues

    if not (pause := seconds(interval, "--interval")):
        raise UsageError("--interval must be above zero.")
    with ExitStack() as stack:
        # A watch begins nothing: while one connection is down, the reading of another would grow stale.
        if watch or clients:
            declared = files.load_if_any() if clients else files.load()
            sessions = stack.enter_context(broker.sessions(declared.connections if declared else None))
        else:
            declared, sessions = stack.enter_context(broker.with_files(files, list_queues))
        read = partial(_read, sessions, declared, files.vhost, clients)
        if watch:
            with suppress(KeyboardInterrupt):
                while True:
                    print(_frame(read, output_format), flush=True)
                    time.sleep(pause)
        elif output_format == "json":
            print_json(read().json())
        else:
            print(read().text())


class _Reading(NamedTuple):
    vhosts: "list[VhostStatus] | None"
    """None with no files."""
    clients: "dict[Key, VhostClients] | None" = None

    def text(self) -> str:
        from rabbit_setup._monitoring.status_output import clients_text, status_text

        queues = "" if self.vhosts is None else status_text(self.vhosts)
        return (
            "\n\n".join(filter(None, [queues, clients_text(self.clients or {})]))
            or "There is no vhost that this login may see."
        )

    def json(self) -> dict[str, object]:
        from rabbit_setup._monitoring.status_output import clients_json, status_json

        clients = {} if self.clients is None else {"clients": clients_json(self.clients)}
        return {**status_json(self.vhosts or []), **clients}


def _read(
    sessions: "dict[str, Session]", declared: "Declared | None", vhost: str | None, with_clients: bool
) -> _Reading:
    from rabbit_setup._monitoring.status import clients_by_vhost, live_vhosts, read_status

    if declared is None:
        (session,) = sessions.values()
        return _Reading(None, clients_by_vhost(sessions, live_vhosts(session, vhost)))
    vhosts = read_status(sessions, declared)
    return _Reading(vhosts, clients_by_vhost(sessions, (v.key for v in vhosts)) if with_clients else None)


def _frame(read: Callable[[], _Reading], output_format: str) -> str:
    """One screen, or one line of JSON. An outage replaces the numbers, and the watch goes on."""
    try:
        reading, failure = read(), None
    except BrokerError as error:
        reading, failure = _Reading([]), redact(str(error))
    now = datetime.now(UTC).isoformat(timespec="seconds")
    if output_format == "json":
        return json.dumps({"format": JSON_FORMAT, "time": now, "error": failure, **reading.json()})
    return f"{_CLEAR_SCREEN if sys.stdout.isatty() else ''}{now}\n{failure or reading.text()}\n"
