"""`status`."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._cli.brokers import BrokerOptions
from rabbit_setup._cli.files import FileOptions
from rabbit_setup._cli.options import TextOrJson, seconds, with_option_groups
from rabbit_setup._cli.output import JSON_FORMAT, print_json
from rabbit_setup._model.errors import BrokerError, UsageError
from rabbit_setup._model.secret import redact

if TYPE_CHECKING:
    from rabbit_setup._ops.monitoring.status import VhostStatus

_CLEAR_SCREEN = "\x1b[H\x1b[2J"


@with_option_groups
def command(
    files: FileOptions,
    broker: BrokerOptions,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it, until Ctrl-C.")] = False,
    interval: Annotated[str, typer.Option(metavar="DURATION", help="The pause when watching.")] = "5s",
    output_format: TextOrJson = "text",
) -> None:
    """Show what each declared queue holds, what waits for a retry, and what is parked.

    Example: rabbit-setup status --vhost media --watch
    """
    from rabbit_setup._ops.monitoring.status import read_status
    from rabbit_setup._render.status import status_json, status_text

    if not (pause := seconds(interval, "--interval")):
        raise UsageError("--interval must be above zero.")
    declared = files.load()
    with broker.sessions(declared.connections) as sessions:
        read = partial(read_status, sessions, declared)
        if watch:
            with suppress(KeyboardInterrupt):
                while True:
                    print(_frame(read, output_format), flush=True)
                    time.sleep(pause)
        elif output_format == "json":
            print_json(status_json(read()))
        else:
            print(status_text(read()))


def _frame(read: "Callable[[], list[VhostStatus]]", output_format: str) -> str:
    """One screen, or one line of JSON. An outage replaces the numbers, and the watch goes on."""
    from rabbit_setup._render.status import status_json, status_text

    try:
        vhosts, failure = read(), None
    except BrokerError as error:
        vhosts, failure = [], redact(str(error))
    now = datetime.now(UTC).isoformat(timespec="seconds")
    if output_format == "json":
        return json.dumps({"format": JSON_FORMAT, "time": now, "error": failure, **status_json(vhosts)})
    return f"{_CLEAR_SCREEN if sys.stdout.isatty() else ''}{now}\n{failure or status_text(vhosts)}\n"
