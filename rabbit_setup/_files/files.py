"""Find the files that paths stand for, and read their bytes."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from rabbit_setup._files.allowance import claim, file_use, repository_root
from rabbit_setup._files.problems import Problems
from rabbit_setup._model.inputs import Inputs
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Source

MAX_FILE_BYTES = 20_000_000
MAX_LINES = 2_000_000
DEFAULT_PATHS = ("rabbit-setup.yml", "rabbit-setup.yaml", "rabbit-setup")
YAML_SUFFIXES = (".yml", ".yaml")

StrPath = str | os.PathLike[str]


def find_files(
    paths: Iterable[StrPath],
    problems: Problems,
    suffixes: tuple[str, ...] = YAML_SUFFIXES,
    inputs: Inputs | None = None,
    checkout: Path | None = None,
) -> list[Path]:
    """Each file once, in the order given. A folder stands for those with a suffix, at any depth, sorted."""
    named = [Path(path) for path in paths]
    wanted = named or [Path(p) for p in DEFAULT_PATHS if Path(p).exists()][:1]
    if not wanted:
        message = "There is no rabbit-setup.yml or rabbit-setup/ here."
        problems.error("unreadable-file", None, message, "Name the files, or run `rabbit-setup init`.")
    found: dict[Path, Path] = {}
    for path in wanted:
        known = len(problems)
        may_open = link_guard(path, problems, inputs or Inputs(), is_named=bool(named), checkout=checkout)
        if not may_open(path):
            continue
        files = _files_in(path, suffixes, problems, may_open) if path.is_dir() else [path]
        if not files and len(problems) == known:
            message = f"The folder {quoted(str(path))} holds no {' or '.join(suffixes)} file."
            cure = "Name its .json files, or convert it." if any(path.glob("*.json")) else "Check the path."
            problems.error("unreadable-file", None, message, cure)
        for file in files:
            found.setdefault(Path(os.path.realpath(file)), file)
    return list(found.values())


def link_guard(
    path: Path, problems: Problems, inputs: Inputs, *, is_named: bool = True, checkout: Path | None = None
) -> Callable[[Path], bool]:
    """Tells whether `path`, or a file under it, may be opened. Findings print lines of a link's target.

    `checkout` is the copy of a commit that holds `path`.
    """
    root = checkout or repository_root()
    folder = Path(os.path.normpath((path if path.is_dir() else path.parent).absolute()))
    if root == root.parent or not folder.is_relative_to(root):
        root = folder = folder.resolve()
    trusted = [root, Path(os.path.realpath(path))] if is_named else [root]

    def may_open(file: Path) -> bool:
        real = Path(os.path.realpath(file))
        if _is_inside(real, checkout or folder):
            return True
        known = len(problems)
        with problems.at(None):
            claim(inputs, file_use(real))
        if not inputs.allowance and not any(_is_inside(real, place) for place in trusted):
            message = f"{quoted(str(file))} is a symbolic link that leads out of the repository."
            cure = "Put the file itself there, or name what it leads to on the command line."
            problems.error("unreadable-file", None, message, cure)
        return len(problems) == known

    return may_open


def _is_inside(path: Path, folder: Path) -> bool:
    """CI keeps its token in `.git`."""
    return path.is_relative_to(folder) and ".git" not in path.relative_to(folder).parts


def _files_in(
    folder: Path, suffixes: tuple[str, ...], problems: Problems, may_open: Callable[[Path], bool]
) -> list[Path]:
    # A folder that is skipped in silence would make its objects look undeclared, and prune them.
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=lambda e: _report(e, problems)):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and not _leads_back(Path(parent, name))
            and may_open(Path(parent, name))
        ]
        files += [Path(parent, n) for n in names if n.lower().endswith(suffixes) and not n.startswith(".")]
    return sorted(filter(may_open, files))


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.absolute().parents)


def _report(error: OSError, problems: Problems) -> None:
    message = f"Cannot read {quoted(redact(str(error.filename)))}: {error.strerror}."
    problems.error("unreadable-file", None, message, "Check the path and its permissions.")


def read_sources(paths: Iterable[Path], problems: Problems) -> dict[str, Source]:
    return {str(path): source for path in paths if (source := read_source(path, problems))}


def read_source(path: Path, problems: Problems) -> Source | None:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        _report(error, problems)
        return None
    if len(data) > MAX_FILE_BYTES:
        excess = f"is larger than {MAX_FILE_BYTES // 10**6} MB"
    elif max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        excess = f"has more than {MAX_LINES:,} lines"
    else:
        return Source(data)
    problems.error(
        "too-large", None, f"{quoted(str(path))} {excess}.", "Split it into several files; they add up."
    )
    return None
