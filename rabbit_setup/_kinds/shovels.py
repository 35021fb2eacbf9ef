"""The queues and exchanges that a shovel names."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from rabbit_setup._kinds.parameter import SHOVEL
from rabbit_setup._model.resource import Key, Resource, split_name


class End(NamedTuple):
    key: Key
    is_source: bool
    is_local: bool
    """Its URI has no host. With one, nobody knows whether it leads back to this cluster."""


def shovel_ends(resource: Resource) -> Iterator[End]:
    """Nothing for any other object."""
    key = resource.key
    is_shovel = key.kind == "parameter" and split_name(key.name)[0] == SHOVEL
    value = resource["value"] if is_shovel and isinstance(resource["value"], dict) else {}
    for side in ("src", "dest"):
        uris = value.get(f"{side}-uri", [])
        for uri in uris if isinstance(uris, list) else [uris]:
            # A secret prints with its password masked.
            host, _, path = str(uri).partition("://")[2].partition("?")[0].rpartition("@")[2].partition("/")
            for kind in ("queue", "exchange"):
                if isinstance(name := value.get(f"{side}-{kind}"), str):
                    for vhost in [unquote(path)] if path else dict.fromkeys([key.vhost, "/"]):
                        is_certain = not host and bool(path or vhost == key.vhost)
                        yield End(Key(key.connection, kind, vhost, name), side == "src", is_certain)
