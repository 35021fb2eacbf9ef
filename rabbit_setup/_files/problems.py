"""Collects what is wrong, so that one run reports all of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.located import Span


class Problems(list[Diagnostic]):
    def error(self, rule: str, span: Span | None, message: str, help: str) -> None:
        self.append(diagnose(rule, span, message, help))

    def warning(self, rule: str, span: Span | None, message: str, help: str) -> None:
        self.append(diagnose(rule, span, message, help, severity="warning"))

    @contextmanager
    def at(self, span: Span | None) -> Iterator[None]:
        """Report a BadValueError there, and go on."""
        try:
            yield
        except BadValueError as error:
            self.error(error.rule, span, error.message, error.help)


class BadValueError(Exception):
    """A value does not fit its place. Whoever knows the place reports it."""

    def __init__(self, message: str, help: str, rule: str = "invalid-value") -> None:
        self.rule, self.message, self.help = rule, message, help
