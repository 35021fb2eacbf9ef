"""Definitions that stand inside another file: a ConfigMap, a Secret, Helm values, a Compose file."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress

from rabbit_setup._convert.formats.definitions import SECTIONS, is_definitions
from rabbit_setup._convert.formats.json_nodes import parse_json
from rabbit_setup._files.parse import Node
from rabbit_setup._files.problems import Problems
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.topology import Source

HAS_SECTION = re.compile(rf'"(?:{"|".join(SECTIONS)})"\s*:\s*\[')
_BASE64 = re.compile(r"[A-Za-z0-9+/\s]{16,}+=*\s*")
# kubectl keeps a copy of the whole manifest under its annotations.
_ABOUT_THE_WRAPPER = "metadata"


def definitions_within(root: Node, span: Span, problems: Problems) -> list[tuple[Node, Span]]:
    """By their keys, as a broker reads the files of a folder. Raises TopologyError if one is not JSON."""
    return list(_search(root, span, "", problems, set()))


def _search(
    node: Node, span: Span, key: str, problems: Problems, seen: set[int]
) -> Iterator[tuple[Node, Span]]:
    # An alias gives the same node again.
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, LocatedList):
        for item, at in zip(node, node.spans, strict=True):
            yield from _search(item, at, key, problems, seen)
    elif not isinstance(node, LocatedMap):
        if text := _definitions_text(node.text):
            yield parse_json(f"{span.path}[{key}]", Source(text.encode()), problems)
    elif "definition" in key.lower() and is_definitions(node):
        yield node, span
    else:
        for name in sorted(node.keys() - {_ABOUT_THE_WRAPPER}):
            yield from _search(node[name], node.spans[name], name, problems, seen)


def _definitions_text(text: str) -> str | None:
    if _BASE64.fullmatch(text):
        with suppress(ValueError):
            text = base64.b64decode(text).decode("utf-8-sig")
    return text if text.lstrip().startswith("{") and HAS_SECTION.search(text) else None
