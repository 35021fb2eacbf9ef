"""Deal with the objects of an inventory that a topology file cannot hold as they are."""

from typing import Any

from rabbit_setup._convert.inventory import Inventory
from rabbit_setup._files.declarations import name_fault
from rabbit_setup._files.parse import MAX_DEPTH
from rabbit_setup._kinds import KINDS, is_built_in
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES, EXCHANGE
from rabbit_setup._model.names import MAX_NAME_BYTES
from rabbit_setup._model.resource import Resource

# How deep a value may nest: a file's limit, less the levels above the deepest value, a binding's argument.
_MAX_VALUE_DEPTH = MAX_DEPTH - 8


def leave_out_unwritable(inventory: Inventory) -> None:
    for resource in list(inventory.resources.values()):
        if fault := _fault(resource):
            inventory.leave_out(resource, fault, "Make it anew without that, or manage it by other means.")


def add_bound_built_ins(inventory: Inventory) -> None:
    """A binding is written under its destination, so a built-in exchange that is one needs an entry."""
    for binding in [resource for key, resource in inventory.resources.items() if key.kind == "binding"]:
        key = destination_of(binding)
        if is_built_in(key) and key not in inventory.resources:
            body = {"type": BUILT_IN_EXCHANGES[key.name], "internal": key.name == "amq.rabbitmq.trace"}
            inventory.add(Resource(key, EXCHANGE.from_file(body), binding.origin))


def bindings_without_destination(inventory: Inventory) -> list[Resource]:
    resources = inventory.resources
    return [r for key, r in resources.items() if key.kind == "binding" and destination_of(r) not in resources]


def _fault(resource: Resource) -> str | None:
    key, kind = resource.key, KINDS[resource.key.kind]
    if kind.in_vhost and (fault := name_fault(key.vhost)):
        return f"the name of its vhost {fault}"
    if key.kind == "binding" and len(resource["routing_key"].encode()) > MAX_NAME_BYTES:
        return f"its routing key is longer than {MAX_NAME_BYTES} bytes"
    names = kind.names(key)
    if fault := next(filter(None, map(name_fault, names)), None):
        return f"{'its name' if len(names) == 1 else 'a name in it'} {fault}"
    if _is_deeper(resource.attributes, _MAX_VALUE_DEPTH):
        return f"it has values nested deeper than {_MAX_VALUE_DEPTH} levels"
    return None


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)
