"""The objects to write down, and an account of whatever is not among them."""

from dataclasses import dataclass, field
from typing import Any

from rabbit_setup._convert.placeholders import Placeholders
from rabbit_setup._files.problems import Problems
from rabbit_setup._kinds import KINDS
from rabbit_setup._model.located import Span
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import quoted
from rabbit_setup._model.version import Version

NOT_CARRIED = "not-carried-over"
"""The rule of a note about something that the user may miss."""
NOT_NEEDED = "not-needed"
"""The rule of a note about something that no topology should hold."""
ASSUMED = "assumed"
"""The rule of a note about what a variable hides."""
LEFT_OUT = "left-out"
"""The rule of a note about queues and exchanges that are short-lived, or that the user excluded."""


@dataclass
class Inventory:
    resources: dict[Key, Resource] = field(default_factory=dict)
    notes: Problems = field(default_factory=Problems)
    rabbitmq: Version | None = None
    connections: list[str] = field(default_factory=list)
    """Those that the file must declare. Empty if there is one cluster, or if other files declare them."""
    marks: dict[Key, dict[str, Any]] = field(default_factory=dict)
    """Keys of an object's entry that the broker does not hold, such as `framework`."""
    labels: dict[Key, str] = field(default_factory=dict)
    """The keys under `vhosts` that other files use, by vhost."""
    apps: set[Key] = field(default_factory=set)
    """To be written with `declared_by: app`."""

    def __post_init__(self) -> None:
        self.placeholders = Placeholders(self.notes)

    def add(self, resource: Resource) -> None:
        """The first declaration of an object counts."""
        earlier = self.resources.setdefault(resource.key, resource)
        if earlier != resource:
            reason = f"it is declared differently at {place_of(earlier)}"
            self.note(resource, f"is left out here: {reason}.", "Keep one of the two.")

    def overwrite(self, resource: Resource) -> None:
        """The last declaration counts."""
        earlier = self.resources.pop(resource.key, resource)
        self.add(resource)
        if earlier != resource:
            self.add(earlier)

    def permitted_users(self) -> set[str]:
        users = (KINDS[key.kind].user_of(key) for key in self.resources if KINDS[key.kind].in_vhost)
        return {user for user in users if user is not None}

    def keep_vhost(self, name: str) -> None:
        """Only this vhost, and the users that have a permission in it."""
        self.resources = {k: r for k, r in self.resources.items() if k.vhost == name or k.kind == "user"}
        users = self.permitted_users()
        self.resources = {k: r for k, r in self.resources.items() if k.vhost or k.name in users}

    def leave_out(self, resource: Resource, reason: str, cure: str, rule: str = NOT_CARRIED) -> None:
        self.resources.pop(resource.key, None)
        self.note(resource, f"is left out: {reason}.", cure, rule)

    def note(self, resource: Resource, predicate: str, cure: str, rule: str = NOT_CARRIED) -> None:
        kind = KINDS[resource.key.kind]
        where = f" in {quoted(resource.key.vhost)}" if kind.in_vhost else ""
        message = f"The {kind.describe(resource)}{where} {predicate}"
        self.notes.warning(rule, place_of(resource), message, cure)


def place_of(resource: Resource) -> Span | None:
    return resource.origin.span if resource.origin else None
