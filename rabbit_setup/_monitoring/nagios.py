"""`check` as a Nagios plugin prints it, and as JSON."""

import re
from collections import Counter
from collections.abc import Sequence

from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import counted, printable
from rabbit_setup._monitoring.results import WORST_FIRST, AlertResult, State, overall

_IN_HEADLINE = 3


def nagios_line(state: State, text: str) -> str:
    return f"RABBITMQ {state.name} - {_plain(text)}"


def findings_text(findings: Sequence[AlertResult]) -> str:
    """A headline with the performance data, then a line for each alert that is not OK."""
    has_connections = len({finding.subject.connection for finding in findings}) > 1
    named = [(_name(finding, has_connections), finding) for finding in _worst_first(findings)]
    unchecked = [f"NOT CHECKED {_plain(f'{name}: {f.message}')}" for name, f in named if not f.is_checked]
    named = [(name, finding) for name, finding in named if finding.is_checked]
    problems = [(f.state, f"{name}: {f.message}") for name, f in named if f.state is not State.OK]
    headline = (
        "; ".join(text for _, text in problems[:_IN_HEADLINE]) or f"{counted(len(named), 'check')} passed"
    )
    if len(problems) > _IN_HEADLINE:
        headline += f"; and {len(problems) - _IN_HEADLINE:,} more"
    if unchecked:
        kinds = Counter(
            "vhost" if f.subject.kind == "vhost" else "link" for f in findings if not f.is_checked
        )
        headline += f"; {' and '.join(counted(number, kind) for kind, number in kinds.items())} not checked"
    data = " ".join(_performance(name, finding) for name, finding in named if finding.value is not None)
    details = [f"{state.name} {_plain(text)}" for state, text in problems] if len(problems) > 1 else []
    first = nagios_line(overall(findings), headline) + (f" | {data}" if data else "")
    return "\n".join([first, *details, *unchecked])


def findings_json(findings: Sequence[AlertResult]) -> dict[str, object]:
    return {
        "state": overall(findings).name,
        "error": None,
        "checks": [_finding_json(finding) for finding in _worst_first(findings) if finding.is_checked],
        "not_checked": [_finding_json(finding) for finding in findings if not finding.is_checked],
    }


def _finding_json(finding: AlertResult) -> dict[str, object]:
    return {
        "alert": finding.alert,
        "connection": finding.subject.connection,
        "vhost": finding.subject.vhost or None,
        "queue": finding.subject.name if finding.subject.kind == "queue" else None,
        "name": finding.subject.name or None,
        "state": finding.state.name,
        "message": redact(finding.message),
        "value": finding.value,
        "limit": finding.limit,
    }


def _worst_first(findings: Sequence[AlertResult]) -> list[AlertResult]:
    return sorted(findings, key=lambda finding: WORST_FIRST.index(finding.state))


def _name(finding: AlertResult, with_connection: bool) -> str:
    key = finding.subject
    place = f"{key.vhost.rstrip('/')}/{key.name}" if key.name else "broker"
    place = key.name if key.kind == "vhost" else place
    name = place if key.name == finding.alert == "unroutable" else f"{place} {finding.alert}"
    return f"{key.connection}:{name}" if with_connection else name


def _performance(name: str, finding: AlertResult) -> str:
    label = re.sub(r"['=|]", "_", printable(name))
    unit = "s" if finding.alert in ("max_silence", "max_error_age") else ""
    limit = f"{finding.limit:.15g}{':' if finding.alert.startswith('min_') else ''}"
    thresholds = limit if finding.alert == "unroutable" else f";{limit}"
    return f"'{label}'={finding.value}{unit};{thresholds}"


def _plain(text: str) -> str:
    """Nagios takes whatever follows a bar for performance data."""
    return printable(redact(text)).replace("|", "\\x7c")
