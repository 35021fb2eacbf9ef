"""Recognise the files of other tools, and gather what they declare."""

from collections.abc import Callable, Mapping
from pathlib import Path

from rabbit_setup._convert.formats.definitions import is_definitions, read_definitions
from rabbit_setup._convert.formats.fields import entry_or_note
from rabbit_setup._convert.formats.json_nodes import parse_json
from rabbit_setup._convert.formats.manifests import Manifest, is_manifest, open_manifests
from rabbit_setup._convert.formats.operator import is_operators, read_operator
from rabbit_setup._convert.formats.symfony.application import Application
from rabbit_setup._convert.formats.symfony.bundle import read_bundle
from rabbit_setup._convert.formats.symfony.configuration import LOOKS_LIKE_SYMFONY, Configuration, is_symfony
from rabbit_setup._convert.formats.symfony.messenger import read_messenger
from rabbit_setup._convert.formats.toolkit import is_toolkit, read_toolkit
from rabbit_setup._convert.formats.wrappers import definitions_within
from rabbit_setup._convert.inventory import NOT_CARRIED, NOT_NEEDED, Inventory
from rabbit_setup._files.parse import Node, is_null, parse
from rabbit_setup._files.problems import Problems
from rabbit_setup._kinds import KINDS, is_built_in
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.queue import is_internal_queue
from rabbit_setup._model.errors import TopologyError, UsageError
from rabbit_setup._model.located import Span
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.topology import Source

Documents = list[tuple[Node, Span]]
FORMATS = (
    "definitions JSON, YAML of rabbit-mq-admin-toolkit, Symfony Messenger or RabbitMqBundle, "
    "or Kubernetes manifests"
)


def parse_documents(path: str, source: Source, problems: Problems) -> Documents | None:
    """JSON or YAML, without empty documents. None if the file cannot be read."""
    if not source.data.strip():
        return []
    try:
        return [parse_json(path, source, problems)]
    except TopologyError as error:
        if ".json" in Path(path.lower()).suffixes or error.diagnostics[0].rule == "too-large":
            problems += error.diagnostics
            return None
    documents = parse(path, source, problems, takes_tags=any(map(LOOKS_LIKE_SYMFONY.match, source.lines)))
    return documents and [(n, span) for n, span in documents if not is_null(n)]


def take_inventory(
    documents: Documents,
    *,
    vhost: str | None = None,
    connection: str | None = None,
    variables: Mapping[str, str] | None = None,
) -> Inventory:
    """Raises TopologyError for a document of no known format."""
    inventory, unknown = Inventory(), Problems()
    manifests: list[Manifest] = []
    wrappers: list[Manifest] = []
    symfony: Documents = []

    def read(reader: Callable[[Node, Span, Inventory, str | None], None], found: Documents) -> bool:
        for root, span in found:
            reader(inventory.placeholders.respelt(root, span), span, inventory, vhost)
        return bool(found)

    for root, span in documents:
        if is_manifest(root):
            for manifest in open_manifests([(root, span)], inventory.notes):
                manifests.append(manifest)
                if not is_operators(manifest) and read(
                    read_definitions, definitions_within(manifest.body.node, span, inventory.notes)
                ):
                    wrappers.append(manifest)
        elif is_symfony(root):
            symfony.append((root, span))
        elif is_definitions(root):
            read(read_definitions, [(root, span)])
        elif is_toolkit(root):
            read(read_toolkit, [(root, span)])
        elif read(read_definitions, definitions_within(root, span, inventory.notes)):
            message = "Of this file, only the definitions inside it are converted."
            inventory.notes.warning(NOT_CARRIED, span, message, "Check the rest for users and policies.")
        else:
            cure = (
                "Topology files, the original rabbit-setup's included, load as they are: lint or plan them."
            )
            unknown.error("invalid-value", span, f"This is not {FORMATS}.", cure)
    if unknown:
        raise TopologyError(unknown)
    if symfony:
        _read_symfony(symfony, inventory, vhost, variables or {})
    elif variables:
        raise UsageError("Variables are for Symfony's files, or for topology files with --to definitions.")
    read_operator(manifests, wrappers, inventory, connection)
    _leave_out_brokers_own(inventory)
    return inventory


def _read_symfony(
    documents: Documents, inventory: Inventory, vhost: str | None, variables: Mapping[str, str]
) -> None:
    with entry_or_note(inventory.notes):
        configuration = Configuration(documents, inventory, variables)
        application = Application(inventory, vhost)
        for read in (read_messenger, read_bundle):
            with entry_or_note(inventory.notes):
                read(configuration, application)
        application.report_foreign_exchanges()
        configuration.report()
    if not inventory.resources:
        message = "No AMQP transport, producer or consumer of this configuration can be converted."
        inventory.notes.warning(NOT_CARRIED, documents[0][1], message, "Name the file that has them.")


def _leave_out_brokers_own(inventory: Inventory) -> None:
    resources = list(inventory.resources.values())
    own = {resource.key for resource in resources if _is_brokers_own(resource)}
    gone = {key for key in own if not is_built_in(key)}
    for resource in resources:
        is_binding = resource.key.kind == "binding"
        if resource.key in own or (
            is_binding and not gone.isdisjoint([source_of(resource), destination_of(resource)])
        ):
            inventory.leave_out(resource, "it is the broker's own", "No topology declares it.", NOT_NEEDED)


def _is_brokers_own(resource: Resource) -> bool:
    """A file's queue may have no type, or a misspelt one, and still be the user's."""
    if resource.key.kind == "queue":
        return bool(resource.key.name) and is_internal_queue(resource)
    if resource.key.kind == "binding":
        return not resource["source"] and resource["destination"] == resource["routing_key"]
    return KINDS[resource.key.kind].is_brokers_own(resource)
