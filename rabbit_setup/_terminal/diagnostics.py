"""Findings as text and as JSON."""

from collections.abc import Mapping, Sequence

from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.text import counted, printable
from rabbit_setup._model.topology import Source
from rabbit_setup._terminal.excerpts import excerpt
from rabbit_setup._terminal.repeats import grouped, other_places


def diagnostic_text(diagnostic: Diagnostic, sources: Mapping[str, Source]) -> str:
    lines = [f"{diagnostic.severity}[{diagnostic.rule}]: {printable(diagnostic.message)}"]
    if diagnostic.path:
        lines.append(f"  --> {printable(diagnostic.path)}:{diagnostic.line}:{diagnostic.column}")
    if shown := excerpt(diagnostic, sources):
        text, offset = shown
        lines += [f"{diagnostic.line:>5} | {text}", f"{'':>5} | {' ' * offset}^"]
    return "\n".join([*lines, f"  help: {printable(diagnostic.help)}"])


def diagnostics_text(diagnostics: Sequence[Diagnostic], sources: Mapping[str, Source]) -> str:
    return "\n\n".join(
        diagnostic_text(group[0], sources) + (f"\n  note: {other_places(group)}" if len(group) > 1 else "")
        for group in grouped(diagnostics)
    )


def totals(diagnostics: Sequence[Diagnostic]) -> str:
    errors = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
    return f"{counted(errors, 'error')}, {counted(len(diagnostics) - errors, 'warning')}."


def diagnostic_json(diagnostic: Diagnostic) -> dict[str, object]:
    fields = ("rule", "severity", "message", "help", "path", "line", "column")
    return {name: getattr(diagnostic, name) for name in fields}
