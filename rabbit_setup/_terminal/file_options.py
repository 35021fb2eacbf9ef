"""The options of every command that reads topology files."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._terminal.options import pairs
from rabbit_setup._terminal.output import EXIT_FAILED, say

if TYPE_CHECKING:
    from rabbit_setup._model.diagnostic import Diagnostic
    from rabbit_setup._model.inputs import Allowance, OnVhosts
    from rabbit_setup._model.topology import Declared


@dataclass(frozen=True)
class FileOptions(ABC):
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...", help="Files or folders. Default: rabbit-setup.yml, else rabbit-setup/."
        ),
    ] = None
    overlay: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Merge this over the files, for one environment."),
    ] = None
    var: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set ${NAME} in the files.")] = (
        None
    )
    var_file: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Read variables from this YAML file.")
    ] = None
    connection: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use only this one of the files' connections.")
    ] = None
    vhost: Annotated[str | None, typer.Option(metavar="NAME", help="Use only this vhost.")] = None

    @property
    def variables(self) -> dict[str, str]:
        """Those of --var alone."""
        return pairs(self.var, "--var")

    def variables_for_saved_plan(self) -> dict[str, str]:
        """Those of --var and --var-file, where `load_plan` looks its secrets up."""
        from rabbit_setup._files.variable_maps import values_in

        return values_in(self.var_file or ()) | self.variables

    @abstractmethod
    def read(self, allowance: "Allowance | None" = None, on_vhosts: "OnVhosts | None" = None) -> "Declared":
        """All that can be read, faults and all, and not narrowed."""

    @abstractmethod
    def findings(self, declared: "Declared") -> "list[Diagnostic]":
        """Its faults, with those that lint finds."""

    def load(self, allowance: "Allowance | None" = None, on_vhosts: "OnVhosts | None" = None) -> "Declared":
        is_narrowed = self.connection or self.vhost
        return self.usable(self.read(allowance, None if is_narrowed else on_vhosts))

    def load_if_any(self) -> "Declared | None":
        """For the commands that work without files: whoever is on call may not have them at hand."""
        from rabbit_setup._files.files import DEFAULT_PATHS

        are_named = self.paths or self.overlay or self.connection
        return self.load() if are_named or any(Path(path).exists() for path in DEFAULT_PATHS) else None

    def usable(self, declared: "Declared") -> "Declared":
        """The topology, narrowed. With a fault in the files, it reports every finding and exits."""
        from rabbit_setup._model.diagnostic import has_errors

        if has_errors(declared.diagnostics):
            from rabbit_setup._terminal.diagnostics import diagnostics_text, totals

            findings = self.findings(declared)
            say(f"{diagnostics_text(findings, declared.sources)}\n\n{totals(findings)}")
            raise typer.Exit(EXIT_FAILED)
        return declared.narrowed(self.connection, self.vhost)
