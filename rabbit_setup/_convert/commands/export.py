"""The `export` command."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._convert.commands.saving import SaveOptions
from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.output import say

if TYPE_CHECKING:
    from rabbit_setup._convert.selection import Selection


def command(
    saving: SaveOptions,
    files: FileOptions,
    broker: BrokerOptions,
    unmanaged: Annotated[
        bool, typer.Option("--unmanaged", help="Export only what the files in PATH lack.")
    ] = False,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Leave out these queues and exchanges.")
    ] = None,
    declared_by_app: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Mark these queues and exchanges as an application's own."),
    ] = None,
) -> None:
    """Write a broker's topology to files. A plan of those files shows no change.

    Example: rabbit-setup export --url https://deploy@mq.example.com -o rabbit-setup/
    # Write a file for each vhost

    Example: rabbit-setup export rabbit-setup/ --unmanaged  # Print what the broker has and the files lack
    """
    from rabbit_setup._convert.selection import Selection

    selection = Selection(exclude or (), declared_by_app or ())
    (_export_unmanaged if unmanaged else _export)(files, broker, saving, selection)


def _export(files: FileOptions, broker: BrokerOptions, saving: SaveOptions, selection: "Selection") -> None:
    from rabbit_setup._convert.export import export, remarks

    if files.paths or files.overlay or files.var or files.var_file or files.connection:
        raise UsageError("export reads files only with --unmanaged. To name its output, use -o.")
    with broker.sessions() as sessions:
        (session,) = sessions.values()
        written = export(session, selection, vhost=files.vhost, with_secrets=saving.with_secrets)
    saving.save_topology(written, remarks(written))


def _export_unmanaged(
    files: FileOptions, broker: BrokerOptions, saving: SaveOptions, selection: "Selection"
) -> None:
    from rabbit_setup._convert.export import export_unmanaged, remarks

    declared = replace(files, connection=None, vhost=None).load()
    connections = declared.narrowed(files.connection).connections
    if len(connections) > 1:
        names = listed(map(quoted, connections))
        raise UsageError(f"An export is of one cluster. Choose among {names} with --connection.")
    with broker.sessions(connections) as sessions:
        (session,) = sessions.values()
        var_files = files.var_file or []
        written = export_unmanaged(
            session,
            selection,
            declared,
            files.variables,
            var_files,
            vhost=files.vhost,
            with_secrets=saving.with_secrets,
        )
    saving.save_topology(written, remarks(written), beside=[*declared.sources, *map(str, var_files)])
    if not written.layout.tree and not remarks(written):
        say("The files lack nothing that the broker has.")
