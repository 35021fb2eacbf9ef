"""Load a definitions file as if it were a topology file, with each finding at its line in the JSON."""

from typing import Any

from rabbit_setup._convert.export_writer import WrittenTopology, write_down
from rabbit_setup._convert.formats.definitions import is_definitions
from rabbit_setup._convert.input_formats import Documents, parse_documents, take_inventory
from rabbit_setup._convert.inventory import NOT_NEEDED
from rabbit_setup._convert.layout import Path
from rabbit_setup._convert.placeholders import VARIABLE
from rabbit_setup._files.parse import Node, Scalar
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.yaml_text import spelling
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.queue import TYPE_ARGUMENT
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.resource import Origin
from rabbit_setup._model.topology import Source

# Where a row of definitions has what an entry of ours has under these keys.
_PLACES: dict[str | int, Path] = {
    "type": ("arguments", TYPE_ARGUMENT),
    "alternate_exchange": ("arguments", ALTERNATE),
    "apply_to": ("apply-to",),
    "exchange": ("source",),
    "default_queue_type": ("metadata", "default_queue_type"),
    "protected_from_deletion": ("metadata", "protected_from_deletion"),
}


def parse_json_file(path: str, source: Source, problems: Problems) -> Documents | None:
    documents = parse_documents(path, source, problems)
    if not documents or len(documents) > 1 or not is_definitions(documents[0][0]):
        return documents
    written = write_down(take_inventory(documents), with_secrets=True, keeps_faults=True, groups_keys=False)
    problems += [note for note in written.notes if note.rule not in (NOT_NEEDED, VARIABLE)]
    span = documents[0][1]
    return [(_located(written.layout.tree, (), Origin(span), (), written)[0], span)]


def _located(
    value: Any, path: Path, origin: Origin, within: Path, written: WrittenTopology
) -> tuple[Node, Span]:
    """`origin` is that of the nearest entry around the value, and `within` the path from there."""
    if path in written.layout.origins:
        origin, within = written.layout.origins[path], ()
    elif len(within) == 1 and within[0] not in (origin.body or ()):
        within = _PLACES.get(within[0], within)
    span = origin.at(*within)
    if isinstance(value, dict):
        entries = LocatedMap(span)
        for key, item in value.items():
            name = written.placeholders.as_variables(spelling(key)[0])
            entries.put(name, *_located(item, (*path, key), origin, (*within, key), written))
        return entries, span
    if isinstance(value, list):
        items = LocatedList(span)
        for index, item in enumerate(value):
            items.put(*_located(item, (*path, index), origin, (*within, index), written))
        return items, span
    text, is_text = spelling(value)
    return Scalar(written.placeholders.as_variables(text), is_plain=not is_text), span
