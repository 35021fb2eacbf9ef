"""A plan as a pull-request comment: totals and hazards first, details folded, and cut to fit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rabbit_setup._explain.graph import Graph, binding_edges, graph_of
from rabbit_setup._explain.graph_formats import MERMAID_EDGES, mermaid
from rabbit_setup._kinds import is_destination
from rabbit_setup._model.plan import Changeset, Hazard, PlannedStep
from rabbit_setup._model.resource import Key, Resources
from rabbit_setup._model.text import counted, listed, printable, quoted
from rabbit_setup._model.version import NEWEST
from rabbit_setup._plan.consent import Consent, approval
from rabbit_setup._plan.output.entries import SYMBOLS, entries_of
from rabbit_setup._plan.output.text import described, not_compared, plan_lines, summary
from rabbit_setup._routing.router import Router
from rabbit_setup._terminal.values import field_text

# GitHub refuses a comment of more than 65,536 characters.
MAX_BYTES = 60_000
_LIST_BYTES = 6_000
_PICTURE_BYTES = 15_000
_PICTURE_NODES = 40
_MARKUP_BYTES = 500
_MOST_UNFOLDED = 60


def plan_markdown(changeset: Changeset, resources: Resources, consent: Consent) -> str:
    entries = entries_of(changeset)
    noun, nothing = ("drift", "none") if changeset.drift else ("plan", "no changes")
    findings = (
        f"- **{d.severity}** {_code(d.rule)}: {_code(f'{d.message} {d.help}')}" for d in changeset.diagnostics
    )
    parts = [
        f"### RabbitMQ {noun}: {summary(changeset, entries) or nothing}{not_compared(changeset)}",
        _section(
            "Changed connections", (f"- {_code(' '.join(field_text(f)))}" for f in changeset.connections)
        ),
        *_hazards(changeset, consent.about(changeset)),
        _section("Findings", findings),
        _section("Changes to objects that the files do not declare", _foreign_effects(changeset)),
        _picture(changeset, resources),
    ]
    # Without its indent, a line starts with the sign by which a diff is coloured.
    details = [line.text.removeprefix("  ") for line in plan_lines(changeset)]
    generated = [f"{SYMBOLS[step.action]} {_what(step)}" for entry in entries for step in entry.generated]
    for title, lines, is_open in (
        ("Details", details if len(details) > 1 else [], len(details) <= _MOST_UNFOLDED),
        (f"Generated objects ({len(generated):,})", generated, False),
    ):
        room = MAX_BYTES - _MARKUP_BYTES - sum(len(part.encode()) + 2 for part in parts)
        if lines and room > 0:
            parts.append(_folded(title, "\n".join(_cut(lines, room, "line")), is_open))
    return "\n\n".join(filter(None, parts))


def _what(step: PlannedStep) -> str:
    return described(step.resource, with_vhost=True)


def _own_hazards(changeset: Changeset) -> Iterator[tuple[PlannedStep, Hazard]]:
    """Without those of a ladder or a binding that repeat their queue's, whose address covers them."""
    names = {step.key: {hazard.name for hazard in step.hazards} for step in changeset.steps}
    for step in changeset.steps:
        repeated = names.get(step.part_of, set()) if step.part_of and not step.counts else set()
        yield from ((step, hazard) for hazard in step.hazards if hazard.name not in repeated)


def _hazards(changeset: Changeset, consent: Consent) -> Iterator[str]:
    needed: list[str] = []
    optional: list[str] = []
    lacking: dict[str, None] = {}
    for step, hazard in _own_hazards(changeset):
        is_allowed = consent.allows(hazard.name, step)
        state = " (approved)" if is_allowed else ""
        if not is_allowed and hazard.only_with not in (None, hazard.name):
            state = f" (only with {hazard.only_with})"
        line = f"- **{hazard.name}**{state} {_code(_what(step))}: {_code(hazard.reason)}"
        is_lacking = consent.lacks(hazard, step)
        (needed if is_allowed or is_lacking else optional).append(line)
        if is_lacking:
            lacking[approval(changeset, step, hazard)] = None
    yield _section("Hazards" if changeset.clusters else "Possible hazards", needed)
    if lacking:
        when = "" if changeset.clusters else " that it finds on the broker"
        lines = "\n".join(_cut(lacking, _LIST_BYTES, "line"))
        yield f"Apply stops at each hazard{when}, unless it gets its line in `--allow-file`:"
        yield f"```text\n{lines}\n```"
    yield _section("Optional: apply needs none of these allowed", optional)


def _foreign_effects(changeset: Changeset) -> Iterator[str]:
    for step in changeset.steps:
        subjects = defaultdict(list)
        for effect in step.effects:
            if not effect.is_declared:
                subjects[" ".join(field_text(effect.field))].append(effect.subject)
        for change, keys in subjects.items():
            names = listed(_code(f"{key.kind} {quoted(key.name)}") for key in keys)
            yield f"- {_code(_what(step))}: {_code(change)} on {names}"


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


def _folded(title: str, text: str, is_open: bool) -> str:
    fence, tag = _fence(text, 3), "<details open>" if is_open else "<details>"
    return f"{tag}<summary>{title}</summary>\n\n{fence}diff\n{text}\n{fence}\n\n</details>"


def _picture(changeset: Changeset, resources: Resources) -> str:
    """The changed queues, exchanges and bindings, with what feeds those queues."""
    steps = [step for step in changeset.steps if not step.part_of]
    changes: dict[Key, str] = {
        s.part_of: "update" for s in changeset.steps if s.part_of and is_destination(s.part_of)
    }
    changes |= {s.key: s.action for s in steps if is_destination(s.key)}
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
    if len(graph.edges) > MERMAID_EDGES or len(text.encode()) > _PICTURE_BYTES:
        return too_large
    legend = "Green is created, amber updated, purple replaced or renamed, and red deleted."
    return f"```mermaid\n{text}\n```\n\n{legend}"
