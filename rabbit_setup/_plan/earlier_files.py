"""The other side of `plan --against` and `plan --against-ref`."""

from dataclasses import replace
from pathlib import Path

from rabbit_setup._convert.any_file import parse_any
from rabbit_setup._files.allowance import OUTSIDE_SCOPE
from rabbit_setup._files.commits import Commit, commit_at
from rabbit_setup._files.files import DEFAULT_PATHS
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.secrecy import MISPLACED_SECRET
from rabbit_setup._files.topology import load_sources
from rabbit_setup._model.diagnostic import has_errors
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.inputs import Allowance, Inputs
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.output import say


def earlier_files(
    files: FileOptions, paths: list[Path] | None, ref: str | None, allowance: Allowance | None
) -> Declared:
    whole = replace(files, connection=None, vhost=None)
    if ref is None:
        declared = replace(whole, paths=paths).read(allowance)
    else:
        with commit_at(ref) as commit:
            declared = _read_at(commit, files, allowance)
    # Such a value was left unread, and the change under review may be the one that removes it.
    kept = (d for d in declared.diagnostics if not (d.path and d.rule in (OUTSIDE_SCOPE, MISPLACED_SECRET)))
    declared = replace(declared, diagnostics=tuple(kept))
    if ref is not None and has_errors(declared.diagnostics):
        say(f"The files cannot be loaded as they were at {quoted(ref)}:\n")
    return whole.usable(declared).narrowed(files.connection, files.vhost, may_be_empty=True)


def _read_at(commit: Commit, files: FileOptions, allowance: Allowance | None) -> Declared:
    defaults = (path for path in map(Path, DEFAULT_PATHS) if commit.checked_out(path).exists())
    paths, overlays, var_files = files.paths or list(defaults)[:1], files.overlay or [], files.var_file or []
    for path in (*paths, *overlays, *var_files):
        if commit.is_versioned(path):
            if not commit.checked_out(path).exists():
                say(f"{quoted(str(path))} is new since {quoted(commit.ref)}.")
        elif path in paths:
            cure = "Run this inside the repository that holds it, or compare with --against."
            raise UsageError(f"git does not keep {quoted(str(path))}, so it has no earlier version. {cure}")
        else:
            say(f"git does not keep {quoted(str(path))}, so it serves both sides as it is now.")
    problems = Problems()
    laid_over, of_variables = (commit.sources(group, problems, allowance) for group in (overlays, var_files))
    others = {Path(name).resolve() for name in (*laid_over, *of_variables)}
    sources = {
        n: s for n, s in commit.sources(paths, problems, allowance).items() if Path(n).resolve() not in others
    }
    return load_sources(
        sources,
        laid_over if sources else {},
        files.variables,
        parse_any,
        problems,
        of_variables,
        Inputs(allowance),
    )
