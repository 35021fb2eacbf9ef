"""What a rule is, and how `@rule` registers one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rabbit_setup._lint.context import Context
from rabbit_setup._model.diagnostic import Severity
from rabbit_setup._model.located import Span
from rabbit_setup._model.resource import Key, Resource


@dataclass(frozen=True, slots=True)
class Finding:
    subject: Resource | None
    """The declared object at fault."""
    message: str
    """The harm."""
    help: str
    """The cure."""
    at: tuple[str | int, ...] = ()
    """The keys that lead from the subject's entry to the place, or else the place itself as a Span."""
    severity: Severity | None = None
    """Only where it is lower than the rule's."""
    also: tuple[Key, ...] = ()
    """Other objects that a plan may not change while this is an error."""

    @property
    def span(self) -> Span | None:
        if isinstance(self.at, Span):
            return self.at
        return self.subject.origin.at(*self.at) if self.subject and self.subject.origin else None

    @property
    def subjects(self) -> tuple[Key, ...]:
        return (self.subject.key, *self.also) if self.subject else self.also

    @property
    def lines(self) -> list[tuple[str, int]]:
        """Where a comment can silence it."""
        entry = self.subject.origin.span if self.subject and self.subject.origin else None
        return [(span.path, span.line) for span in (self.span, entry) if span]


Check = Callable[[Context], Iterable[Finding]]


@dataclass(frozen=True)
class Rule:
    id: str
    severity: Severity
    check: Check
    needs_every_file: bool
    """It reports what is missing, so it is skipped if a file cannot be read."""
    warns_in_plan: bool
    """A plan shows its warnings too."""
    needs_broker: bool = False
    """Only an audit runs it."""

    @property
    def runs_in_plan(self) -> bool:
        return self.severity == "error" or self.warns_in_plan

    @property
    def summary(self) -> str:
        return (self.check.__doc__ or self.id).partition("\n")[0]


_RULES: dict[str, Rule] = {}


def rule(
    id: str,
    severity: Severity,
    *,
    needs_every_file: bool = False,
    warns_in_plan: bool = False,
    needs_broker: bool = False,
) -> Callable[[Check], Check]:
    """The docstring's first line sums the rule up. It needs an entry in docs/reference/lint.md."""

    def register(check: Check) -> Check:
        _RULES[id] = Rule(id, severity, check, needs_every_file, warns_in_plan, needs_broker)
        return check

    return register


def registered(*, needs_broker: bool) -> list[Rule]:
    """Those of the modules that have been imported."""
    return [rule for rule in _RULES.values() if rule.needs_broker == needs_broker]
