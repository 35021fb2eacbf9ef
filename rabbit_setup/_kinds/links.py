"""The queues and exchanges that a shovel or a federation upstream names."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from rabbit_setup._kinds.parameter import SHOVEL, UPSTREAM
from rabbit_setup._model.resource import Key, Resource, split_name
from rabbit_setup._model.secret import Secret

_SIDES = {SHOVEL: ("src-", "dest-"), UPSTREAM: ("",)}
"""By component, how the keys of each end begin."""


class End(NamedTuple):
    key: Key
    is_source: bool
    is_local: bool
    """Its URI has no host. With one, nobody knows whether it leads back to this cluster."""


def link_uris(resource: Resource) -> Iterator[tuple[str, str]]:
    """Each with how the keys of its end begin. Its password is masked, and an unset variable is `${…}`."""
    key, value = resource.key, resource.attributes.get("value")
    if key.kind != "parameter" or not isinstance(value, dict):
        return
    for prefix in _SIDES.get(split_name(key.name)[0], ()):
        uris = value.get(f"{prefix}uri", [])
        for uri in uris if isinstance(uris, list) else [uris]:
            is_unset = isinstance(uri, Secret) and uri.value is None
            yield prefix, (is_unset and uri.reference) or str(uri)


def link_places(resource: Resource) -> Iterator[tuple[str, str, bool]]:
    """For each end: how its keys begin, a vhost that it may be in, and whether that is surely here."""
    here = resource.key.vhost
    for prefix, uri in link_uris(resource):
        host, _, path = uri.partition("://")[2].partition("?")[0].rpartition("@")[2].partition("/")
        for vhost in [unquote(path)] if path else dict.fromkeys([here, "/"]):
            yield prefix, vhost, not host and bool(path or vhost == here)


def link_ends(resource: Resource) -> Iterator[End]:
    """Nothing for any other object."""
    for prefix, vhost, is_local in link_places(resource):
        for kind in ("queue", "exchange"):
            if isinstance(name := resource["value"].get(prefix + kind), str):
                yield End(Key(resource.key.connection, kind, vhost, name), prefix != "dest-", is_local)
