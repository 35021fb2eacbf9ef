"""What a running broker is doing, beyond its definitions. None means that it does not say."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rabbit_setup._management.leftovers import Leftover
from rabbit_setup._model.clients import VhostClients
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.links import Link
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Cluster


class Traffic(NamedTuple):
    """Of an exchange. A message that reaches two queues is routed twice."""

    published: int = 0
    routed: int = 0


class Drops(NamedTuple):
    """The messages in a vhost that matched no binding, and were not returned to their publisher."""

    total: int = 0
    rate: float = 0


class FeatureFlag(NamedTuple):
    is_on: bool
    is_stable: bool


@dataclass(frozen=True)
class Activity:
    cluster: Cluster
    queues: Mapping[Key, Counts] = field(default_factory=dict)
    leaderless: Collection[Key] = ()
    clients: Mapping[Key, VhostClients] = field(default_factory=dict)
    """By vhost."""
    traffic: Mapping[Key, Traffic] | None = None
    drops: Mapping[Key, Drops] = field(default_factory=dict)
    """By vhost."""
    leftovers: Sequence[Leftover] = ()
    links: Sequence[Link] = ()
    alarms: Sequence[str] | None = None
    feature_flags: Mapping[str, FeatureFlag] | None = None
    deprecated_in_use: Sequence[str] | None = None
    """By the broker's own list, which knows of only a few."""
    transient_queues: Sequence[Key] = ()
    """Those that clients declare, and that are not exclusive."""
    uptime: float | None = None
    """Of the youngest node, in seconds. Its counters began then."""
