"""A copy of one of an application's vhosts on the sandbox, for one test."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rabbit_setup._api.broker import Broker
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.base import Request
from rabbit_setup._kinds.parameter import PLUGIN_OF_COMPONENT
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.resource import Key, Resource, split_name
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared, Scope, Topology
from rabbit_setup._sandbox.sandbox import Sandbox


@contextmanager
def fresh_vhost(topology: Topology, vhost: str | None) -> Iterator[str]:
    """Yields its AMQP URL. The sandbox is started if need be, and left running for the next test."""
    name = f"test-{secrets.token_hex(6)}"
    copy = _renamed(topology._declared, _chosen(topology._declared, vhost), name)
    node = Sandbox().up()[0]
    with Broker(node.url, timeout=120) as broker:
        try:
            broker.apply(broker.plan(Topology(copy)))
            yield f"{node.amqp_url}/{name}"
        finally:
            broker._session.client.send(Request("DELETE", ("vhosts", name)))


def _chosen(declared: Declared, name: str | None) -> Key:
    vhosts = [vhost.key for vhost in declared.narrowed(vhost=name).of_kind("vhost")]
    if len({key.name for key in vhosts}) != 1:
        names = listed(quoted(key.name) for key in vhosts) or "none"
        raise UsageError(f'Choose a vhost with @pytest.mark.rabbit_setup(vhost="…"). The files have {names}.')
    return vhosts[0]


def _renamed(declared: Declared, vhost: Key, name: str) -> Declared:
    def moved(key: Key) -> Key:
        return key._replace(vhost=name, name=name if key.kind == "vhost" else key.name)

    def copy(resource: Resource) -> Resource:
        origin = resource.origin
        if origin and origin.generated_by:
            origin = replace(origin, generated_by=moved(origin.generated_by))
        return replace(resource, key=moved(resource.key), origin=origin)

    own = declared.narrowed(vhost.connection, vhost.name)
    return replace(
        own,
        resources={moved(key): copy(resource) for key, resource in own.resources.items() if _is_wanted(key)},
        scopes={moved(vhost): Scope()},
        ladders={moved(key): ladder for key, ladder in own.ladders.items()},
    )


def _is_wanted(key: Key) -> bool:
    """Users are shared by all vhosts, and a shovel or an upstream would drain a real broker."""
    is_link = key.kind == "parameter" and split_name(key.name)[0] in PLUGIN_OF_COMPONENT
    return bool(key.vhost) and KINDS[key.kind].user_of(key) is None and not is_link
