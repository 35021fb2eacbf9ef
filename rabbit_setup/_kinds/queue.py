"""Queues, and their three types."""

from collections.abc import Iterable

from rabbit_setup._kinds.base import Definitions, Kind, Request, Row
from rabbit_setup._kinds.exchange import is_internal_object, rights_to_declare
from rabbit_setup._kinds.providers import is_plugins_queue
from rabbit_setup._model.resource import Attributes, Key, Resource

TYPE_ARGUMENT = "x-queue-type"
CLASSIC, QUORUM, STREAM = QUEUE_TYPES = ("classic", "quorum", "stream")


def is_quorum(resource: Resource) -> bool:
    return resource.key.kind == "queue" and resource.attributes.get("type") == QUORUM


def is_internal_queue(queue: Resource) -> bool:
    return is_internal_object(queue.key.name, queue["arguments"]) or is_plugins_queue(queue.key.name)


def type_by_default(attributes: Attributes, default: str) -> str:
    """Only a classic queue can be transient or auto-delete, and the broker's defaults respect that."""
    return default if attributes["durable"] and not attributes["auto_delete"] else CLASSIC


def _without_type(arguments: Attributes) -> Attributes:
    """Some versions add this argument and some do not, so the type is an attribute and nothing else."""
    return (
        {k: v for k, v in arguments.items() if k != TYPE_ARGUMENT}
        if TYPE_ARGUMENT in arguments
        else arguments
    )


class QueueKind(Kind):
    """A declared queue has no `type` when the files leave it to the broker."""

    name = "queue"
    order = 90
    section = endpoint = "queues"
    list_query = "disable_stats=true&columns=name,vhost,type,durable,auto_delete,exclusive,arguments"
    write_tag = "management"
    is_immutable = is_destination = True
    is_overwritten_by_import = False
    onward_setting = "dead-letter-exchange"
    defaults: Attributes = {"durable": True, "auto_delete": False, "arguments": {}}

    def from_wire(self, connection: str, row: Row) -> Resource:
        attributes = {
            "type": row["type"],
            "durable": row["durable"],
            "auto_delete": row["auto_delete"],
            "arguments": _without_type(row["arguments"] or {}),
        }
        facts = {"exclusive": bool(row.get("exclusive"))}
        return Resource(Key(connection, self.name, row["vhost"], row["name"]), attributes, facts=facts)

    def from_file(self, body: Attributes) -> Attributes:
        attributes = super().from_file(body)
        queue_type = body.get("type") or attributes["arguments"].get(TYPE_ARGUMENT)
        typed = {"type": queue_type} if queue_type else {}
        return {**typed, **attributes, "arguments": _without_type(attributes["arguments"])}

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        body = dict(wanted.attributes)
        # A replacement keeps the type that the files leave open. The broker ignores a top-level `type`.
        if queue_type := body.pop("type", live["type"] if live else None):
            body["arguments"] = {**body["arguments"], TYPE_ARGUMENT: queue_type}
        return [Request("PUT", self.path(wanted.key), body)]

    def to_definitions(self, resource: Resource) -> Definitions:
        (request,) = self.write(resource, None)
        yield self.section, {"vhost": resource.key.vhost, "name": resource.key.name, **request.body}

    def rights_to_create(self, resource: Resource) -> Iterable[tuple[str, str]]:
        return rights_to_declare(resource, f"x-{self.onward_setting}")

    def is_brokers_own(self, live: Resource) -> bool:
        is_exclusive = bool(live.facts.get("exclusive"))
        return (
            is_exclusive or is_internal_queue(live) or live.attributes.get("type", CLASSIC) not in QUEUE_TYPES
        )


QUEUE = QueueKind()
