"""Runtime parameters: federation upstreams and their sets, shovels, and whatever other plugins keep."""

import re
from typing import Any

from rabbit_setup._kinds.base import Definitions, Kind, Request, Row
from rabbit_setup._model.resource import Attributes, Key, Resource, join_name, split_name
from rabbit_setup._model.secret import Secret, redact
from rabbit_setup._model.text import printable, quoted

SHOVEL = "shovel"
UPSTREAM = "federation-upstream"
UPSTREAM_SET = "federation-upstream-set"
PLUGIN_OF_COMPONENT = {
    SHOVEL: "rabbitmq_shovel",
    UPSTREAM: "rabbitmq_federation",
    UPSTREAM_SET: "rabbitmq_federation",
}

# The list of parameters repeats these, which are kinds or attributes of their own here.
OTHER_KINDS_COMPONENTS = ("policy", "operator_policy", "vhost-limits")
CLUSTER_ID = "internal_cluster_id"
_BROKERS_GLOBALS = (CLUSTER_ID, "cluster_tags", "imported_definition_hash_value")

_URI_KEY = re.compile(r"(?:^|[-_])ur[il]s?$", re.IGNORECASE)
_SECRET_KEY = re.compile(r"pass(?:word|phrase|$)|pwd|secret|token|credential|api.?key", re.IGNORECASE)


def is_uri_place(key: str, text: str) -> bool:
    return bool(_URI_KEY.search(key)) or redact(text) != text


def is_secret_place(key: str, text: str) -> bool:
    return is_uri_place(key, text) or bool(_SECRET_KEY.search(key))


def is_password(key: str) -> bool:
    """Its value is text even if it is all digits."""
    return key.lower().endswith(("password", "passphrase"))


def place_within(outer: str, inner: str) -> str:
    """The key that says whether a value is secret: all that is under `credentials` is."""
    return outer if _SECRET_KEY.search(outer) and not is_secret_place(inner, "") else inner


def _hide_secrets(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _hide_secrets(item, place_within(key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_hide_secrets(item, key) for item in value]
    if type(value) is int and is_password(key):
        return Secret(str(value))
    if isinstance(value, str) and is_secret_place(key, value):
        return Secret(value, is_uri=is_uri_place(key, value))
    return value


def _with_live_secrets(wanted: Any, live: Any) -> Any:
    """`wanted`, with the live value in place of each secret whose variable is unset."""
    if isinstance(wanted, Secret) and wanted.value is None and isinstance(live, Secret):
        return live
    if isinstance(wanted, dict) and isinstance(live, dict):
        return {name: _with_live_secrets(item, live.get(name)) for name, item in wanted.items()}
    if isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
        return [_with_live_secrets(*pair) for pair in zip(wanted, live, strict=True)]
    return wanted


class GlobalParameterKind(Kind):
    name = "global_parameter"
    order = 30
    section = "global_parameters"
    endpoint = "global-parameters"
    in_vhost = lists_by_vhost = False
    read_tag = write_tag = "policymaker"
    holds_secrets = True
    is_ownable = False

    def from_wire(self, connection: str, row: Row) -> Resource | None:
        value = _hide_secrets(row["value"], row["name"])
        return Resource(Key(connection, self.name, "", row["name"]), self.from_file(value))

    def from_file(self, body: Any) -> Attributes:
        # The broker gives an empty map back as an empty list.
        return {"value": {} if body == [] else body}

    def to_file(self, resource: Resource) -> Any:
        return resource["value"]

    def comparable(self, wanted: Resource, live: Resource) -> tuple[Attributes, Attributes]:
        return live.attributes, {"value": _with_live_secrets(wanted["value"], live["value"])}

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        body = self.comparable(wanted, live)[1] if live else wanted.attributes
        return [Request("PUT", self.path(wanted.key), body)]

    def is_brokers_own(self, live: Resource) -> bool:
        return not self.in_vhost and live.key.name in _BROKERS_GLOBALS


class ParameterKind(GlobalParameterKind):
    """Named `component~name`."""

    name = "parameter"
    order = 110  # after queues, or a shovel would declare its own
    section = endpoint = "parameters"
    name_parts = 2
    in_vhost = is_ownable = True
    lists_by_vhost = False

    def from_wire(self, connection: str, row: Row) -> Resource | None:
        if row["component"] in OTHER_KINDS_COMPONENTS:
            return None
        key = Key(connection, self.name, row["vhost"], join_name(row["component"], row["name"]))
        return Resource(key, self.from_file(_hide_secrets(row["value"], "")))

    def path(self, key: Key) -> tuple[str, ...]:
        component, name = split_name(key.name)
        return (self.endpoint, component, key.vhost, name)

    def to_definitions(self, resource: Resource) -> Definitions:
        component, name = self.names(resource.key)
        yield (
            self.section,
            {"vhost": resource.key.vhost, "name": name, "component": component, **resource.attributes},
        )

    def plugin_for(self, resource: Resource) -> str | None:
        return PLUGIN_OF_COMPONENT.get(split_name(resource.key.name)[0])

    def name_in_scope(self, resource: Resource) -> tuple[str, str]:
        return self.section, split_name(resource.key.name)[1]

    def describe(self, resource: Resource) -> str:
        component, name = split_name(resource.key.name)
        return f"{printable(component)} {quoted(name)}"


GLOBAL_PARAMETER = GlobalParameterKind()
PARAMETER = ParameterKind()
