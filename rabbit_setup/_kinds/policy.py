"""Policies and operator policies."""

from rabbit_setup._kinds.base import Definitions, Kind, Request, Row
from rabbit_setup._kinds.parameter import PLUGIN_OF_COMPONENT, UPSTREAM
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Attributes, Key, Resource


def _body(policy: Resource) -> Attributes:
    """The broker ignores the spelling `apply_to`."""
    return {name.replace("_", "-"): value for name, value in policy.attributes.items()}


class PolicyKind(Kind):
    name = "policy"
    order = 80  # before queues: one that is declared while a policy is written can miss it
    section = endpoint = "policies"
    write_tag = "policymaker"
    one_at_a_time = True
    defaults: Attributes = {"pattern": None, "apply_to": "all", "priority": 0, "definition": None}
    pattern_fields = ("pattern",)

    def from_wire(self, connection: str, row: Row) -> Resource:
        attributes = {
            "pattern": row["pattern"],
            "apply_to": row.get("apply-to", "all"),
            "priority": row.get("priority", 0),
            "definition": dict(row["definition"] or {}),
        }
        return Resource(Key(connection, self.name, row["vhost"], row["name"]), attributes)

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        return [Request("PUT", self.path(wanted.key), _body(wanted))]

    def to_definitions(self, resource: Resource) -> Definitions:
        yield self.section, {"vhost": resource.key.vhost, "name": resource.key.name, **_body(resource)}

    def plugin_for(self, resource: Resource) -> str | None:
        is_federated = any(key.startswith(UPSTREAM) for key in resource["definition"])
        return PLUGIN_OF_COMPONENT[UPSTREAM] if is_federated else None

    def is_brokers_own(self, live: Resource) -> bool:
        return live.key.name.startswith(MOVE_PREFIX) or super().is_brokers_own(live)


class OperatorPolicyKind(PolicyKind):
    name = "operator_policy"
    order = 70
    section = "operator_policies"
    endpoint = "operator-policies"
    write_tag = "administrator"

    def to_definitions(self, resource: Resource) -> Definitions:
        named = {"vhost": resource.key.vhost, "name": resource.key.name}
        yield "parameters", {**named, "component": self.name, "value": _body(resource)}


POLICY = PolicyKind()
OPERATOR_POLICY = OperatorPolicyKind()
