"""What `plan`, `apply` and `destroy` share: their options, and showing a plan."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.connection import LOGINS
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._terminal.options import ScopeFile, TextOrJson, Yes
from rabbit_setup._terminal.output import say

if TYPE_CHECKING:
    from rabbit_setup._model.connection import ConnectionSettings
    from rabbit_setup._model.inputs import Allowance
    from rabbit_setup._model.plan import Changeset
    from rabbit_setup._model.topology import Source

Prune = Annotated[
    bool,
    typer.Option("--prune", help="Also delete undeclared objects, where `owns` in the files covers them."),
]
Full = Annotated[bool, typer.Option("--full", help="Also list each generated or undeclared object.")]


@dataclass(frozen=True)
class RunOptions:
    yes: Yes = False
    scope: ScopeFile = None
    output_format: TextOrJson = "text"
    full: Full = False


def sandbox_ports(broker: BrokerOptions) -> frozenset[int] | None:
    if not broker.sandbox:
        return None
    from rabbit_setup._sandbox.sandbox import Sandbox

    return frozenset(node.amqp_port for node in Sandbox().nodes())


def check_link(path: Path | None, allowance: "Allowance | None") -> None:
    """For a file that a pull request brings, and that the loader does not open."""
    from rabbit_setup._files.files import link_guard
    from rabbit_setup._files.problems import Problems
    from rabbit_setup._model.inputs import Inputs

    problems = Problems()
    if path and not link_guard(path, problems, Inputs(allowance))(path):
        raise RefusedError(f"{problems[0].rule}: {problems[0].message} {problems[0].help}")


def with_overrides(
    changeset: "Changeset", connections: "Mapping[str, ConnectionSettings | None]", broker: BrokerOptions
) -> "Changeset":
    """Adds our own variables, where they replaced a part of the files' connections."""
    written = {key for given in connections.values() if given for key in given.settings}
    replacing = [
        f"RABBIT_SETUP_{key.upper()}"
        for key in broker.inherited()
        if key in written or (written and key == "url") or (key in LOGINS and written & LOGINS)
    ]
    return replace(changeset, overridden=tuple(sorted({*changeset.overridden, *replacing})))


def show_diagnostics(changeset: "Changeset", sources: "Mapping[str, Source]") -> None:
    if changeset.diagnostics:
        from rabbit_setup._terminal.diagnostics import diagnostics_text

        sys.stdout.flush()
        say(f"\n{diagnostics_text(changeset.diagnostics, sources)}\n")


def show_plan(changeset: "Changeset", *, full: bool) -> None:
    from rabbit_setup._plan.output.text import plan_lines

    lines = plan_lines(changeset, full=full)
    if not sys.stdout.isatty():
        print("\n".join(line.text for line in lines), flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    Console(soft_wrap=True).print(Text("\n").join(Text(*line) for line in lines))
