"""`scale`."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import TextOrJson, seconds
from rabbit_setup._terminal.output import EXIT_FAILED, print_json

if TYPE_CHECKING:
    from rabbit_setup._model.resource import Key
    from rabbit_setup._model.topology import Declared

_WORKER = "worker command"


class _SplitAtDashes(TyperGroup):
    """Left to itself, the parser would take the words after `--` for more paths."""

    allow_interspersed_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_WORKER] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


command = typer.Typer(cls=_SplitAtDashes, subcommand_metavar="-- COMMAND...")


@command.callback(invoke_without_command=True)
def scale(
    context: typer.Context,
    files: FileOptions,
    broker: BrokerOptions,
    queue: Annotated[str, typer.Option(metavar="NAME", help="A queue that has `workers` in the files.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what it would start.")] = False,
    wait: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for new workers to consume.")
    ] = "10s",
    log: Annotated[Path | None, typer.Option(metavar="FILE", help="Append the workers' output here.")] = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For locks and logs. Default: ~/.local/state/rabbit-setup."),
    ] = None,
    output_format: TextOrJson = "text",
) -> int:
    """Start as many workers as a queue's backlog calls for.

    It looks once and exits, so run it from cron. It never stops a worker. COMMAND starts one worker.

    Example: rabbit-setup scale --queue thumbnails -- python worker.py
    """
    from rabbit_setup._model.workers import declared_budgets, declared_workers
    from rabbit_setup._monitoring.scaling import Scaler, scaling_json, scaling_text
    from rabbit_setup._terminal.state_folder import state_folder

    worker: list[str] = context.meta[_WORKER]
    if not worker and not dry_run:
        raise UsageError("Give the worker's command after --, such as: -- python worker.py")
    if worker and not shutil.which(worker[0]):
        raise UsageError(
            f"{quoted(worker[0])} is not a program on the PATH. Give it word by word: no shell is used."
        )
    patience = seconds(wait, "--wait")
    # A budget is shared with queues that --vhost leaves out.
    whole = replace(files, connection=None, vhost=None).load()
    key = _find(whole.narrowed(files.connection, files.vhost), queue)
    with broker.sessions({key.connection: whole.connections[key.connection]}) as sessions:
        workers, budgets = declared_workers(whole)[key], declared_budgets(whole)
        scaler = Scaler(sessions[key.connection], key, workers, budgets, state_folder(state_dir))
        scaling = scaler.preview() if dry_run else scaler.run(worker, patience, log)
    if output_format == "json":
        print_json(scaling_json(key, scaling, dry_run))
    else:
        print(scaling_text(key, scaling, dry_run))
    return EXIT_FAILED if scaling.failures else 0


def _find(declared: "Declared", name: str) -> "Key":
    from rabbit_setup._model.workers import declared_workers

    scaled = declared_workers(declared)
    found = [key for key in scaled if key.name == name]
    if not found:
        known = listed(quoted(key.name) for key in scaled) or "none"
        raise UsageError(f"No queue {quoted(name)} has `workers` in the files. Those that do: {known}.")
    if len(found) > 1:
        raise UsageError(f"Several vhosts have a queue {quoted(name)}. Add --vhost or --connection.")
    return found[0]
