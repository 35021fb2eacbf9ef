"""Bindings from an exchange to a queue or to another exchange."""

import hashlib
from collections.abc import Iterable
from typing import Any

from rabbit_setup._kinds.base import Definitions, Kind, Request, Row
from rabbit_setup._kinds.binding_hash import with_voids
from rabbit_setup._kinds.exchange import CONSISTENT_HASH, JMS_TOPIC
from rabbit_setup._model.resource import Attributes, Key, Origin, Resource, canonical, join_name, split_name
from rabbit_setup._model.text import quoted


def make_binding(
    source: str,
    destination: Key,
    routing_key: str = "",
    arguments: Attributes | None = None,
    origin: Origin | None = None,
    facts: Attributes | None = None,
) -> Resource:
    """Named `source~kind~destination~key`, and then a digest of its arguments if it has any."""
    name = join_name(source, destination.kind, destination.name, routing_key)
    if arguments:
        name += "~" + hashlib.sha256(canonical(arguments).encode()).hexdigest()[:12]
    attributes = {
        "source": source,
        "destination_type": destination.kind,
        "destination": destination.name,
        "routing_key": routing_key,
        "arguments": arguments or {},
    }
    key = Key(destination.connection, "binding", destination.vhost, name)
    return Resource(key, attributes, origin, facts or {})


def source_of(binding: Resource) -> Key:
    return binding.key.sibling("exchange", binding["source"])


def destination_of(binding: Resource) -> Key:
    return binding.key.sibling(binding["destination_type"], binding["destination"])


def redirected(binding: Resource, destination: Key) -> Resource:
    """The same binding to another destination."""
    return make_binding(binding["source"], destination, binding["routing_key"], binding["arguments"])


def has_void_value(resource: Resource) -> bool:
    """Whether it is a binding that asks only for a header's presence. The management API cannot write one."""
    return resource.key.kind == "binding" and None in resource["arguments"].values()


def slot_of(binding: Resource, exchange_type: str | None) -> tuple[Key, Key, str] | None:
    """Some exchange types keep one entry for several bindings, and drop it when any of those is removed."""
    if exchange_type not in (CONSISTENT_HASH, JMS_TOPIC):
        return None
    return (
        source_of(binding),
        destination_of(binding),
        binding["routing_key"] if exchange_type == JMS_TOPIC else "",
    )


class BindingKind(Kind):
    """All of its attributes are its identity, so it is only ever created or deleted."""

    name = "binding"
    order = 100
    section = endpoint = "bindings"
    write_tag = "management"
    is_overwritten_by_import = False
    defaults: Attributes = {"routing_key": "", "arguments": {}}

    def from_wire(self, connection: str, row: Row) -> Resource | None:
        if not row["source"]:
            return None
        destination = Key(connection, row["destination_type"], row["vhost"], row["destination"])
        # An integer bound over AMQP and over HTTP makes two bindings that read alike; the reader joins them.
        facts = {"properties_keys": [row.get("properties_key")]}
        arguments = with_voids(row["arguments"] or {}, row.get("properties_key"))
        routing_key = "" if row["routing_key"] is None else str(row["routing_key"])
        return make_binding(row["source"], destination, routing_key, arguments, None, facts)

    def path_between(self, binding: Resource) -> tuple[str, ...]:
        letter = binding["destination_type"][0]
        return (self.endpoint, binding.key.vhost, "e", binding["source"], letter, binding["destination"])

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        return [Request("POST", self.path_between(wanted), {name: wanted[name] for name in self.defaults})]

    def delete(self, live: Resource) -> list[Request]:
        # A path segment of dots alone would be collapsed, and the broker decodes this key once more.
        keys = [key if key.strip(".") else key.replace(".", "%2E") for key in live.facts["properties_keys"]]
        return [Request("DELETE", (*self.path_between(live), key)) for key in keys]

    def comparable(self, wanted: Resource, live: Resource) -> tuple[Attributes, Attributes]:
        return {}, {}

    def to_file(self, resource: Resource) -> Any:
        """One item of its destination's `bindings`."""
        return {
            "exchange": resource["source"],
            **{name: resource[name] for name in self.defaults if resource[name]},
        }

    def place_in_file(self, key: Key) -> tuple[str, ...]:
        _, kind, destination, *_ = split_name(key.name)
        return (f"{kind}s", destination, self.section)

    def names(self, key: Key) -> list[str]:
        """Its source and its destination."""
        parts = split_name(key.name)
        if len(parts) not in (4, 5):
            raise ValueError(key)
        return [parts[0], parts[2]]

    def to_definitions(self, resource: Resource) -> Definitions:
        yield self.section, {"vhost": resource.key.vhost, **resource.attributes}

    def needs(self, resource: Resource) -> Iterable[Key]:
        return [source_of(resource), destination_of(resource)]

    def subject(self, resource: Resource) -> Key:
        return destination_of(resource)

    def rights_to_delete(self, resource: Resource) -> Iterable[tuple[str, str]]:
        return self.rights_to_create(resource)

    def rights_to_create(self, resource: Resource) -> Iterable[tuple[str, str]]:
        return [("read", resource["source"]), ("write", resource["destination"])]

    def is_brokers_own(self, live: Resource) -> bool:
        """The reader marks those that serve an object of the broker's own."""
        return bool(live.facts.get("internal"))

    def name_in_scope(self, resource: Resource) -> tuple[str, str]:
        return f"{resource['destination_type']}s", resource["destination"]

    def describe(self, resource: Resource) -> str:
        kind = "exchange " if resource["destination_type"] == "exchange" else ""
        key = f" on {quoted(resource['routing_key'])}" if resource["routing_key"] else ""
        return f"binding {quoted(resource['source'])} -> {kind}{quoted(resource['destination'])}{key}"


BINDING = BindingKind()
