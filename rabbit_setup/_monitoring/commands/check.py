"""`check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import RabbitSetupError
from rabbit_setup._model.secret import redact
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import TextOrJson
from rabbit_setup._terminal.output import print_json

if TYPE_CHECKING:
    from rabbit_setup._monitoring.results import AlertResult


def command(
    files: FileOptions,
    broker: BrokerOptions,
    state_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where max_silence keeps its counts. Default: ~/.local/state/rabbit-setup."
        ),
    ] = None,
    output_format: TextOrJson = "text",
) -> int:
    """Check the broker against the `alerts` in the files.

    It exits as a Nagios plugin does: 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN.

    Example: rabbit-setup check rabbit-setup/ --timeout 5s
    """
    from rabbit_setup._monitoring.nagios import findings_json, findings_text, nagios_line
    from rabbit_setup._monitoring.results import State, overall

    try:
        findings = _evaluate(files, broker, state_dir)
    except Exception as error:  # a crash would exit 1, which Nagios reads as a mere warning
        reason = redact(str(error) if isinstance(error, RabbitSetupError | OSError) else repr(error))
        if output_format == "json":
            print_json({**findings_json([]), "error": reason})
        else:
            print(nagios_line(State.UNKNOWN, reason))
        return State.UNKNOWN
    if output_format == "json":
        print_json(findings_json(findings))
    else:
        print(findings_text(findings))
    return overall(findings)


def _evaluate(files: FileOptions, broker: BrokerOptions, state_dir: Path | None) -> "list[AlertResult]":
    from rabbit_setup._monitoring.alerts import check_alerts
    from rabbit_setup._terminal.state_folder import state_folder

    declared = files.read()
    if faults := [diagnostic for diagnostic in declared.diagnostics if diagnostic.severity == "error"]:
        raise RabbitSetupError(f"The files cannot be used: {faults[0]}")
    declared = declared.narrowed(files.connection, files.vhost)
    with broker.sessions(declared.connections) as sessions:
        return check_alerts(sessions, declared, state_folder(state_dir))
