"""Files as they were at a git commit."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rabbit_setup._files.files import find_files, read_source
from rabbit_setup._files.problems import Problems
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.inputs import Allowance, Inputs
from rabbit_setup._model.text import printable, quoted
from rabbit_setup._model.topology import Source

_LINK, _SUBMODULE = "120000", "160000"


class Commit:
    """A commit of the repository that holds the current folder. The checkout and its index stay untouched."""

    def __init__(self, ref: str, scratch: Path) -> None:
        self.ref = ref
        self._index, self._copy = scratch / "index", scratch / "files"
        self._top = Path()
        self._top = Path(self._git("rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
        # GitHub and GitLab give zeros for the commit before the first push.
        if ref.strip("0") or not ref:
            cure = "In a shallow clone, fetch it first: git fetch --depth 1 origin REF."
            fault = f"This repository has no commit {quoted(ref)}. {cure}"
            found = self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", fault=fault)
            self._git("read-tree", found.strip())
        rows = (row.partition("\t") for row in self._git("ls-files", "--stage", "-z").split("\0") if row)
        self._modes = {name: head.partition(" ")[0] for head, _, name in rows}
        self._links = [name for name, mode in self._modes.items() if mode == _LINK]
        self._write(self._links)

    def _git(self, *arguments: str, given: str = "", fault: str = "") -> str:
        command = ["git", "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", *arguments]
        environment = {**os.environ, "GIT_INDEX_FILE": str(self._index)}
        done = subprocess.run(
            command,
            input=os.fsencode(given),
            cwd=self._top,
            env=environment,
            capture_output=True,
            check=False,
        )
        if done.returncode:
            said = printable(os.fsdecode(done.stderr).strip())
            raise RefusedError(fault or f"git cannot read {quoted(self.ref)}: {said}")
        return os.fsdecode(done.stdout)

    def _write(self, names: Iterable[str]) -> None:
        given = "".join(f"{name}\0" for name in names)
        self._git("checkout-index", "--force", "-z", "--stdin", f"--prefix={self._copy}/", given=given)

    def _name(self, path: Path) -> Path | None:
        """From the top of the repository, which a link may lead to. Links inside it are not followed."""
        whole = Path(os.path.normpath(path.absolute()))
        tops = (parent for parent in [*reversed(whole.parents), whole] if parent.resolve() == self._top)
        return next((whole.relative_to(top) for top in tops), None)

    def is_versioned(self, path: Path) -> bool:
        """False outside the repository, and for what git ignores and the commit lacks."""
        name = self._name(path)
        if name is None:
            return False
        if self.checked_out(path).exists():
            return True
        ignored = ["git", "check-ignore", "--quiet", "--", f"./{name}"]
        return subprocess.run(ignored, cwd=self._top, capture_output=True, check=False).returncode != 0

    def checked_out(self, path: Path) -> Path:
        """A copy of a file or folder, with all that its links lead to. It exists if the commit has it."""
        name = self._name(path)
        if name is None:
            raise RefusedError(f"{quoted(str(path))} is outside the repository of the current folder.")
        roots = [Path(os.path.realpath(self._copy / name))]
        for root in roots:
            links = (self._copy / link for link in self._links)
            targets = (Path(os.path.realpath(link)) for link in links if link.is_relative_to(root))
            roots += [target for target in dict.fromkeys(targets) if target not in roots]
        starts = tuple(f"{root}/" for root in roots)
        for entry in (entry for entry, mode in self._modes.items() if mode == _SUBMODULE):
            inside = f"{self._copy}/{entry}/"
            if inside.startswith(starts) or any(start.startswith(inside) for start in starts):
                cure = "Check both versions out, and compare them with --against."
                raise RefusedError(f"The commit does not hold the submodule {quoted(entry)}. {cure}")
        self._write(entry for entry in self._modes if f"{self._copy}/{entry}/".startswith(starts))
        return self._copy / name

    def sources(
        self, paths: Iterable[Path], problems: Problems, allowance: Allowance | None = None
    ) -> dict[str, Source]:
        """The files that these paths stood for, under today's paths. A new path gives none."""
        found = {}
        for path in paths:
            copy = self.checked_out(path) if self.is_versioned(path) else path
            faults, checkout = Problems(), None if copy is path else self._copy
            files = (
                find_files([copy], faults, inputs=Inputs(allowance), checkout=checkout)
                if copy.exists()
                else []
            )
            # A folder with no topology file in it yet is no fault.
            problems += (fault for fault in faults if not fault.message.startswith("The folder"))
            for file in files:
                if source := read_source(file, problems):
                    found[str(path / file.relative_to(copy))] = source
        return found


@contextmanager
def commit_at(ref: str) -> Iterator[Commit]:
    with TemporaryDirectory(prefix="rabbit-setup-") as scratch:
        yield Commit(ref, Path(scratch).resolve())
