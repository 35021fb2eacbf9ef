"""One finding about the files, in the form that every output format draws from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from rabbit_setup._model.located import Span
from rabbit_setup._model.resource import Key

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """`message` states the harm and `help` the cure. The place is None for a finding about the broker."""

    rule: str
    severity: Severity
    message: str
    help: str
    path: str | None = None
    line: int | None = None
    column: int | None = None
    _subjects: tuple[Key, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}:{self.column}: " if self.path else ""
        return f"{place}{self.severity}[{self.rule}]: {self.message} {self.help}"


def diagnose(
    rule: str,
    span: Span | None,
    message: str,
    help: str,
    *,
    severity: Severity = "error",
    subjects: tuple[Key, ...] = (),
) -> Diagnostic:
    """`subjects` are the objects at fault. An error stops a plan only if the plan changes one of them."""
    path, line, column = span[:3] if span else (None, None, None)
    if span and span.copy:
        message = f"{message} This is in the copy {span.copy}."
    return Diagnostic(rule, severity, message, help, path, line, column, subjects)


def in_file_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Sorted, and each once: a line under `queue_defaults` or an anchor is read many times."""
    return sorted(dict.fromkeys(diagnostics), key=lambda d: (d.path or "", d.line or 0, d.column or 0))


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)
