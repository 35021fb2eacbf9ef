"""A graph as Mermaid and as DOT. Nodes get numbers for ids, so that names stand only in labels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from rabbit_setup._explain.graph import Graph
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import printable

# By default, Mermaid draws nothing beyond these.
MERMAID_EDGES, MERMAID_CHARACTERS = 500, 50_000

_FILLS = {"exchange": "#fde8c8", "queue": "#dcebfb"}
_CHANGE_COLOURS = {
    "create": "#1a7f37",
    "update": "#9a6700",
    "replace": "#8250df",
    "rename": "#8250df",
    "delete": "#cf222e",
}
# All but plain words: labels can hold HTML, Markdown and Mermaid's own directives.
_SPECIAL_IN_MERMAID = re.compile(r"[^\w ,.-]|(?<![^\W_])_|_(?![^\W_])|^[ -]|(?<=\d)\.(?= )")


def _vhosts(graph: Graph) -> Iterator[tuple[str, list[Key]]]:
    """A title and the nodes of each."""
    groups: dict[Key, list[Key]] = defaultdict(list)
    for key in graph.nodes:
        groups[key.vhost_key].append(key)
    several = len({vhost.connection for vhost in groups}) > 1
    for vhost, keys in groups.items():
        yield f"vhost {vhost.name}{f' on {vhost.connection}' if several else ''}", keys


def _ids(graph: Graph) -> dict[Key, str]:
    return {key: f"n{number}" for number, key in enumerate(graph.nodes)}


def _mermaid_text(*lines: str) -> str:
    escaped = (_SPECIAL_IN_MERMAID.sub(lambda sign: f"#{ord(sign[0])};", printable(line)) for line in lines)
    return f'"{"<br/>".join(escaped)}"'


def mermaid(graph: Graph, changes: Mapping[Key, str] | None = None) -> str:
    """`changes` holds the action of each node that a plan touches."""
    ids, lines = _ids(graph), ["flowchart LR"]
    for number, (title, keys) in enumerate(_vhosts(graph)):
        lines += [f"  subgraph v{number}[{_mermaid_text(title)}]", "    direction LR"]
        for key in keys:
            label = _mermaid_text(*graph.nodes[key])
            shape = "{{" + label + "}}" if key.kind == "exchange" else f"[{label}]"
            lines.append(f"    {ids[key]}{shape}:::{key.kind}")
        lines.append("  end")
    for edge in graph.edges:
        label = f"|{_mermaid_text(edge.label)}|" if edge.label else ""
        lines.append(
            f"  {ids[edge.source]} {'-.->' if edge.is_fallback else '-->'}{label} {ids[edge.target]}"
        )
    lines += (f"  classDef {kind} fill:{fill},stroke:#57606a,color:#1f2328" for kind, fill in _FILLS.items())
    for key, action in (changes or {}).items():
        lines.append(f"  style {ids[key]} stroke:{_CHANGE_COLOURS[action]},stroke-width:4px")
    for number, edge in enumerate(graph.edges):
        if edge.change:
            lines.append(f"  linkStyle {number} stroke:{_CHANGE_COLOURS[edge.change]},stroke-width:3px")
    return "\n".join(lines)


def _dot_text(*lines: str) -> str:
    escaped = (re.sub(r'["\\]', r"\\\g<0>", printable(line)).replace("&", "&amp;") for line in lines)
    # `inert_output` may escape "##" for a CI runner in a way that DOT does not read, so avoid the pair.
    return '"' + re.sub("(?<=#)#", "&#35;", r"\n".join(escaped)) + '"'


def dot(graph: Graph) -> str:
    ids = _ids(graph)
    lines = [
        "digraph topology {",
        '  graph [rankdir=LR, nodesep=0.12, ranksep=0.9, fontname="Helvetica", color="#d0d7de"]',
        '  node [fontname="Helvetica", fontsize=11, style=filled, color="#57606a"]',
        '  edge [fontname="Helvetica", fontsize=10, color="#57606a"]',
    ]
    for number, (title, keys) in enumerate(_vhosts(graph)):
        lines += [f"  subgraph cluster_{number} {{", f"    label={_dot_text(title)}"]
        for key in keys:
            look = f'shape={"hexagon" if key.kind == "exchange" else "box"}, fillcolor="{_FILLS[key.kind]}"'
            lines.append(f"    {ids[key]} [label={_dot_text(*graph.nodes[key])}, {look}]")
        lines.append("  }")
    for edge in graph.edges:
        style = ", style=dashed" if edge.is_fallback else ""
        lines.append(f"  {ids[edge.source]} -> {ids[edge.target]} [label={_dot_text(edge.label)}{style}]")
    return "\n".join([*lines, "}"])
