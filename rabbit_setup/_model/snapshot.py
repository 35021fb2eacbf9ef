"""What was read from one cluster at one time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.version import Version

# Each tag includes the rights over definitions of those before it.
_RANKS = {"management": 1, "monitoring": 1, "policymaker": 2, "administrator": 3}


@dataclass(frozen=True)
class Cluster:
    """A broker, and the login that we use on it."""

    name: str
    version: Version
    login: str
    tags: frozenset[str]
    exchange_types: frozenset[str] = frozenset()
    default_queue_type: str = "classic"
    locks_operator_policies: bool = False
    has_rates: bool = True
    """False with `rates_mode = none`."""

    def grants(self, tag: str) -> bool:
        return any(_RANKS.get(own, 0) >= _RANKS[tag] for own in self.tags)


@dataclass(frozen=True)
class Marker:
    """What a replacement writes down on the broker before it begins."""

    was: Resource
    """The object before its replacement."""
    restore: tuple[Resource, ...] = ()
    """What its deletion takes along."""
    carries_messages: bool = True
    consumers: int = 0
    """How many the queue had, if it is swapped under them."""
    is_polled: bool = False
    node: str | None = None
    """Where a classic queue was."""
    vhost: Mapping[str, Any] = field(default_factory=dict)
    """What the vhost had, of the settings that change together with the queue."""


@dataclass(frozen=True)
class Snapshot:
    connection: str
    cluster: Cluster
    resources: Resources
    """Every vhost that the login can see, and all that is in those asked for, broker-owned or not.

    An object that is being replaced stands here whole, with its bindings, wherever those are for now.
    """
    vhosts: frozenset[str] = frozenset()
    """Those whose contents were read. Of the others, only permissions and parameters may be here."""
    unread: frozenset[str] = frozenset()
    """The kinds that the login may not read."""
    cluster_id: str | None = None
    replacements: Mapping[Key, Marker] = field(default_factory=dict)
    """Those that were begun and not finished, by the object being replaced."""
    renamed: Mapping[Key, Key] = field(default_factory=dict)
    """By old queue, the new one that an apply has given its bindings and messages to."""
    renaming: Mapping[Key, Key] = field(default_factory=dict)
    """The same for the renames that were begun, and failed or were killed."""
    is_from_files: bool = False
    """It stands for a broker that equals some files, and may hold anything else besides."""
