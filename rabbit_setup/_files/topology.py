"""Paths in, a declared topology out: parse, copy, type, add up, overlay, validate, declare, expand."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rabbit_setup._files.chains import expand_chains
from rabbit_setup._files.declarations import Declarations
from rabbit_setup._files.documents import Document, open_document, says_nothing
from rabbit_setup._files.files import StrPath, find_files, link_guard, read_sources
from rabbit_setup._files.for_each import with_copies
from rabbit_setup._files.ladders import expand_ladders
from rabbit_setup._files.merge import ROOT, add, new_names, overlaid
from rabbit_setup._files.parse import Node, parse
from rabbit_setup._files.permissions import compile_permissions
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.queue_defaults import QueueDefaults
from rabbit_setup._files.root_sections import Connections, declare_global_parameters, declare_users
from rabbit_setup._files.schema_check import topology_shape, validate
from rabbit_setup._files.secrecy import Secrecy, without_environment
from rabbit_setup._files.unroutable import expand_unroutable
from rabbit_setup._files.variable_maps import read_variable_files
from rabbit_setup._files.variables import Variables
from rabbit_setup._files.vhosts import declare_vhost, drop_empty_policies
from rabbit_setup._model.diagnostic import has_errors, in_file_order
from rabbit_setup._model.errors import TopologyError
from rabbit_setup._model.inputs import Allowance, Inputs, OnVhosts
from rabbit_setup._model.located import LocatedMap, Span
from rabbit_setup._model.resource import Key, Origin
from rabbit_setup._model.topology import EVERY_SECTION, Declared, NewName, Scope, Source
from rabbit_setup._model.version import NEWEST, parse_version

Parser = Callable[[str, Source, Problems], list[tuple[Node, Span]] | None]


def load_files(
    paths: Iterable[StrPath],
    overlays: Iterable[StrPath] = (),
    variables: Mapping[str, str] | None = None,
    parser: Parser = parse,
    var_files: Iterable[StrPath] = (),
    allowance: Allowance | None = None,
    on_vhosts: OnVhosts | None = None,
) -> Declared:
    """Never raises for a fault in the files: it is among the result's diagnostics."""
    problems, inputs = Problems(), Inputs(allowance)
    overlay_files = [file for path in overlays for file in find_files([path], problems, inputs=inputs)]
    variable_files = [path for path in map(Path, var_files) if link_guard(path, problems, inputs)(path)]
    apart = {file.resolve() for file in overlay_files + variable_files}
    files = [file for file in find_files(paths, problems, inputs=inputs) if file.resolve() not in apart]
    sources, laid_over, of_variables = (
        read_sources(group, problems) for group in (files, overlay_files, variable_files)
    )
    return load_sources(sources, laid_over, variables, parser, problems, of_variables, inputs, on_vhosts)


def load_sources(
    files: Mapping[str, Source],
    overlays: Mapping[str, Source] | None = None,
    variables: Mapping[str, str] | None = None,
    parser: Parser = parse,
    problems: Problems | None = None,
    var_files: Mapping[str, Source] | None = None,
    inputs: Inputs | None = None,
    on_vhosts: OnVhosts | None = None,
) -> Declared:
    """The same for text that is already in memory, by path.

    Variable files stay out of the result's `sources`, so that no finding shows a line of one.
    """
    problems = Problems() if problems is None else problems
    of_files = read_variable_files(var_files or {}, problems)
    is_whole = not problems
    documents: list[Document] = []
    for group, is_overlay in ((files, False), (overlays or {}, True)):
        for path, source in group.items():
            parsed = parser(path, source, problems)
            is_whole &= parsed is not None
            if parsed is not None and not is_overlay and all(says_nothing(node) for node, _ in parsed):
                message = "This file declares nothing."
                span = parsed[0][1] if parsed else Span(path, 1, 1)
                problems.warning("empty-file", span, message, "Fill it in or remove it.")
            opened = (open_document(node, at, is_overlay, problems) for node, at in parsed or ())
            documents += filter(None, opened)
    own, inputs, secrecy = _declared_variables(documents, problems), inputs or Inputs(), Secrecy()
    sources = {**files, **(overlays or {})}
    while True:
        known = Variables(variables or {}, own, of_files, replace(inputs, shown=set()), secrecy)
        declared = _read(documents, known, sources, is_whole, Problems(problems), on_vhosts)
        # A later line can show that a variable is a password. Then all that was made of it is dropped.
        if not secrecy.has_missed(known.inputs):
            told = tuple(without_environment(found, known.inputs) for found in declared.diagnostics)
            return replace(declared, diagnostics=told, overlays=list(overlays or ()))


def _read(
    documents: list[Document],
    known: Variables,
    sources: Mapping[str, Source],
    is_whole: bool,
    problems: Problems,
    on_vhosts: OnVhosts | None,
) -> Declared:
    faults = Problems()
    try:
        documents = with_copies(documents, known, faults)
    except TopologyError as error:
        documents, faults = [], Problems(error.diagnostics)
    problems += faults
    is_whole &= not faults
    merged, new = _merge(documents, known, problems)
    # With no error so far, each value has its type, though it is not validated yet.
    if on_vhosts and "connections" not in merged and not has_errors(problems):
        on_vhosts({(body or {}).get("name", label) for label, body in merged.get("vhosts", {}).items()})
    drop_empty_policies(merged, problems)
    validate(merged, topology_shape(), problems)
    return replace(_declare(merged, known, sources, is_whole, problems), new_in_overlays=new)


def _declared_variables(documents: list[Document], problems: Problems) -> dict[str, str]:
    declared = LocatedMap(Span("", 1, 1))
    for document in documents:
        if document.is_overlay:
            declared = overlaid(declared, document.variables(problems))
        else:
            add(declared, document.variables(problems), {}, problems)
    return {name: value for name, value in declared.items() if value is not None}


def _merge(
    documents: list[Document], variables: Variables, problems: Problems
) -> tuple[LocatedMap, list[NewName]]:
    overlays = [document.read(variables, problems) for document in documents if document.is_overlay]
    defaults = QueueDefaults(overlays, problems)
    merged = LocatedMap(documents[0].root.span if documents else Span("", 1, 1))
    for document in documents:
        if not document.is_overlay:
            typed = document.read(variables, problems)
            defaults.apply(typed)
            add(merged, typed, ROOT, problems)
    new: list[NewName] = []
    for overlay in overlays:
        new += new_names(merged, overlay, ROOT)
        merged = overlaid(merged, overlay)
        defaults.apply(merged, only_new=True)
    return merged, new


def _scope(body: Mapping[str, Any]) -> Scope:
    owns, ignore = (
        {EVERY_SECTION: ["*"]} if body.get(k) == "all" else body.get(k, {}) for k in ("owns", "ignore")
    )
    return Scope(owns, ignore)


def _declare(
    document: LocatedMap,
    variables: Variables,
    sources: Mapping[str, Source],
    is_whole: bool,
    problems: Problems,
) -> Declared:
    found = Declarations(problems)
    connections = Connections(document, problems, variables.inputs)
    scopes = {}
    vhosts = document.get("vhosts", {})
    for label, body in vhosts.items():
        name, span = body.get("name", label), vhosts.spans[label]
        for connection in connections.of(body, span) if found.accepts_name(name, span) else ():
            key = Key(connection, "vhost", name, name)
            declare_vhost(key, body, span, found)
            scopes[key] = _scope(body)
    declare_users(document, connections, found, variables)
    if not connections.in_use:
        connections.use_default()
    declare_global_parameters(document, connections, found)

    version = parse_version(document.get("rabbitmq", ""))
    ladders = expand_ladders(found, version or NEWEST)
    expand_unroutable(found)
    compile_permissions(found, ladders, expand_chains(found, version or NEWEST))
    return Declared(
        resources=found.resources,
        connections=connections.in_use,
        root_scope=_scope(document),
        scopes=scopes,
        ladders=ladders,
        rabbitmq=version,
        root=Origin(document.span, document),
        sources=sources,
        diagnostics=tuple(in_file_order(problems)),
        is_whole=is_whole,
        inputs=variables.inputs,
    )
