"""A plan as a pull-request comment: totals and hazards first, details folded, and cut to fit."""

import re
from collections import Counter
from collections.abc import Iterable

from rabbit_setup._kinds import KINDS
from rabbit_setup._model.plan import Changeset, Step
from rabbit_setup._model.resource import Key, Resources
from rabbit_setup._model.text import counted, printable, quoted
from rabbit_setup._model.version import NEWEST
from rabbit_setup._render.graph import Graph, binding_edges, graph_of
from rabbit_setup._render.graph_formats import mermaid
from rabbit_setup._render.plan_text import SYMBOLS, plan_lines
from rabbit_setup._routing.router import Router

# GitHub refuses a comment of more than 65,536 characters.
MAX_BYTES = 60_000
_LIST_BYTES = 10_000
_PICTURE_BYTES = 15_000
_PICTURE_NODES = 40
_MARKUP_BYTES = 500


def plan_markdown(changeset: Changeset, resources: Resources) -> str:
    counts = Counter(step.action for step in changeset.steps)
    totals = ", ".join(f"{counts[action]:,} to {action}" for action in SYMBOLS if action in counts)
    hazards = (
        f"- **{hazard.name}** {_code(_what(step))}: {_code(hazard.reason)}"
        for step in changeset.steps
        for hazard in step.hazards
    )
    findings = (
        f"- **{d.severity}** {_code(d.rule)}: {_code(f'{d.message} {d.help}')}" for d in changeset.diagnostics
    )
    parts = [
        f"### RabbitMQ plan: {totals or 'no changes'}",
        _section("Hazards" if changeset.clusters else "Possible hazards", hazards),
        _section("Findings", findings),
        _picture(changeset, resources),
    ]
    # Without its indent, a line starts with the sign by which a diff is coloured.
    details = [line.text.removeprefix("  ") for line in plan_lines(changeset)]
    if len(details) > 1:
        room = MAX_BYTES - _MARKUP_BYTES - sum(len(part.encode()) for part in parts)
        parts.append(_folded("Details", "diff", "\n".join(_cut(details, room, "line"))))
    return "\n\n".join(filter(None, parts))


def _what(step: Step) -> str:
    place = f" in {quoted(step.key.vhost)}" if KINDS[step.key.kind].in_vhost else ""
    return KINDS[step.key.kind].describe(step.resource) + place


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """Inside a code span, a name is no markup, link or mention."""
    fence = _fence(text, 1)
    return f"{fence} {printable(text)} {fence}" if "`" in text else f"`{printable(text)}`"


def _cut(lines: Iterable[str], room: int, noun: str) -> list[str]:
    everything = list(lines)
    for index, line in enumerate(everything):
        room -= len(line.encode()) + 1 + 2 * line.count("`")
        if room < 0:
            rest = counted(len(everything) - index, f"more {noun}")
            return [*everything[:index], "", f"… and {rest}. Run `rabbit-setup plan` for all."]
    return everything


def _section(title: str, items: Iterable[str]) -> str:
    lines = _cut(items, _LIST_BYTES, "item")
    return "\n".join([f"**{title}**", "", *lines]) if lines else ""


def _folded(summary: str, language: str, text: str) -> str:
    fence = _fence(text, 3)
    return f"<details><summary>{summary}</summary>\n\n{fence}{language}\n{text}\n{fence}\n\n</details>"


def _picture(changeset: Changeset, resources: Resources) -> str:
    """The changed queues, exchanges and bindings, with what feeds those queues."""
    steps = [step for step in changeset.steps if not step.part_of]
    changes: dict[Key, str] = {
        s.part_of: "update" for s in changeset.steps if s.part_of and s.part_of.kind == "queue"
    }
    changes |= {s.key: s.action for s in steps if s.key.kind in ("queue", "exchange")}
    bindings = [step for step in steps if step.key.kind == "binding"]
    changed = [
        edge
        for action in ("create", "delete")
        for edge in binding_edges((step.resource for step in bindings if step.action == action), action)
    ]
    shown = {*changes, *(key for edge in changed for key in (edge.source, edge.target))}
    if not shown:
        return ""
    too_large = "The change is too large to draw; `rabbit-setup graph` draws a vhost or one queue."
    if len(shown) > _PICTURE_NODES:
        return too_large
    stepped = {step.key for step in bindings}
    whole = graph_of(Router({key: r for key, r in resources.items() if key not in stepped}, NEWEST))
    near = [
        e for e in whole.edges if e.target in changes or (e.source in changes and e.source.kind == "queue")
    ]
    shown.update(key for edge in near for key in (edge.source, edge.target))
    graph = Graph({key: whole.nodes.get(key, [key.name]) for key in sorted(shown)}, near + changed)
    text = mermaid(graph, changes)
    if len(text.encode()) > _PICTURE_BYTES:
        return too_large
    return f"```mermaid\n{text}\n```\n\nGreen is created, amber updated, purple replaced and red deleted."
