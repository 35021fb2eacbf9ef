"""Narrow an export to what some files lack, in a form that adds up with them."""

from rabbit_setup._convert.entries import entry
from rabbit_setup._convert.inventory import NOT_CARRIED, Inventory, place_of
from rabbit_setup._files.yaml_text import one_line
from rabbit_setup._frameworks import messenger
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import BINDING, destination_of
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared


def keep_unmanaged(inventory: Inventory, declared: Declared) -> None:
    inventory.rabbitmq = None
    delays = messenger.delay_exchanges(declared.resources)
    inventory.resources = {
        key: resource
        for key, resource in inventory.resources.items()
        if key not in declared.resources and key not in delays and not _is_ignored(resource, declared)
    }
    inventory.labels = _labels(declared)
    # Every broker has the vhost "/". It is drift only once something is in it.
    in_default = [key for key in inventory.resources if key.vhost == "/"]
    if [key.kind for key in in_default] == ["vhost"]:
        del inventory.resources[in_default[0]]
    for key, binding in list(inventory.resources.items()):
        if key.kind == "binding" and (destination := declared.resources.get(destination_of(binding))):
            del inventory.resources[key]
            if not destination.is_apps:
                _ask_for_binding(binding, destination, inventory)


def _labels(declared: Declared) -> dict[Key, str]:
    sections = declared.root.body.get("vhosts", {}) if declared.root.body else {}
    by_body = {id(body): label for label, body in sections.items()}
    return {vhost.key: by_body[id(vhost.origin.body)] for vhost in declared.of_kind("vhost") if vhost.origin}


def _is_ignored(resource: Resource, declared: Declared) -> bool:
    kind, scope = KINDS[resource.key.kind], declared.scopes.get(resource.key.vhost_key)
    return kind.in_vhost and scope is not None and scope.ignores(*kind.name_in_scope(resource))


def _ask_for_binding(binding: Resource, destination: Resource, inventory: Inventory) -> None:
    """A second file cannot add to the entry of a queue or exchange, so this is left to the user."""
    message = f"The {BINDING.describe(binding)} in {quoted(binding.key.vhost)} cannot stand in another file."
    cure = f"Add it to the bindings of its destination: {one_line(entry(binding, None))}"
    if destination.generated_by:
        cure = "Its destination is generated, as by retry. Bind a queue or exchange of your own instead."
    inventory.notes.warning(NOT_CARRIED, place_of(destination), message, cure)
