"""`plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import UsageError
from rabbit_setup._plan.allow_options import AllowOptions
from rabbit_setup._plan.options import (
    Full,
    Prune,
    check_link,
    sandbox_ports,
    show_diagnostics,
    show_plan,
    with_overrides,
)
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import ScopeFile
from rabbit_setup._terminal.output import EXIT_CHANGES_PENDING, EXIT_FAILED, print_json, say
from rabbit_setup._terminal.progress import progress_bar

if TYPE_CHECKING:
    from rabbit_setup._model.plan import Changeset, Drift
    from rabbit_setup._model.topology import Declared
    from rabbit_setup._scope.team_scope import TeamScope


def command(
    files: FileOptions,
    broker: BrokerOptions,
    allowed: AllowOptions,
    prune: Prune = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the plan for `apply --plan`.")
    ] = None,
    against: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Compare with these earlier files, not with a broker."),
    ] = None,
    against_ref: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Compare with the files as they were at this git commit."),
    ] = None,
    drift: Annotated[
        bool,
        typer.Option("--drift", help="Only read, and exit 2 if the broker has moved away from the files."),
    ] = False,
    scope: ScopeFile = None,
    output_format: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--format", help="The form of the output.")
    ] = "text",
    full: Full = False,
    detailed_exitcode: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit 2 if there are changes.")
    ] = False,
) -> int:
    """Show what apply would do. It changes nothing.

    Example: rabbit-setup plan rabbit-setup/ --url https://deploy@mq.example.com --out plan.json
    # Save a plan, to review it and apply it later

    Example: rabbit-setup plan --against-ref main --format markdown
    # Describe a pull request, with no broker

    Example: rabbit-setup plan --drift  # Find what was changed by hand
    """
    from rabbit_setup._model.diagnostic import has_errors
    from rabbit_setup._scope.team_scope import allowance_of, load_scope

    modes = {"--against": against, "--against-ref": against_ref is not None, "--drift": drift, "--out": out}
    if len(given := [flag for flag, value in modes.items() if value]) > 1:
        reason = " Only a plan that can be applied is saved." if out else ""
        raise UsageError(f"{given[0]} and {given[1]} do not go together.{reason}")
    if drift and (prune or scope):
        raise UsageError("--drift plans no write, so it takes neither --prune nor --scope.")
    if out and out.suffix.lower() in (".yml", ".yaml"):
        raise UsageError(
            "A saved plan is JSON, and must not take the place of a topology file. Name it .json."
        )
    limit = load_scope(scope)
    allowance = allowance_of(limit)
    check_link(allowed.allow_file, allowance)
    consent = allowed.consent()
    if against or against_ref is not None:
        from rabbit_setup._plan.earlier_files import earlier_files

        declared = files.load(allowance)
        changeset = _against_files(earlier_files(files, against, against_ref, allowance), declared, limit)
    else:
        declared, changeset = _against_broker(files, broker, limit, prune=prune, drift=drift)
        changeset = with_overrides(changeset, declared.connections, broker)
    if output_format == "json":
        from rabbit_setup._plan.output.as_json import plan_json

        print_json(plan_json(changeset))
    elif output_format == "markdown":
        from rabbit_setup._plan.output.markdown import plan_markdown

        print(plan_markdown(changeset, declared.resources, consent))
    else:
        show_plan(changeset, full=full)
    show_diagnostics(changeset, declared.sources)
    if has_errors(changeset.diagnostics):
        return EXIT_FAILED
    if changeset.drift:
        return _drift_exit_code(changeset, changeset.drift)
    if out:
        _save(changeset, declared, broker, out)
    return EXIT_CHANGES_PENDING if detailed_exitcode and changeset.steps else 0


def _drift_exit_code(changeset: "Changeset", drift: "Drift") -> int:
    if changeset.steps or drift.strays:
        return EXIT_CHANGES_PENDING
    if any(unseen.vhosts for unseen in drift.unseen):
        say('error: A vhost was not checked. Give the login a permission there; the patterns "^$" will do.')
        return EXIT_FAILED
    return 0


def _against_broker(
    files: FileOptions, broker: BrokerOptions, scope: "TeamScope | None", *, prune: bool, drift: bool
) -> "tuple[Declared, Changeset]":
    from rabbit_setup._management.session import Session
    from rabbit_setup._scope.team_scope import allowance_of

    opened = broker.with_files(files, Session.read_objects, allowance_of(scope))
    with opened as (declared, sessions), progress_bar() as report:
        # The planner and the rules load while the broker answers.
        ports = sandbox_ports(broker)
        if drift:
            from rabbit_setup._plan.drift import find_drift

            return declared, find_drift(declared, sessions, ports)
        from rabbit_setup._plan.planning import Goal, make_plan

        goal = Goal(prune=prune, sandbox_ports=ports, scope=scope)
        return declared, make_plan(declared, sessions, goal, report)


def _against_files(earlier: "Declared", declared: "Declared", scope: "TeamScope | None") -> "Changeset":
    from dataclasses import replace

    from rabbit_setup._model.topology import Topology
    from rabbit_setup._plan.plans import compare
    from rabbit_setup._scope.check import files_beyond_scope

    changeset = compare(Topology(earlier), Topology(declared))._changeset
    beyond = files_beyond_scope(scope, declared, {step.key for step in changeset.steps}, earlier.resources)
    return replace(changeset, diagnostics=(*changeset.diagnostics, *beyond))


def _save(changeset: "Changeset", declared: "Declared", broker: BrokerOptions, out: Path) -> None:
    from rabbit_setup._model.connection import ConnectionSettings
    from rabbit_setup._plan.plans import Plan

    # What the command line replaced is not saved, and is given again to apply.
    replaced = broker.overrides().keys()
    connections: dict[str, ConnectionSettings | None] = {
        name: ConnectionSettings(
            name, {k: v for k, v in given.settings.items() if k not in replaced}, given.folders
        )
        if not replaced & {"url", "host", "port"}
        else None
        for name, given in declared.connections.items()
    }
    Plan(changeset, connections).save(out)
    say(f"Saved. Apply it with: rabbit-setup apply --plan {out}")
