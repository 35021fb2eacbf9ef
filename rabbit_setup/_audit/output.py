"""An audit as text, Markdown and JSON."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rabbit_setup._audit.report import AuditFinding, AuditReport, Harm
from rabbit_setup._files.yaml_text import one_line
from rabbit_setup._model.resource import Key
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import counted, listed, printable, quoted
from rabbit_setup._model.units import format_age
from rabbit_setup._terminal.tables import markdown_text

_NAMED_IN_TEXT = 2
_SHOWN_IN_MARKDOWN = 20


def audit_text(report: AuditReport) -> str:
    """Each rule once, with the evidence and the cure of its first finding."""
    lines = [_headline(report)]
    for title, rules in _sections(report):
        lines += ["", title]
        for first, *others in rules:
            also = dict.fromkeys(_name(key, first) for other in others for key in other.objects[:1])
            also.pop(_name(first.objects[0], first) if first.objects else "", None)
            more = f" Also {listed(also, _NAMED_IN_TEXT)}." if also else ""
            lines.append(f"{first.severity}[{first.rule}] {_evidence(first)}{more}")
            lines += [f"  {_evidence(other)}" for other in others if not other.objects]
            lines.append(f"  cure: {printable(first.cure)}")
            lines += [f"    {topology}"] if (topology := _yaml(first)) else []
    if report.unchecked:
        lines += ["", "Not checked", *(f"  {printable(gap)}" for gap in report.unchecked)]
    return "\n".join(lines)


def audit_markdown(report: AuditReport) -> str:
    blocks = ["## RabbitMQ audit", markdown_text(_headline(report))]
    for title, rules in _sections(report):
        blocks.append(f"### {title}")
        for results in rules:
            first, hidden = results[0], len(results) - _SHOWN_IN_MARKDOWN
            items = [f"- {markdown_text(_evidence(result))}" for result in results[:_SHOWN_IN_MARKDOWN]]
            blocks += [
                f"**{first.severity}** `{first.rule}`",
                "\n".join([*items, *([f"- And {hidden:,} more."] if hidden > 0 else [])]),
                f"Cure{' for the first' if results[1:] else ''}: {markdown_text(first.cure)}",
            ]
            blocks += [f"```yaml\n{topology}\n```"] if (topology := _yaml(first)) else []
    if report.unchecked:
        blocks += ["### Not checked", "\n".join(f"- {markdown_text(gap)}" for gap in report.unchecked)]
    return "\n\n".join(blocks)


def audit_json(report: AuditReport) -> dict[str, object]:
    findings = [
        {
            "rule": result.rule,
            "severity": result.severity,
            "harm": result.harm,
            "objects": [{"kind": k.kind, "vhost": k.vhost or None, "name": k.name} for k in result.objects],
            "evidence": redact(result.evidence),
            "cure": result.cure,
            "topology": _yaml(result),
        }
        for result in report.results
    ]
    return {
        "rabbitmq": str(report.activity.cluster.version),
        "target": report.target and str(report.target),
        "uptime": report.activity.uptime,
        "findings": findings,
        "not_checked": report.unchecked,
    }


def _headline(report: AuditReport) -> str:
    activity = report.activity
    size = f"{counted(len(activity.clients), 'vhost')}, {counted(len(activity.queues), 'queue')}"
    totals = f"{counted(report.count('error'), 'error')}, {counted(report.count('warning'), 'warning')}"
    return f"RabbitMQ {activity.cluster.version} {quoted(activity.cluster.name)}, {size}: {totals}."


def _sections(report: AuditReport) -> Iterator[tuple[str, list[list[AuditFinding]]]]:
    for harm, results in groupby(report.results, lambda result: result.harm):
        rules = groupby(results, lambda result: (result.severity, result.rule))
        yield _title(harm, report), [list(group) for _, group in rules]


def _title(harm: Harm, report: AuditReport) -> str:
    uptime = report.activity.uptime
    age = "at a time that this login cannot see" if uptime is None else f"{format_age(uptime)} ago"
    return {
        "losing": "Losing messages now",
        "stuck": "Stuck",
        "upgrade": f"Not ready for {report.target or 'later versions'}",
        "definitions": "Risks in the definitions",
        "unused": f"Unused since a node last started, {age}; users as of now",
    }[harm]


def _name(key: Key, beside: AuditFinding) -> str:
    is_elsewhere = key.vhost and key.vhost not in (other.vhost for other in beside.objects)
    return f"{quoted(key.name)} in {quoted(key.vhost)}" if is_elsewhere else quoted(key.name)


def _evidence(result: AuditFinding) -> str:
    return f"{_place(result.objects)}{printable(redact(result.evidence))}"


def _place(objects: Sequence[Key]) -> str:
    """The evidence names a single object itself."""
    if not objects or not objects[0].vhost:
        return ""
    several = f", for {listed((quoted(key.name) for key in objects), _NAMED_IN_TEXT)}" if objects[1:] else ""
    return f"In {quoted(objects[0].vhost)}{several}: "


def _yaml(result: AuditFinding) -> str | None:
    return f"vhosts: {one_line(result.topology['vhosts'])}" if result.topology else None
