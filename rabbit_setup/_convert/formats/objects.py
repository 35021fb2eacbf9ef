"""Resources from what every format says in much the same words."""

from dataclasses import replace
from typing import Any

from rabbit_setup._convert.formats.fields import Fields, UnreadableError
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._model.resource import Key, Origin, Resource, join_name
from rabbit_setup._model.text import quoted


def vhost_key(connection: str, name: str) -> Key:
    return Key(connection, "vhost", name, name)


def declared(key: Key, origin: Origin, **body: Any) -> Resource:
    """`body` has the keys of the object's entry in a topology file."""
    return Resource(key, KINDS[key.kind].from_file(body), origin)


def binding(vhost: Key, fields: Fields, type_key: str, routing_key: str) -> Resource:
    """The last two are the format's spellings of those keys."""
    kind = fields.text(type_key)
    if kind not in ("queue", "exchange"):
        raise UnreadableError(
            fields.at(type_key), f"Nothing is bound to a {quoted(kind)}.", "Write queue or exchange."
        )
    destination = vhost.sibling(kind, fields.text("destination"))
    origin = Origin(fields.at("destination"), fields.node)
    return make_binding(
        fields.text("source"), destination, fields.text(routing_key, ""), fields.table("arguments"), origin
    )


def policy(key: Key, fields: Fields, apply_to: str) -> Resource:
    body = {"pattern": fields.text("pattern"), "definition": fields.table("definition")}
    return declared(key, fields.origin, **body, apply_to=apply_to, priority=fields.integer("priority", 0))


def permission(vhost: Key, user: str, fields: Fields) -> Resource:
    patterns = {name: fields.text(name, "") for name in ("configure", "write", "read")}
    return declared(vhost.sibling("permission", user), Origin(fields.at("user"), fields.node), **patterns)


def topic_permission(vhost: Key, user: str, fields: Fields) -> Resource:
    key = vhost.sibling("topic_permission", join_name(user, fields.text("exchange")))
    patterns = {name: fields.text(name, "") for name in ("write", "read")}
    return declared(key, Origin(fields.at("user"), fields.node), **patterns)


def parameter(vhost: Key, component: str, name: str, value: Any, origin: Origin) -> Resource:
    row = {"vhost": vhost.name, "component": component, "name": name, "value": value}
    return as_listed("parameter", vhost.connection, row, origin)


def as_listed(kind: str, connection: str, row: dict[str, Any], origin: Origin) -> Resource:
    """From a row as the broker lists it, which marks the secrets in it."""
    resource = KINDS[kind].from_wire(connection, row)
    assert resource is not None
    return replace(resource, origin=origin)
