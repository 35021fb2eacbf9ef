"""Exchanges, their types, and those that every vhost comes with."""

from collections.abc import Iterable
from typing import Any

from rabbit_setup._kinds.base import Kind, Request, Row
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Attributes, Key, Resource

ALTERNATE = "alternate-exchange"
DELAYED_MESSAGE = "x-delayed-message"
CONSISTENT_HASH, JMS_TOPIC, LOCAL_RANDOM = "x-consistent-hash", "x-jms-topic", "x-local-random"
RECENT_HISTORY = "x-recent-history"
ONE_OF_ALL = ("x-random", "x-modulus-hash")
"""These choose among all their bindings, so a second one to a queue doubles its share."""
SHIPPED_TYPES = (CONSISTENT_HASH, JMS_TOPIC, LOCAL_RANDOM, RECENT_HISTORY, *ONE_OF_ALL)
BUILT_IN_TYPES = ("direct", "topic", "fanout", "headers")

# Every vhost has these.
BUILT_IN_EXCHANGES = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.headers": "headers",
    "amq.match": "headers",
    "amq.topic": "topic",
    "amq.rabbitmq.trace": "topic",
}


def is_internal_object(name: str, arguments: Attributes) -> bool:
    """A queue or exchange of the broker, of federation, or of a replacement under way."""
    return not name or name.startswith(("amq.", MOVE_PREFIX)) or "x-internal-purpose" in arguments


def rights_to_declare(resource: Resource, onward_argument: str) -> list[tuple[str, str]]:
    """Naming an exchange that messages go on to counts as reading here and writing there."""
    name, onward = resource.key.name, resource["arguments"].get(onward_argument)
    return [("configure", name), *([("read", name), ("write", onward)] if isinstance(onward, str) else ())]


class ExchangeKind(Kind):
    name = "exchange"
    order = 50
    section = endpoint = "exchanges"
    list_query = "disable_stats=true"
    write_tag = "management"
    is_immutable = is_destination = True
    is_overwritten_by_import = False
    onward_setting = ALTERNATE
    defaults: Attributes = {
        "type": "direct",
        "durable": True,
        "auto_delete": False,
        "internal": False,
        "arguments": {},
    }

    def from_wire(self, connection: str, row: Row) -> Resource:
        attributes = {**super().from_file(row), "arguments": row.get("arguments") or {}}
        return Resource(Key(connection, self.name, row["vhost"], row["name"]), attributes)

    def from_file(self, body: Attributes) -> Attributes:
        attributes = dict(super().from_file(body))
        if "alternate_exchange" in body:
            attributes["arguments"] = {**attributes["arguments"], ALTERNATE: body["alternate_exchange"]}
        return attributes

    def to_file(self, resource: Resource) -> Any:
        body = {"type": resource["type"], **super().to_file(resource)}
        arguments = dict(body.pop("arguments", {}))
        if isinstance(arguments.get(ALTERNATE), str):
            body["alternate_exchange"] = arguments.pop(ALTERNATE)
        return body | ({"arguments": arguments} if arguments else {})

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        return [Request("PUT", self.path(wanted.key), wanted.attributes)]

    def rights_to_create(self, resource: Resource) -> Iterable[tuple[str, str]]:
        return rights_to_declare(resource, ALTERNATE)

    def is_built_in(self, key: Key) -> bool:
        return key.name in BUILT_IN_EXCHANGES

    def is_brokers_own(self, live: Resource) -> bool:
        return is_internal_object(live.key.name, live["arguments"])


EXCHANGE = ExchangeKind()
