"""`destroy`."""

from typing import Annotated

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._plan.allow_options import AllowOptions
from rabbit_setup._plan.options import RunOptions
from rabbit_setup._terminal.file_options import FileOptions


def command(
    files: FileOptions,
    options: RunOptions,
    allowed: AllowOptions,
    broker: BrokerOptions,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="Delete only this object, given as kind/vhost/name."),
    ] = None,
) -> int:
    """Delete what the files declare. A vhost that holds anything else stays.

    Example: rabbit-setup destroy --sandbox  # Delete all that the files declare from the sandbox

    Example: rabbit-setup destroy --only queue/media/thumbnails --allow interrupts-publishers
    # Delete the queue thumbnails in the vhost media
    """
    from rabbit_setup._apply.commands.run import ApplyCommand
    from rabbit_setup._plan.planning import Goal

    run = ApplyCommand(options, allowed, broker)
    return run.recorded("destroy", lambda: run.of_files(files, Goal(destroy=True, only=only or None)))
