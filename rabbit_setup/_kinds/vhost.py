"""Vhosts, with their limits and their protection from deletion."""

from rabbit_setup._kinds.base import Definitions, Kind, Request, Row, limit_requests, tag_list
from rabbit_setup._model.resource import Attributes, Key, Resource

PROTECTED = "protected_from_deletion"
_METADATA = ("description", "tags", "default_queue_type")


class VhostKind(Kind):
    name = "vhost"
    order = 10
    section = endpoint = "vhosts"
    in_vhost = lists_by_vhost = False
    keeps_omitted = True
    list_query = "disable_stats=true"
    defaults: Attributes = {
        "description": "",
        "tags": [],
        "default_queue_type": None,
        "limits": {},
        PROTECTED: False,
    }

    def from_wire(self, connection: str, row: Row) -> Resource:
        """The reader adds `limits` to the row: they have a list of their own."""
        queue_type = row.get("default_queue_type")
        description = row.get("description")
        attributes = {
            "description": "" if description in (None, "undefined") else description,
            "tags": tag_list(row.get("tags")),
            "default_queue_type": None if queue_type in ("undefined", "") else queue_type,
            "limits": dict(row.get("limits") or {}),
        }
        # Left out when false: saved plans hold a hash of these attributes, and must still match.
        attributes |= {PROTECTED: True} if row.get(PROTECTED) else {}
        return Resource(Key(connection, self.name, row["name"], row["name"]), attributes)

    def from_file(self, body: Attributes) -> Attributes:
        attributes = {name: body[name] for name in self.defaults if name in body}
        return attributes | ({"tags": tag_list(body["tags"])} if "tags" in body else {})

    def comparable(self, wanted: Resource, live: Resource) -> tuple[Attributes, Attributes]:
        current = {**self.defaults, **live.attributes}
        return {name: current.get(name) for name in wanted.attributes}, wanted.attributes

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        current = {**self.defaults, **(live.attributes if live else {})}
        # A PUT resets whatever it leaves out.
        merged = {name: wanted.attributes.get(name, current[name]) for name in _METADATA}
        requests = []
        if live is None or any(merged[name] != current[name] for name in _METADATA):
            requests.append(self.put(wanted.key, merged))
        if wanted.attributes.get(PROTECTED, current[PROTECTED]) != current[PROTECTED]:
            path = (*self.path(wanted.key), "deletion", "protection")
            requests.append(Request("POST", path, {}) if wanted[PROTECTED] else Request("DELETE", path))
        limits = ("vhost-limits", wanted.key.name)
        return requests + limit_requests(limits, wanted.attributes.get("limits"), current["limits"])

    def put(self, key: Key, settings: Attributes) -> Request:
        body = {name: settings[name] for name in (*_METADATA, "tracing") if settings.get(name) is not None}
        return Request("PUT", self.path(key), body | {"tags": ",".join(settings["tags"])})

    def to_definitions(self, resource: Resource) -> Definitions:
        name, attributes = resource.key.name, dict(resource.attributes)
        if limits := attributes.pop("limits", None):
            yield (
                "parameters",
                {"vhost": name, "name": "limits", "component": "vhost-limits", "value": limits},
            )
        # RabbitMQ 3 reads these beside the name, and RabbitMQ 4 under `metadata`.
        metadata = {"description": "", "tags": [], **attributes}
        yield self.section, {"name": name, **attributes, "metadata": metadata}


VHOST = VhostKind()
