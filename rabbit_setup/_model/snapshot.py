"""What was read from one cluster at one time."""

from dataclasses import dataclass

from rabbit_setup._model.resource import Resources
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

    def grants(self, tag: str) -> bool:
        return any(_RANKS.get(own, 0) >= _RANKS[tag] for own in self.tags)


@dataclass(frozen=True)
class Snapshot:
    connection: str
    cluster: Cluster
    resources: Resources
    """Every vhost that the login can see, and all that is in those asked for, broker-owned or not."""
    vhosts: frozenset[str] = frozenset()
    """Those whose contents were read. Of the others, only permissions and parameters may be here."""
    unread: frozenset[str] = frozenset()
    """The kinds that the login may not read."""
    cluster_id: str | None = None


@dataclass(frozen=True)
class Load:
    """What a queue holds. None means unknown, which is never the same as zero."""

    messages: int | None = None
    """Ready and unacknowledged together."""
    is_exact: bool = False
    """Whether `messages` is proved, and does not rest on statistics that lag."""
    ready: int | None = None
    """Exact where it is known."""
    unacknowledged: int | None = None
    consumers: int | None = None
    kept_dead_letters: int | None = None
    no_amqp: str | None = None
    """Why the queue could not be reached over AMQP."""

    @property
    def is_proved_empty(self) -> bool:
        return self.is_exact and self.messages == 0
