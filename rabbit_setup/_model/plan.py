"""What an apply would do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rabbit_setup._model.clients import Consumer
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.resource import Key, Resource

Action = Literal["create", "update", "replace", "rename", "delete"]
Method = Literal["move", "recreate"]
"""How an object is replaced: with its messages kept in holding queues, or by a delete and a create."""

Declaration = Literal["with its type", "with no type"]

Progress = Callable[[str, int, int], None]
"""Takes what is being done, how much of it is, and how much there is."""

MOVES_MESSAGES = "moves-messages"
LOSES_MESSAGES = "loses-messages"
DROPS_CONSUMERS = "drops-consumers"
INTERRUPTS_PUBLISHERS = "interrupts-publishers"
REVOKES_ACCESS = "revokes-access"
MASS_DELETE = "mass-delete"
BREAKS_REDECLARE = "breaks-redeclare"
INTERRUPTS_CONSUMERS = "interrupts-consumers"
ALTERS_MESSAGES = "alters-messages"
HAZARDS = (
    MOVES_MESSAGES,
    LOSES_MESSAGES,
    DROPS_CONSUMERS,
    INTERRUPTS_PUBLISHERS,
    REVOKES_ACCESS,
    MASS_DELETE,
    BREAKS_REDECLARE,
    INTERRUPTS_CONSUMERS,
    ALTERS_MESSAGES,
)
AMQP_1_LOSSES = (
    "a copy loses its subject, to, group-sequence, reply-to-group-id, absolute-expiry-time and footer, "
    "and a numeric id becomes text"
)


@dataclass(frozen=True, slots=True)
class Hazard:
    name: str
    reason: str
    only_with: str | None = None
    """It needs allowing only if this one is allowed. `interrupts-consumers` names itself: it is a choice."""


@dataclass(frozen=True, slots=True)
class Field:
    """One difference. None stands for "not set": no attribute has null as its value."""

    path: tuple[str, ...]
    before: Any
    after: Any
    forces_replacement: bool = False


@dataclass(frozen=True, slots=True)
class Effect:
    """A change in a setting that is in force on a queue or an exchange. Its path is the policy key."""

    subject: Key
    field: Field
    is_declared: bool


@dataclass(frozen=True, slots=True)
class Step:
    """One change to one object, as a comparison finds it."""

    action: Action
    key: Key
    before: Resource | None
    """None for a create, and for a rename to a queue that is not there yet."""
    after: Resource | None
    fields: tuple[Field, ...] = ()
    renames: Key | None = None
    """The queue whose bindings and messages this one takes over."""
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

    @property
    def host(self) -> Key | None:
        """`part_of`, or for a delete between two sets of files, whatever the old ones generated it for."""
        return self.part_of or self.resource.generated_by

    def planned(self, **findings: Any) -> "PlannedStep":
        return PlannedStep(*(getattr(self, name) for name in Step.__match_args__), **findings)


@dataclass(frozen=True, slots=True)
class PlannedStep(Step):
    """A step with all that the planner has found out about it."""

    hazards: tuple[Hazard, ...] = ()
    notes: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    counts: Counts | None = None
    method: Method | None = None
    """For a replacement."""
    consumers: tuple[Consumer, ...] = ()
    """Of a queue that is replaced, as far as the broker lists them."""
    app_declares: Declaration | None = None
    """For the replacement of an object that is `declared_by: app`."""


class Rename(NamedTuple):
    """One whose old queue is still there. Each apply carries over what has collected in it."""

    old: Key
    new: Key
    rights: tuple[tuple[str, str, str], ...] = ()
    """What users keep only until it is gone: a user, a right and a name."""
    used_by: str = ""
    """In words."""


@dataclass(frozen=True)
class ClusterMark:
    """Ties a plan to the cluster that it was made for."""

    name: str
    id: str | None
    rabbitmq: str


@dataclass(frozen=True)
class Stray:
    """An object that the files do not declare, and that counts as drift."""

    resource: Resource
    is_owned: bool
    acts: tuple[str, ...]
    """What it does to declared objects."""
    effects: tuple[Effect, ...]
    """For a policy: the settings of declared objects without it, and with it."""


@dataclass(frozen=True)
class Unseen:
    """What the login of one connection may not read."""

    connection: str
    login: str
    sections: tuple[str, ...]
    vhosts: tuple[str, ...]


@dataclass(frozen=True)
class Drift:
    strays: tuple[Stray, ...]
    unseen: tuple[Unseen, ...]


@dataclass(frozen=True)
class Changeset:
    """The inside of a plan. It may span several connections."""

    steps: tuple[PlannedStep, ...] = ()
    """In the order in which they would be made."""
    unmanaged: tuple[Key, ...] = ()
    cleanup: tuple[Resource, ...] = ()
    """Retired parts of ladders and renamed queues. An apply removes them once it can. They are no drift."""
    renames: tuple[Rename, ...] = ()
    not_compared: Mapping[Key, tuple[str, ...]] = field(default_factory=dict)
    """Existing objects with a secret that was not compared, and the variables that are unset."""
    skipped: Mapping[Key, str] = field(default_factory=dict)
    """Objects that the run leaves alone, and why."""
    diagnostics: tuple[Diagnostic, ...] = ()
    """An error among them means that apply refuses."""
    clusters: Mapping[str, ClusterMark] = field(default_factory=dict)
    """By connection. Empty for a comparison of two sets of files."""
    several_connections: bool = False
    shorthands: Mapping[Key, tuple[Field, ...]] = field(default_factory=dict)
    """The changes to lines such as `retry`, by the queue, vhost or permission that has them."""
    drift: Drift | None = None
    """Only for `plan --drift`."""
    urls: Mapping[str, str] = field(default_factory=dict)
    """By connection, with no login."""
    overridden: tuple[str, ...] = ()
    """The variables in which the environment overrode the files."""
    connections: tuple[Field, ...] = ()
    """For a comparison of two sets of files: how their `connections` differ."""
    stamp: str = ""
    """Of the files that it was made from. Approvals name it."""

    def address(self, key: Key) -> str:
        return key.address(self.several_connections)


def no_progress(label: str, done: int, total: int) -> None:
    """For a caller that shows none."""
