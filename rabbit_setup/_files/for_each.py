"""`for_each`: work out which copies of an entry the files ask for, and write them out.

This happens on the parsed text, before any value gets its type.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from rabbit_setup._files.documents import Document
from rabbit_setup._files.files import MAX_FILE_BYTES
from rabbit_setup._files.parse import MAX_VALUES, Node, Scalar, is_null, report_repeated
from rabbit_setup._files.problems import BadValueError, Problems
from rabbit_setup._files.variable_maps import variable_texts
from rabbit_setup._files.variables import EACH, EACH_VHOST, Variables, substitute
from rabbit_setup._model.diagnostic import diagnose
from rabbit_setup._model.errors import TopologyError
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.text import quoted

KEYS = ("for_each", "for-each")
# Such as 1..4, shard-1..shard-4, a..d, the dots of [1, ..., 4], and range(4).
_RANGE = re.compile(r"(?:.*\d|[A-Za-z])? ?(?:\.\.[.=<]?|…) ?(?:[\w.-]*\d|[A-Za-z]|\$\{\w+\})?|range\(.*")
_LONGEST_RANGE = 100

Copies = dict[str, dict[str, str]]
"""By `${each}`, the copy's other variables."""


def for_each_key(entry: Node) -> str | None:
    return next((key for key in KEYS if key in entry), None) if isinstance(entry, LocatedMap) else None


def copies_of(entries: list[tuple[Node, bool]], problems: Problems) -> list[Copies]:
    """For entries of one written name, each with whether it is an overlay's. Empty if none has `for_each`."""
    own: dict[int, Copies] = {}
    shared: Copies | None = None
    is_overlaid = False
    for index, (entry, is_overlay) in enumerate(entries):
        if not isinstance(entry, LocatedMap) or not (key := for_each_key(entry)):
            continue
        if key != KEYS[1] and KEYS[1] in entry:
            report_repeated(key, entry.spans[KEYS[1]], entry.spans[key], problems)
        node, span = entry[key], entry.spans[key]
        if not is_overlay:
            own[index] = _read_for_each(node, span, None, problems)
            shared = {} if shared is None else shared
            for each, variables in own[index].items():
                shared[each] = variables | shared.get(each, {})
            continue
        if any(copies.keys() != (shared or {}).keys() for copies in own.values()) and not is_overlaid:
            message = "The files give this name different for_each lists, so an overlay cannot change them."
            problems.error("conflicting-declaration", span, message, "Keep for_each in one of the files.")
        own = {i: _read_for_each(node, span, copies, Problems()) for i, copies in own.items()}
        shared, is_overlaid = _read_for_each(node, span, shared or {}, problems), True
    return [] if shared is None else [own.get(index, shared) for index in range(len(entries))]


def _read_for_each(node: Node, span: Span, under: Copies | None, problems: Problems) -> Copies:
    """`under` is what an overlay is laid over: its list replaces that, and its map merges."""
    if _has_range(node):
        cure = "List every copy, as in [1, 2, 3, 4]. If this is one name, put it in quotes in a list."
        problems.error("invalid-value", span, "for_each has no ranges.", cure)
        return {}
    if isinstance(node, LocatedList):
        return {each: (under or {}).get(each, {}) for each in _listed(node, problems)}
    if isinstance(node, Scalar):
        cure = "Write [acme, globex], or [] for no copy. A variable cannot hold a list; an overlay can."
        problems.error("invalid-value", span, "for_each must be a list or a map.", cure)
        return {}
    copies = dict(under or {})
    for each, body in node.items():
        if under is not None and is_null(body):
            if copies.pop(each, None) is None:
                message = f"In an overlay null removes a copy, and there is no {quoted(each)}."
                problems.error("invalid-value", node.spans[each], message, "To add one, give it {}.")
        else:
            texts = copies.get(each, {}) | variable_texts(body, node.spans[each], "A copy", problems)
            copies[each] = {name: text for name, text in texts.items() if text is not None}
    return copies


def _has_range(node: Node) -> bool:
    if isinstance(node, LocatedMap):  # to YAML, a shell's {1..4} is a map
        texts = [each for each, body in node.items() if is_null(body)]
    else:
        items = [node] if isinstance(node, Scalar) else node
        texts = [item.text for item in items if isinstance(item, Scalar) and item.is_plain]
    return any(len(text) <= _LONGEST_RANGE and _RANGE.fullmatch(text) for text in texts)


def _listed(items: LocatedList, problems: Problems) -> dict[str, Span]:
    names: dict[str, Span] = {}
    for item, span in zip(items, items.spans, strict=True):
        if not isinstance(item, Scalar) or item.is_null:
            cure = "Give a name. For variables, make for_each a map: {acme: {limit: 5}}."
            problems.error("invalid-value", span, "An entry of for_each must be a single value.", cure)
        elif item.text in names:
            report_repeated(item.text, span, names[item.text], problems)
        else:
            names[item.text] = span
    return names


_AT_ROOT = ("vhosts", "users")
_IN_VHOST = ("queues", "exchanges")


@dataclass(slots=True)
class _NamedEntry:
    """A named object as it is written, or one copy of it."""

    section: str
    name: str
    node: Node
    span: Span
    is_overlay: bool
    variables: Mapping[str, str] = field(default_factory=dict)
    vhost: str = ""
    is_copy: bool = False
    parts: "list[_NamedEntry]" = field(default_factory=list)
    """The entries of its sections, with their copies."""

    def entries(self, sections: tuple[str, ...], vhost: str = "") -> Iterator["_NamedEntry"]:
        for section in sections:
            named = self.node.get(section) if isinstance(self.node, LocatedMap) else None
            if not isinstance(named, LocatedMap):
                continue
            for name, node in named.items():
                span = _within(named.spans[name], self.span)
                yield _NamedEntry(section, name, node, span, self.is_overlay, self.variables, vhost)


def _within(span: Span, outer: Span) -> Span:
    return Span(span.path, span.line, span.column, outer.copy)


def with_copies(documents: list[Document], variables: Variables, problems: Problems) -> list[Document]:
    """Raises TopologyError where the copies would be too large."""
    roots = [_NamedEntry("", "", d.root, d.root.span, d.is_overlay) for d in documents]
    if not any(
        for_each_key(entry.node) or any(for_each_key(inner.node) for inner in entry.entries(_IN_VHOST))
        for root in roots
        for entry in root.entries(_AT_ROOT)
    ):
        return documents
    copier = _Copier(variables, problems)
    copier.multiply([(root, entry) for root in roots for entry in root.entries(_AT_ROOT)])
    vhosts = (entry for root in roots for entry in root.parts if entry.section == "vhosts")
    copier.multiply([(v, entry) for v in vhosts for entry in v.entries(_IN_VHOST, copier.name_of(v))])
    return [
        replace(document, root=copier.body(root, document.root))
        for document, root in zip(documents, roots, strict=True)
    ]


class _Copier:
    def __init__(self, variables: Variables, problems: Problems) -> None:
        self._variables = variables
        self._problems = problems
        self._values = self._characters = 0

    def multiply(self, entries: list[tuple[_NamedEntry, _NamedEntry]]) -> None:
        """Give each holder the copies of its entries. Entries of one written name share their `for_each`."""
        namesakes = defaultdict(list)
        for _, entry in entries:
            namesakes[entry.vhost, entry.section, entry.name].append(entry)
        planned: dict[int, Copies] = {}
        for group in namesakes.values():
            listed = copies_of([(entry.node, entry.is_overlay) for entry in group], self._problems)
            for entry, copies in zip(group, listed, strict=False):
                planned[id(entry)] = copies
                values, characters = _size(entry.node)
                values += 1 + len(entry.variables) + sum(map(len, copies.values())) // max(1, len(copies))
                # Within the copy of a vhost, one copy of each entry is already counted.
                times = max(0, len(copies) - bool(entry.span.copy))
                self._spend(entry.span, values * times, (characters + len(entry.name)) * times)
        for holder, entry in entries:
            is_repeated = id(entry) in planned
            holder.parts += self._copies(entry, planned[id(entry)]) if is_repeated else [entry]

    def _copies(self, entry: _NamedEntry, copies: Copies) -> Iterator[_NamedEntry]:
        names = set()
        for written, own in copies.items():
            each = self._text(written, entry)
            variables = {**entry.variables, EACH: each} | (
                {EACH_VHOST: each} if entry.section == "vhosts" else {}
            )
            span = entry.span._replace(copy=" / ".join(filter(None, (entry.span.copy, quoted(each[:60])))))
            copy = _NamedEntry(
                entry.section, entry.name, entry.node, span, entry.is_overlay, variables, is_copy=True
            )
            for name, text in own.items():
                variables[name] = self._text(text, copy)
            if (name := self._text(entry.name, copy)) in names:
                message = f"Several copies are named {quoted(name)}."
                self._problems.error("duplicate-key", span, message, "Put ${each} in its key.")
                return
            names.add(name)
            yield copy

    def name_of(self, vhost: _NamedEntry) -> str:
        name = self._text(vhost.name, vhost)
        with suppress(BadValueError):  # the reader reports it
            return self._variables.fill(name)
        return name

    def body(self, entry: _NamedEntry, node: LocatedMap) -> LocatedMap:
        sections = {"": _AT_ROOT, "vhosts": _IN_VHOST}.get(entry.section, ())
        body = LocatedMap(_within(node.span, entry.span))
        for key, value in node.items():
            span = _within(node.spans[key], entry.span)
            if key in sections and isinstance(value, LocatedMap):
                body.put(key, LocatedMap(_within(value.span, span)), span)
            elif key not in KEYS or not entry.section:
                body.put(key, self._filled(value, entry), span)
        # What is written for one copy comes last, so that it wins in an overlay.
        for part in sorted(entry.parts, key=lambda part: not part.is_copy):
            inner = self.body(part, part.node) if isinstance(part.node, LocatedMap) else part.node
            self._join(body[part.section], self._text(part.name, part), inner, part.span, entry.is_overlay)
        return body

    def _join(self, total: LocatedMap, key: str, value: Node, span: Span, is_overlay: bool) -> None:
        earlier = total.get(key)
        if isinstance(earlier, LocatedMap) and isinstance(value, LocatedMap):
            total[key] = earlier = earlier.copy()
            for name, inner in value.items():
                self._join(earlier, name, inner, value.spans[name], is_overlay)
        elif earlier is None or is_overlay or is_null(earlier):
            total.put(key, value, span)
        elif not is_null(value):
            report_repeated(key, span, total.spans[key], self._problems)

    def _filled(self, node: Node, entry: _NamedEntry) -> Node:
        if not entry.variables:
            return node
        if isinstance(node, Scalar):
            if "${" not in node.text:
                return node
            # A copy that is named "null" is still text.
            filled = node._replace(text=self._text(node.text, entry))
            return filled._replace(is_plain=False) if filled.is_null else filled
        if isinstance(node, LocatedList):
            items = LocatedList(_within(node.span, entry.span))
            for item, span in zip(node, node.spans, strict=True):
                items.put(self._filled(item, entry), _within(span, entry.span))
            return items
        entries = LocatedMap(_within(node.span, entry.span))
        for written, value in node.items():
            key, span = self._text(written, entry), _within(node.spans[written], entry.span)
            if key in entries:
                report_repeated(key, span, entries.spans[key], self._problems)
            entries.put(key, self._filled(value, entry), span)
        return entries

    def _text(self, text: str, entry: _NamedEntry) -> str:
        def look_up(name: str) -> str | None:
            value = entry.variables.get(name)
            self._spend(entry.span, 0, len(value or ""))
            return value

        return substitute(text, look_up) if "${" in text else text

    def _spend(self, span: Span, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_FILE_BYTES:
            limit = f"{MAX_VALUES:,} keys and values, or {MAX_FILE_BYTES // 10**6} MB"
            message = f"The copies of for_each come to more than {limit}."
            raise TopologyError([diagnose("too-large", span, message, "Apply them in several runs.")])


def _size(node: Node, *, is_entry: bool = True) -> tuple[int, int]:
    """Its values, counted as those of a file are, and its characters."""
    if isinstance(node, Scalar):
        return 1, len(node.text)
    keys = [key for key in node if not (is_entry and key in KEYS)] if isinstance(node, LocatedMap) else []
    inner = [node[key] for key in keys] if isinstance(node, LocatedMap) else node
    sizes = [_size(value, is_entry=False) for value in inner]
    return 2 + len(keys) + sum(size[0] for size in sizes), sum(map(len, keys)) + sum(
        size[1] for size in sizes
    )
