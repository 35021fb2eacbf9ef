"""The `rabbit-setup` command: arguments in, an exit code out. Each command lives with its feature."""

import atexit
import gc
import sys
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from rabbit_setup._cli.commands import COMMANDS
from rabbit_setup._cli.signatures import as_command, as_commands
from rabbit_setup._model.errors import RabbitSetupError, TopologyError, UsageError
from rabbit_setup._model.secret import redact
from rabbit_setup._terminal.output import EXIT_FAILED, EXIT_USAGE, inert_output, say

_NAGIOS_UNKNOWN = 3


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rabbit-setup {version('rabbit-setup')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """RabbitMQ topology as YAML: lint it, plan it, apply it, and lose no message.

    Example: rabbit-setup init && rabbit-setup apply --sandbox  # Try a starter file on a throwaway broker

    Example: rabbit-setup export --url https://admin@mq.example.com -o rabbit-setup/
    # Start from a broker that you already run
    """


class _Root(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _use_our_help(self)


def _use_our_help(command: Any) -> None:
    command.get_help = partial(_help_page, command)
    for subcommand in getattr(command, "commands", {}).values():
        _use_our_help(subcommand)


def _help_page(command: Any, context: Any) -> str:
    from rabbit_setup._cli.help import help_page

    return help_page(command, context)


def build_app(first_argument: str | None = None) -> typer.Typer:
    """The application. If the first argument names a command, only that one is imported."""
    app = typer.Typer(cls=_Root, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        command = import_module(f"rabbit_setup.{COMMANDS[name]}").command
        if isinstance(command, typer.Typer):
            app.add_typer(as_commands(command), name=name)
        else:
            app.command(name)(as_command(command))
    return app


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit code."""
    # The standard output of `work` is that of the user's own code.
    with inert_output(leaves_stdout=arguments[:1] == ["work"]):
        return _run(arguments)


def _run(arguments: list[str]) -> int:
    app = build_app(arguments[0] if arguments else None)
    try:
        return int(app(args=arguments or ["--help"], prog_name="rabbit-setup", standalone_mode=False) or 0)
    except typer.Abort:
        say("Stopped.")
        return EXIT_FAILED
    except typer.TyperException as error:
        # typer would exit 2, which CI reads as "changes pending".
        say(f"error: {redact(_usage_fault(error))}")
        return _NAGIOS_UNKNOWN if arguments[0] == "check" else EXIT_USAGE
    except TopologyError as error:
        say(redact(str(error)))  # each finding has its place and says "error" itself
        return EXIT_FAILED
    except RabbitSetupError as error:
        say(f"error: {redact(str(error))}")
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILED
    except BrokenPipeError:
        return EXIT_FAILED
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        return EXIT_FAILED


def _usage_fault(error: typer.TyperException) -> str:
    message = error.format_message().replace("Value error, ", "")
    context = getattr(error, "ctx", None)
    if context and (commands := getattr(context.command, "commands", None)):
        of_all = f"Choose one of {', '.join(commands)}. " if context.parent else ""
        return f"{message}\n{of_all}Run `{context.command_path} --help` to see what each command does."
    return f"{message}\nAdd --help to see the options."


def main() -> None:
    # `work` runs the user's code, and gets an ordinary interpreter.
    if sys.argv[1:2] != ["work"]:
        # A topology is many small objects with no cycles, and searching them would take a third of the time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        # A thread that talks to the broker waits this long for its turn, after each step of a request.
        sys.setswitchinterval(0.0005)
        # httpx would import its own command line, with click, rich and pygments, wherever click is installed.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    sys.exit(run(sys.argv[1:]))
