"""JSON as the tree that the YAML parser gives, with positions.

The YAML parser itself will not do: it refuses the escapes that JSON has for emoji, and folds some characters.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator

from rabbit_setup._convert.placeholders import placeholder_near
from rabbit_setup._files.parse import (
    JSON_CURE,
    MAX_DEPTH,
    MAX_VALUES,
    TOO_DEEP,
    TOO_MANY,
    Node,
    Scalar,
    not_utf8,
    report_repeated,
)
from rabbit_setup._files.problems import Problems
from rabbit_setup._model.diagnostic import diagnose
from rabbit_setup._model.errors import TopologyError
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.topology import Source

_TOKEN = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"|[{}\[\]]|[^\s,:{}\[\]]+')
_STRING = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"?')
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SYNTAX = "json-syntax"


def parse_json(path: str, source: Source, problems: Problems) -> tuple[Node, Span]:
    """Raises TopologyError if it is not JSON."""
    try:
        text = source.data.decode(json.detect_encoding(source.data))
    except UnicodeDecodeError as error:
        raise TopologyError([not_utf8(_SYNTAX, path, source, error.start, error.reason)]) from None
    if text.lstrip().startswith(("{", "[")) and _count_values(text) > MAX_VALUES:
        raise TopologyError([diagnose("too-large", Span(path, 1, 1), *TOO_MANY)])
    return _JsonTreeBuilder(path, text, problems).document()


def _count_values(text: str) -> int:
    """By the signs between them, which takes no parsing."""
    signs = _STRING.sub("0", text)
    return sum(map(signs.count, ",:{}[]")) - signs.count("{}") - signs.count("[]") + 1


class _JsonTreeBuilder:
    def __init__(self, path: str, text: str, problems: Problems) -> None:
        self._path, self._text, self._problems = path, text, problems
        self._line_starts = [0, *(match.end() for match in _LINE_BREAK.finditer(text))]
        self._tokens = _TOKEN.finditer(text)

    def document(self) -> tuple[Node, Span]:
        try:
            json.loads(self._text, parse_int=str)
        except json.JSONDecodeError as error:
            message, cure = f"This is not valid JSON: {error.msg}.", JSON_CURE
            if placeholder := placeholder_near(self._text, error.pos):
                cure = 'Fill it in first. If it is one value, you can write "${NAME}" in its place.'
                message = f"This is not valid JSON, because of the placeholder {placeholder}."
            raise self._fault(error.pos, message, cure) from None
        except RecursionError:
            raise self._too_deep(0) from None
        first = next(self._tokens)
        return self._node(first, 1), self._span(first.start())

    def _span(self, offset: int) -> Span:
        line = bisect_right(self._line_starts, offset)
        return Span(self._path, line, offset - self._line_starts[line - 1] + 1)

    def _fault(self, offset: int, message: str, cure: str, rule: str = _SYNTAX) -> TopologyError:
        return TopologyError([diagnose(rule, self._span(offset), message, cure)])

    def _too_deep(self, offset: int) -> TopologyError:
        return self._fault(offset, *TOO_DEEP, "too-large")

    def _until(self, closing: str) -> Iterator[re.Match[str]]:
        while (token := next(self._tokens))[0] != closing:
            yield token

    def _string(self, token: re.Match[str]) -> str:
        text: str = json.loads(token[0]) if "\\" in token[0] else token[0][1:-1]
        if _SURROGATE.search(text):
            raise self._fault(
                token.start(), "This text holds half of a \\u pair.", "Write the character itself."
            )
        return text

    def _node(self, token: re.Match[str], depth: int) -> Node:
        if token[0] not in ("{", "["):
            return Scalar(self._string(token), is_plain=False) if token[0][0] == '"' else Scalar(token[0])
        if depth > MAX_DEPTH:
            raise self._too_deep(token.start())
        if token[0] == "[":
            items = LocatedList(self._span(token.start()))
            for item in self._until("]"):
                items.put(self._node(item, depth + 1), self._span(item.start()))
            return items
        entries = LocatedMap(self._span(token.start()))
        for name in self._until("}"):
            key, span = self._string(name), self._span(name.start())
            value = self._node(next(self._tokens), depth + 1)
            if key in entries:
                report_repeated(key, span, entries.spans[key], self._problems)
            else:
                entries.put(key, value, span)
        return entries
