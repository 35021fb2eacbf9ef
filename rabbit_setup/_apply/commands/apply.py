"""`apply`."""

from pathlib import Path
from typing import Annotated

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import UsageError
from rabbit_setup._plan.allow_options import AllowOptions
from rabbit_setup._plan.options import Prune, RunOptions, sandbox_ports
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import seconds


def command(
    files: FileOptions,
    options: RunOptions,
    allowed: AllowOptions,
    broker: BrokerOptions,
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Apply a saved plan instead of files.")
    ] = None,
    prune: Prune = False,
    wait: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="Time for a replaced queue's consumers to leave or, if interrupted, to come back.",
        ),
    ] = "0s",
) -> int:
    """Change the broker to match the files, and check the result.

    It shows the plan, and asks first. A change that could harm messages or clients has a hazard, and nothing
    is written until you accept each one with --allow.

    Example: rabbit-setup apply --sandbox  # Try the files on a throwaway broker

    Example: rabbit-setup apply rabbit-setup/ --url https://deploy@mq.example.com --yes
    # Deploy, with the password in RABBIT_SETUP_PASSWORD

    Example: rabbit-setup apply --allow moves-messages=queue/media/thumbnails --wait 2m
    # Replace one queue once its consumers have left, and keep its messages
    """
    from rabbit_setup._apply.commands.run import ApplyCommand
    from rabbit_setup._plan.planning import Goal
    from rabbit_setup._plan.plans import load_plan

    run = ApplyCommand(options, allowed, broker, seconds(wait, "--wait"))
    if plan:
        if prune or files.paths or files.overlay or files.vhost or files.connection:
            raise UsageError(
                "A saved plan is applied whole: give no files, --overlay, --prune, --vhost or --connection."
            )
        return run.recorded(
            "apply",
            lambda: run.of_saved(
                load_plan(plan, variables=files.variables_for_saved_plan(), scope=options.scope)
            ),
        )
    return run.recorded(
        "apply", lambda: run.of_files(files, Goal(prune=prune, sandbox_ports=sandbox_ports(broker)))
    )
