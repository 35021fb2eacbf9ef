"""The queues and exchanges that a shovel or a federation upstream names."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from rabbit_setup._kinds.parameter import SHOVEL, UPSTREAM
from rabbit_setup._model.resource import Key, Resource, split_name

_SIDES = {SHOVEL: ("src-", "dest-"), UPSTREAM: ("",)}
"""By component, how the keys of each end begin."""


class End(NamedTuple):
    key: Key
    is_source: bool
    is_local: bool
    """Its URI has no host. With one, nobody knows whether it leads back to this cluster."""


def link_places(resource: Resource) -> Iterator[tuple[str, str, bool]]:
    """For each end: how its keys begin, a vhost that it may be in, and whether that is surely here."""
    key, value = resource.key, resource.attributes.get("value")
    if key.kind != "parameter" or not isinstance(value, dict):
        return
    for prefix in _SIDES.get(split_name(key.name)[0], ()):
        uris = value.get(f"{prefix}uri", [])
        for uri in uris if isinstance(uris, list) else [uris]:
            # A secret prints with its password masked.
            host, _, path = str(uri).partition("://")[2].partition("?")[0].rpartition("@")[2].partition("/")
            for vhost in [unquote(path)] if path else dict.fromkeys([key.vhost, "/"]):
                yield prefix, vhost, not host and bool(path or vhost == key.vhost)


def link_ends(resource: Resource) -> Iterator[End]:
    """Nothing for any other object."""
    for prefix, vhost, is_local in link_places(resource):
        for kind in ("queue", "exchange"):
            if isinstance(name := resource["value"].get(prefix + kind), str):
                yield End(Key(resource.key.connection, kind, vhost, name), prefix != "dest-", is_local)
