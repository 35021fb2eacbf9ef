"""A module per kind of object. Every module here is picked up, and the other layers loop over KINDS."""

import pkgutil
from importlib import import_module

from rabbit_setup._kinds.base import Kind
from rabbit_setup._model.resource import Key, Resource, same

_found = {
    value
    for module in pkgutil.iter_modules(__path__)
    for value in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(value, Kind)
}

KINDS: dict[str, Kind] = {
    kind.name: kind for kind in sorted(_found, key=lambda kind: (kind.order, kind.name))
}
"""In the order of creation."""


def is_destination(key: Key) -> bool:
    """A queue or an exchange."""
    return KINDS[key.kind].is_destination


def is_built_in(key: Key) -> bool:
    """Every vhost comes with it."""
    return KINDS[key.kind].is_built_in(key)


def subject_of(resource: Resource) -> Key:
    return KINDS[resource.key.kind].subject(resource)


def is_current(wanted: Resource, live: Resource) -> bool:
    return same(*KINDS[wanted.key.kind].comparable(wanted, live))
