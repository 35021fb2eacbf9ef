"""The `convert` command."""

from typing import Annotated, Literal

import typer

from rabbit_setup._convert.commands.saving import SaveOptions, say_notes
from rabbit_setup._model.errors import TopologyError, UsageError
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.output import EXIT_FAILED, say


def command(
    files: FileOptions,
    saving: SaveOptions,
    to: Annotated[
        Literal["yaml", "definitions"],
        typer.Option(help="What to write: topology files, or RabbitMQ's definitions JSON."),
    ] = "yaml",
) -> int:
    """Convert another tool's files to topology files, or back. It needs no broker.

    It reads definitions JSON, topology operator manifests, and the YAML of Symfony Messenger,
    RabbitMqBundle and rabbit-mq-admin-toolkit.
    Where the input names no vhost, or is the toolkit's, --vhost gives the name.

    Example: rabbit-setup convert definitions.json -o rabbit-setup.yml  # From the broker's own export

    Example: rabbit-setup convert rabbit-setup/ --to definitions -o definitions.json
    # To a file that the broker can import
    """
    try:
        (_to_yaml if to == "yaml" else _to_definitions)(files, saving)
    except TopologyError as error:
        say_notes(error.diagnostics, has_failed=True)
        return EXIT_FAILED
    return 0


def _to_yaml(files: FileOptions, saving: SaveOptions) -> None:
    from rabbit_setup._convert.conversion import convert, read_documents
    from rabbit_setup._files.variable_maps import values_in

    if not files.paths:
        raise UsageError("Name the file to convert, as in: rabbit-setup convert definitions.json")
    if files.overlay:
        raise UsageError("--overlay is for topology files, and so for --to definitions.")
    variables = values_in(files.var_file or ()) | files.variables
    documents, skipped = read_documents(list(files.paths))
    if skipped:
        say(f"warning: Skipped JSON that holds no definitions: {listed(map(quoted, skipped))}.")
    saving.save_topology(
        convert(
            documents,
            vhost=files.vhost,
            connection=files.connection,
            variables=variables,
            with_secrets=saving.with_secrets,
        )
    )


def _to_definitions(files: FileOptions, saving: SaveOptions) -> None:
    from rabbit_setup._convert.boot_file import check_bootable, definitions_text
    from rabbit_setup._model.diagnostic import has_errors

    if saving.folder:
        raise UsageError("Definitions are one file. Give -o a name such as definitions.json.")
    declared = files.load()
    if len(declared.connections) > 1:
        names = listed(map(quoted, declared.connections))
        raise UsageError(f"Definitions are for one cluster. Choose among {names} with --connection.")
    problems = check_bootable(declared, with_secrets=saving.with_secrets)
    if has_errors(problems):
        raise TopologyError(problems)
    saving.save_text(definitions_text(declared))
    say_notes([*declared.diagnostics, *problems])
