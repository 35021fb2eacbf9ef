"""Other tools' files as topology files."""

from collections.abc import Mapping
from pathlib import Path

from rabbit_setup._convert.export_writer import WrittenTopology, write_down
from rabbit_setup._convert.formats.wrappers import HAS_SECTION
from rabbit_setup._convert.input_formats import FORMATS, Documents, parse_documents, take_inventory
from rabbit_setup._convert.placeholders import PLACEHOLDER
from rabbit_setup._files.files import YAML_SUFFIXES, StrPath, find_files, read_source
from rabbit_setup._files.problems import Problems
from rabbit_setup._model.diagnostic import diagnose, has_errors
from rabbit_setup._model.errors import TopologyError, UsageError
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Source


def read_documents(paths: list[StrPath]) -> tuple[Documents, list[str]]:
    """Also the folders' JSON files that are about something else. Raises TopologyError for a bad file."""
    problems = Problems()
    named = set(map(Path, paths))
    sources, skipped = {}, []
    for file in find_files(paths, problems, (*YAML_SUFFIXES, ".json")):
        if source := read_source(file, problems):
            if file in named or file.suffix.lower() != ".json" or _may_convert(source):
                sources[str(file)] = source
            else:
                skipped.append(str(file))
    return parse_sources(sources, problems), skipped


def _may_convert(source: Source) -> bool:
    text = "\n".join(source.lines)
    return '"apiVersion"' in text or bool(HAS_SECTION.search(text))


def parse_sources(sources: Mapping[str, Source], problems: Problems) -> Documents:
    documents = [d for path, source in sources.items() for d in parse_documents(path, source, problems) or ()]
    if has_errors(problems):
        raise TopologyError(problems)
    return documents


def convert(
    documents: Documents,
    *,
    vhost: str | None = None,
    connection: str | None = None,
    variables: Mapping[str, str] | None = None,
    with_secrets: bool = False,
) -> WrittenTopology:
    if not documents:
        raise TopologyError([diagnose("invalid-value", None, "The input is empty.", f"Give {FORMATS}.")])
    inventory = take_inventory(documents, vhost=vhost, connection=connection, variables=variables)
    if any(note.rule == PLACEHOLDER and note.severity == "error" for note in inventory.notes):
        raise TopologyError(inventory.notes)
    if vhost is not None:
        known = sorted({key.vhost for key in inventory.resources} - {""})
        if vhost not in known:
            raise UsageError(
                f"The input has no vhost {quoted(vhost)}. It has {listed(map(quoted, known)) or 'none'}."
            )
        inventory.keep_vhost(vhost)
    written = write_down(inventory, with_secrets=with_secrets, keeps_faults=True)
    if not inventory.resources:
        nothing = diagnose("invalid-value", None, "The input holds no object to convert.", f"Give {FORMATS}.")
        raise TopologyError([*written.notes, nothing])
    return written
