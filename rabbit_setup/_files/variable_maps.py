"""Variables as they are written: under `variables`, for one copy, or in a variable file."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from rabbit_setup._files.files import read_sources
from rabbit_setup._files.parse import Node, Scalar, is_null, parse
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.variables import NAME, plain_values
from rabbit_setup._model.errors import TopologyError
from rabbit_setup._model.located import LocatedMap, Span
from rabbit_setup._model.topology import Source


def variable_texts(node: Node, span: Span, holder: str, problems: Problems) -> LocatedMap:
    """As typed. None for one that is null."""
    texts = LocatedMap(span)
    if isinstance(node, LocatedMap):
        for name, value in node.items():
            if isinstance(value, Scalar):
                texts.put(name, None if value.is_null else value.text, node.spans[name])
            else:
                message = "A variable holds one value, not a list or a map."
                problems.error("invalid-value", node.spans[name], message, "Use a YAML anchor for those.")
    elif not is_null(node):
        problems.error("invalid-value", span, f"{holder} must be a map.", "Write name: value pairs.")
    return texts


def read_variable_files(files: Mapping[str, Source], problems: Problems) -> dict[str, str]:
    """A later file wins. No message quotes a value, which may be a secret."""
    texts: dict[str, str | None] = {}
    for path, source in files.items():
        for node, span in parse(path, source, problems) or ():
            if isinstance(node, LocatedMap) and isinstance(node.get("variables"), LocatedMap):
                node = node["variables"] if len(node) == 1 else node
            if isinstance(node, LocatedMap):
                for name, value in node.items():
                    _check_entry(name, value, node.spans[name], problems)
            texts |= variable_texts(node, span, "A variable file", problems)
    return {name: text for name, text in texts.items() if text is not None}


def _check_entry(name: str, value: Node, span: Span, problems: Problems) -> None:
    if not re.fullmatch(NAME, name):
        cure = 'Write name: value. A name starts with a letter or "_", and may hold digits, "." and "-".'
        problems.error("invalid-name", span, "This is not the name of a variable.", cure)
    elif isinstance(value, Scalar) and value.swallowed:
        message = f'This is empty, because YAML does not read an unquoted "{value.swallowed}" as text.'
        problems.error("invalid-value", span, message, "Quote the value, or write null for none.")


def values_in(var_files: Iterable[Path]) -> dict[str, str]:
    """What a saved plan can look up in variable files. Raises TopologyError."""
    problems = Problems()
    texts = read_variable_files(read_sources(var_files, problems), problems)
    if problems:
        raise TopologyError(problems)
    return plain_values(texts)
