"""Where `export` and `convert` put their result, and what they say about it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.text import counted, listed, printable
from rabbit_setup._terminal.output import print_file, say

if TYPE_CHECKING:
    from rabbit_setup._convert.export_writer import WrittenTopology
    from rabbit_setup._model.diagnostic import Diagnostic


@dataclass(frozen=True)
class SaveOptions:
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE|DIR", help="Write here. A folder gets a file per vhost."
        ),
    ] = None
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Overwrite files that exist.")] = False
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="Keep password hashes and the passwords in URIs.")
    ] = False

    @property
    def folder(self) -> Path | None:
        if self.output in (None, "-"):
            return None
        path = Path(str(self.output))
        is_new_folder = not path.exists() and (not path.suffix or str(self.output).endswith(("/", os.sep)))
        return path if path.is_dir() or is_new_folder else None

    def save_topology(
        self, written: "WrittenTopology", remarks: Iterable[str] = (), beside: Iterable[str] = ()
    ) -> None:
        """`beside` are the files that it adds to, which not even --overwrite may replace."""
        from rabbit_setup._convert.export_writer import as_files

        if folder := self.folder:
            files = {folder / name: text for name, text in as_files(written, remarks).items()}
            self._write(files, beside)
            if others := sorted(path.name for path in folder.glob("*.y*ml") if path not in files):
                say(f"The folder also holds {printable(listed(others))}, which will load with these.")
        else:
            self.save_text(written.text(remarks), beside)
        say_notes(written.notes)
        if written.variables:
            say("\n".join(written.variable_lines()))

    def save_text(self, text: str, beside: Iterable[str] = ()) -> None:
        if self.output is None or self.output == "-":
            print_file(text)
        else:
            self._write({Path(self.output): text}, beside)

    def _write(self, files: Mapping[Path, str], beside: Iterable[str]) -> None:
        kept = set(map(os.path.realpath, beside))
        if inputs := [printable(str(path)) for path in files if os.path.realpath(path) in kept]:
            raise UsageError(
                f"The result adds to {listed(inputs)} and cannot replace it. Give -o a new file."
            )
        if not self.overwrite and (
            taken := [printable(str(path)) for path in files if os.path.lexists(path)]
        ):
            raise RabbitSetupError(
                f"Nothing was written, since this exists: {listed(taken)}. Add --overwrite to replace it."
            )
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if self.with_secrets:
                path.touch(0o600)
                if path.is_file():
                    path.chmod(0o600)
            path.write_bytes(text.encode())
        say(f"Wrote {counted(len(files), 'file')}: {printable(listed(map(str, files)))}")


def say_notes(notes: Iterable["Diagnostic"], *, has_failed: bool = False) -> None:
    """Without the input's lines, which may hold secrets in forms that we do not know."""
    from rabbit_setup._convert.inventory import ASSUMED, LEFT_OUT, NOT_NEEDED
    from rabbit_setup._convert.placeholders import VARIABLE
    from rabbit_setup._terminal.repeats import grouped, other_places

    for group in grouped(notes):
        note = group[0]
        place = f"{note.path}:{note.line}:{note.column}: " if note.path else ""
        is_remark = note.rule in (NOT_NEEDED, LEFT_OUT, VARIABLE, ASSUMED)
        level = "note" if is_remark else note.severity if has_failed else "warning"
        say(printable(f"{place}{level}: {note.message} {note.help}"))
        if len(group) > 1:
            say(f"  {other_places(group)}")
