"""`lint`: checks of a topology that need no broker."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rabbit_setup._lint.context import Context
from rabbit_setup._lint.registry import Finding, Rule
from rabbit_setup._lint.rules import all_rules
from rabbit_setup._lint.silencers import Silencers
from rabbit_setup._model.diagnostic import Diagnostic, Severity, diagnose, in_file_order
from rabbit_setup._model.located import Span
from rabbit_setup._model.resource import Resources
from rabbit_setup._model.text import counted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import NEWEST, Version
from rabbit_setup._routing.patterns import SlowPatternError

if TYPE_CHECKING:
    from rabbit_setup._scope.team_scope import TeamScope


def check_within(declared: Declared, version: Version | None, scope: "TeamScope | None") -> list[Diagnostic]:
    """What goes beyond the scope is no lint rule, so no comment in the team's files silences it."""
    findings = check(declared, version)
    if scope is None:
        return findings
    from rabbit_setup._scope.check import files_beyond_scope

    return findings + files_beyond_scope(scope, declared, declared.resources)


def check(
    declared: Declared, version: Version | None = None, live: Resources | None = None
) -> list[Diagnostic]:
    """What loading found, and what the rules find. `live` is what else a plan leaves on the broker."""
    context = Context(declared, version or declared.rabbitmq or NEWEST, live)
    silencers = Silencers(declared.sources, all_rules())
    found = [
        d
        for d in declared.diagnostics
        if d.severity == "error" or not silencers.cover(d.rule, [(d.path, d.line)])
    ]
    for rule in all_rules().values():
        if (live is None or rule.runs_in_plan) and (declared.is_whole or not rule.needs_every_file):
            heard = (f for f in rule.check(context) if not silencers.cover(rule.id, f.lines))
            try:
                found += [
                    d
                    for d in _merged(rule, heard)
                    if live is None or d.severity == "error" or rule.warns_in_plan
                ]
            except SlowPatternError as slow:
                if live is not None:
                    raise
                found += _too_slow(slow, context, found)
    return in_file_order(found + silencers.faults if live is None else found)


def _too_slow(slow: SlowPatternError, context: Context, found: list[Diagnostic]) -> list[Diagnostic]:
    """Once for a pattern. No comment silences it, since the rules that met it have checked nothing."""
    spans = (
        resource.origin.at(field)
        for resource, field in context.patterns()
        if resource.origin and resource[field] == slow.pattern
    )
    new = diagnose("invalid-pattern", next(spans, None), slow.harm, slow.cure)
    reported = {(d.path, d.line, d.column) for d in found if d.rule == new.rule}
    return [] if (new.path, new.line, new.column) in reported else [new]


def _merged(rule: Rule, findings: Iterable[Finding]) -> Iterator[Diagnostic]:
    """One line can serve many objects, through `queue_defaults`, an anchor or several connections."""
    groups: dict[tuple[Span | None, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.span, finding.help].append(finding)
    for (span, help), group in groups.items():
        others = len({finding.message for finding in group}) - 1
        more = f" This line gives {counted(others, 'more such finding')}." if others else ""
        subjects = tuple(key for finding in group for key in finding.subjects)
        severity: Severity = (
            rule.severity if any(finding.severity is None for finding in group) else "warning"
        )
        yield diagnose(rule.id, span, group[0].message + more, help, severity=severity, subjects=subjects)
