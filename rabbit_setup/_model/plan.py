"""What an apply would do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Load

Action = Literal["create", "update", "replace", "delete"]

MOVES_MESSAGES = "moves-messages"
LOSES_MESSAGES = "loses-messages"
DROPS_CONSUMERS = "drops-consumers"
INTERRUPTS_PUBLISHERS = "interrupts-publishers"
REVOKES_ACCESS = "revokes-access"
MASS_DELETE = "mass-delete"
HAZARDS = (
    MOVES_MESSAGES,
    LOSES_MESSAGES,
    DROPS_CONSUMERS,
    INTERRUPTS_PUBLISHERS,
    REVOKES_ACCESS,
    MASS_DELETE,
)


@dataclass(frozen=True, slots=True)
class Hazard:
    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class Field:
    """One difference. None stands for "not set": no attribute has null as its value."""

    path: tuple[str, ...]
    before: Any
    after: Any
    forces_replacement: bool = False


@dataclass(frozen=True, slots=True)
class Step:
    """One change to one object."""

    action: Action
    key: Key
    before: Resource | None
    """None for a create, and for a replacement that was interrupted while the object was gone."""
    after: Resource | None
    fields: tuple[Field, ...] = ()
    hazards: tuple[Hazard, ...] = ()
    notes: tuple[str, ...] = ()
    load: Load | None = None
    part_of: Key | None = None
    """The queue or vhost whose shorthand this object serves."""
    shorthand: str = ""
    goes_with: Key | None = None
    """For a delete: the object whose deletion takes this one along."""
    resumes: bool = False
    """A replacement that an earlier run began."""

    @property
    def resource(self) -> Resource:
        resource = self.after or self.before
        assert resource is not None
        return resource


@dataclass(frozen=True)
class ClusterMark:
    """Ties a plan to the cluster that it was made for."""

    name: str
    id: str | None
    rabbitmq: str


@dataclass(frozen=True)
class Changeset:
    """The inside of a plan. It may span several connections."""

    steps: tuple[Step, ...] = ()
    """In the order in which they would be made."""
    unmanaged: tuple[Key, ...] = ()
    cleanup: tuple[Resource, ...] = ()
    """Retired parts of ladders, which an apply removes once their messages have left. They are no drift."""
    not_compared: Mapping[Key, tuple[str, ...]] = field(default_factory=dict)
    """Existing objects with a secret that was not compared, and the variables that are unset."""
    skipped: Mapping[Key, str] = field(default_factory=dict)
    """Objects that the run leaves alone, and why."""
    diagnostics: tuple[Diagnostic, ...] = ()
    """An error among them means that apply refuses."""
    clusters: Mapping[str, ClusterMark] = field(default_factory=dict)
    """By connection. Empty for a comparison of two sets of files."""
    several_connections: bool = False

    def address(self, key: Key) -> str:
        return key.address(self.several_connections)


@dataclass(frozen=True)
class Change:
    """One entry of `Plan.changes`."""

    action: Action
    address: str
    connection: str
    kind: str
    vhost: str | None
    name: str
    fields: tuple[str, ...]
    """The paths that differ, such as `arguments.x-message-ttl`."""
    hazards: tuple[str, ...]


class Plan:
    """What `Broker.plan` returns and `Broker.apply` takes."""

    def __init__(self, changeset: Changeset) -> None:
        self._changeset = changeset

    @property
    def changes(self) -> tuple[Change, ...]:
        """Empty if the broker equals the files."""
        return tuple(
            Change(
                action=step.action,
                address=self._changeset.address(step.key),
                connection=step.key.connection,
                kind=step.key.kind,
                vhost=step.key.vhost or None,
                name=step.key.name,
                fields=tuple(".".join(difference.path) for difference in step.fields),
                hazards=tuple(dict.fromkeys(hazard.name for hazard in step.hazards)),
            )
            for step in self._changeset.steps
        )

    @property
    def unmanaged(self) -> tuple[str, ...]:
        """The addresses of undeclared objects in declared vhosts."""
        return tuple(map(self._changeset.address, self._changeset.unmanaged))

    @property
    def cleanup(self) -> tuple[str, ...]:
        """The addresses of retired wait queues and their exchanges."""
        return tuple(self._changeset.address(resource.key) for resource in self._changeset.cleanup)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """Warnings, and the errors for which `apply` would refuse."""
        return self._changeset.diagnostics

    def __repr__(self) -> str:
        return f"<Plan of {len(self._changeset.steps)} changes>"
