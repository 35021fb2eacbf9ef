"""YAML bytes to a tree that keeps each position, and each scalar as it was typed."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import yaml

from rabbit_setup._files.problems import Problems
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.errors import TopologyError
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Source

MAX_DEPTH = 64
MAX_VALUES = 2_000_000
"""Each key and single value is one, and each map and list two."""
ALIAS_BUDGET = 1_000_000
_CHARACTERS_PER_VALUE = 100
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_MERGE_KEY = "<<"
TOO_DEEP = (f"Values are nested deeper than {MAX_DEPTH} levels.", "Flatten them.")
TOO_MANY = (f"This file has more than {MAX_VALUES:,} keys and values.", "Split it into several; they add up.")

JSON_CURE = "Check the commas, quotes and brackets here. JSON has no comments or trailing commas."
_STARTS_AS_JSON = re.compile(rb'\s*\{\s*"')
# A tag of Jinja or of Go's templates, outside quotes and comments.
_TEMPLATE_TAG = re.compile(r"""(?:[^#"']|"[^"]*+"|'[^']*+')*?(\{\{[-/]|\{\{[^{}]*+\}\}|\{%|\{#)""")
_TEMPLATE = (
    "This looks like a Jinja or Helm template, which is not YAML until it is rendered.",
    "Render it first, as with `helm template`. Or use ${NAME} for values and for_each for loops.",
)
_SYNTAX_HINTS = (
    (re.compile(r"^```"), "Remove the ``` lines, which belong to Markdown."),
    (re.compile(r"(^ *-?|:)\xa0"), "Replace the no-break space (U+00A0) on this line with a plain space."),
    (re.compile(r"[:\[,-]\s*\*"), 'Quote a value that starts with "*", as in routing_key: "*.created".'),
    (re.compile(r"[\[{].*[\s\[,]#"), 'Quote a value that starts with "#", as in routing_key: "#".'),
    (re.compile(r"[\[{].*[^\"']\$\{"), 'Inside { } or [ ], quote a variable, as in "${NAME}".'),
    (re.compile(r"^ *\t"), "Indent with spaces; YAML forbids tabs."),
    (re.compile(r'"[^"]*\\'), "Put a pattern with backslashes in single quotes, as in '^orders\\.'."),
)


class Scalar(NamedTuple):
    text: str
    is_plain: bool = True
    """Unquoted, so that it may be a number, a boolean or null."""
    swallowed: str = ""
    """`#` or `&`, if the value is empty because YAML took the rest of the line for something else."""

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.text in _NULLS


Node = Scalar | LocatedMap | LocatedList


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.is_null


@dataclass(slots=True)
class _Anchored:
    node: Node
    size: int
    height: int


class _YamlTreeBuilder:
    def __init__(self, path: str, source: Source, problems: Problems, takes_tags: bool) -> None:
        self.takes_tags = takes_tags
        self.path = path
        self.source = source
        self.problems = problems
        self.next_event: Any = yaml.CSafeLoader(source.data).get_event
        self.anchors: dict[str, _Anchored] = {}
        self.size = 0
        self.aliased_size = 0
        self.deepest = 0

    def span(self, event: Any) -> Span:
        mark = event.start_mark
        return Span(self.path, mark.line + 1, mark.column + 1)

    def refuse(self, rule: str, event: Any, message: str, help: str) -> NoReturn:
        raise TopologyError([diagnose(rule, self.span(event), message, help)])

    def documents(self) -> list[tuple[Node, Span]]:
        found = []
        while not isinstance(event := self.next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                found.append((self.node(event, 0), self.span(event)))
        return found

    def node(self, event: Any, depth: int) -> Node:
        if type(event) is yaml.AliasEvent:
            return self.alias(event, depth)
        if event.tag and not self.takes_tags:
            self.refuse(
                "yaml-syntax", event, "YAML tags are not supported.", 'Quote a value that starts with "!".'
            )
        if not event.anchor:
            return self.content(event, depth)
        # While its content is read the anchor is unknown, which rules out cycles.
        self.anchors.pop(event.anchor, None)
        size, deepest, self.deepest = self.size, self.deepest, depth
        node = self.content(event, depth)
        self.anchors[event.anchor] = _Anchored(node, self.size - size, self.deepest - depth)
        self.deepest = max(self.deepest, deepest)
        return node

    def content(self, event: Any, depth: int) -> Node:
        if type(event) is yaml.ScalarEvent:
            text = event.value
            self.size += 1 + len(text) // _CHARACTERS_PER_VALUE
            if event.tag:
                return Scalar(f"{event.tag} {text}" if event.tag[0] == "!" else text, is_plain=False)
            return Scalar(text, not event.style, "" if text or event.style else self.swallower(event))
        self.size += 1
        self.reach(depth + 1, event)
        if type(event) is yaml.MappingStartEvent:
            return self.mapping(event, depth + 1)
        items = LocatedList(self.span(event))
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            items.put(self.node(event, depth + 1), self.span(event))
        return items

    def reach(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            self.refuse("too-large", event, *TOO_DEEP)
        if depth > self.deepest:
            self.deepest = depth

    def swallower(self, event: Any) -> str:
        if event.anchor:
            return "&"
        mark = event.end_mark
        line = "".join(self.source.lines[mark.line : mark.line + 1])
        return "#" if line[mark.column : mark.column + 80].lstrip().startswith("#") else ""

    def alias(self, event: Any, depth: int) -> Node:
        anchored = self.anchors.get(event.anchor)
        if anchored is None:
            cure = 'Define the anchor above, or quote a value that starts with "*".'
            self.refuse("yaml-syntax", event, "This alias has no finished anchor before it.", cure)
        self.reach(depth + anchored.height, event)
        self.size += anchored.size
        self.aliased_size += anchored.size
        if self.aliased_size > ALIAS_BUDGET:
            message = f"The aliases of this file expand to more than {ALIAS_BUDGET:,} values."
            self.refuse("too-large", event, message, "Use queue_defaults, or split the file.")
        return anchored.node

    def mapping(self, start: Any, depth: int) -> LocatedMap:
        entries = LocatedMap(self.span(start))
        merged: list[Node] = []
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key = self.node(event, depth)
            if not isinstance(key, Scalar):
                if _template_tag(self.source, self.span(event)):
                    self.refuse("yaml-syntax", event, *_TEMPLATE)
                cure = 'Quote a name or value that starts with "[" or "{".'
                self.refuse("yaml-syntax", event, "A key must be text, not a list or a map.", cure)
            value = self.node(self.next_event(), depth)
            if key.text == _MERGE_KEY and key.is_plain:
                merged += value if isinstance(value, LocatedList) else [value]
            elif key.text in entries:
                report_repeated(key.text, self.span(event), entries.spans[key.text], self.problems)
            else:
                entries.put(key.text, value, self.span(event))
        for other in merged:
            if not isinstance(other, LocatedMap):
                self.refuse(
                    "yaml-syntax", start, "Only a map can be merged with <<.", "Give it the alias of a map."
                )
            for name, value in other.items():
                if name not in entries:
                    entries.put(name, value, other.spans[name])
        return entries


def report_repeated(key: str, span: Span, first: Span, problems: Problems) -> None:
    problems.error(
        "duplicate-key", span, f"{quoted(key)} is already given at {first}.", "Keep one of the two."
    )


def parse(
    path: str, source: Source, problems: Problems, *, takes_tags: bool = False
) -> list[tuple[Node, Span]] | None:
    """The documents of a file with their places, or None if it cannot be read.

    With `takes_tags`, a tag such as `!php/const` stays in front of its value's text.
    """
    try:
        # A text with no path is an export that is being read back, and may yet be split into files.
        if path and _has_too_many_values(source):
            problems.error("too-large", Span(path, 1, 1), *TOO_MANY)
            return None
        return _YamlTreeBuilder(path, source, problems, takes_tags).documents()
    except TopologyError as error:
        problems += error.diagnostics
    except yaml.MarkedYAMLError as error:
        _report_syntax(error, path, source, problems)
    except yaml.reader.ReaderError as error:
        problems.append(not_utf8("yaml-syntax", path, source, error.position, error.reason))
    return None


def not_utf8(rule: str, path: str, source: Source, offset: int, reason: str) -> Diagnostic:
    before = Source(source.data[:offset]).lines
    span = Span(path, len(before), len(before[-1]) + 1)
    return diagnose(rule, span, f"This is not UTF-8 text: {reason}.", "Save the file as UTF-8.")


def _has_too_many_values(source: Source) -> bool:
    """libyaml counts ten times as fast as we can. A small file is skipped: a byte is at most 4 values."""
    loader: Any = yaml.CSafeLoader(source.data)
    return len(source.data) * 4 > MAX_VALUES and bool(loader.raw_parse() > MAX_VALUES)


def _line_at(source: Source, span: Span) -> str:
    return "".join(source.lines[span.line - 1 : span.line])[:500]


def _template_tag(source: Source, span: Span) -> Span | None:
    """The place of the first one on that line."""
    found = _TEMPLATE_TAG.match(_line_at(source, span))
    return Span(span.path, span.line, found.start(1) + 1) if found else None


def _report_syntax(error: yaml.MarkedYAMLError, path: str, source: Source, problems: Problems) -> None:
    marks = filter(None, (error.problem_mark, error.context_mark))
    spans = [Span(path, mark.line + 1, mark.column + 1) for mark in marks] or [Span(path, 1, 1)]
    if "nesting" in (error.problem or ""):
        # The parser looks ahead, and may reach its own limit before we see ours.
        problems.error("too-large", spans[0], *TOO_DEEP)
        return
    # A bracket that a comment left open is noticed only on the next line that says something.
    above = (Span(path, line, 1) for line in range(spans[0].line - 1, 0, -1))
    previous = next((span for span in above if _line_at(source, span).lstrip()[:1] not in "#"), spans[0])
    suspects = (*spans, previous)
    if tag := next(filter(None, (_template_tag(source, span) for span in suspects)), None):
        problems.error("yaml-syntax", tag, *_TEMPLATE)
        return
    if path.lower().endswith(".json") or _STARTS_AS_JSON.match(source.data):
        problems.error("json-syntax", spans[0], "This is not valid JSON.", JSON_CURE)
        return
    message = f"This is not valid YAML: {' '.join(filter(None, (error.problem, error.context)))}."
    for span in suspects:
        line = _line_at(source, span)
        if hint := next((hint for pattern, hint in _SYNTAX_HINTS if pattern.search(line)), None):
            problems.error("yaml-syntax", span, message, hint)
            return
    problems.error(
        "yaml-syntax", spans[0], message, "Check the indentation, quotes and brackets here and above."
    )
