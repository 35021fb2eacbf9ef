"""What the planner asks about a broker, beyond its definitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rabbit_setup._model.clients import ByName, Client, VhostClients
from rabbit_setup._model.counts import NO_BROKER, Counts
from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.plan import PlannedStep, Rename, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._plan.transition import Transition


@dataclass(frozen=True)
class Applications:
    """What is known of those on a broker."""

    by_vhost: Mapping[str, VhostClients] = field(default_factory=dict)
    has_relaxed_checks: bool = False
    """The broker is known to let a quorum queue be declared as classic."""
    by_name: Mapping[str, ByName] = field(default_factory=dict)
    """By vhost. Empty with no broker."""
    why_no_catch: Mapping[str, str | None] = field(default_factory=dict)
    """By vhost, where a queue is replaced."""
    why_copies_differ: Mapping[str, str | None] = field(default_factory=dict)
    """By vhost in which messages are moved."""

    def in_vhost(self, key: Key) -> VhostClients:
        return self.by_vhost.get(key.vhost, VhostClients())


class Facts:
    """These are the answers with no broker to ask: whatever may be at risk, is."""

    def counts(
        self, transition: Transition, queues: Sequence[Key], to_prove: Sequence[Key]
    ) -> Mapping[Key, Counts]:
        """`to_prove` are those for which it matters whether they are empty."""
        return dict.fromkeys(queues, NO_BROKER)

    def applications(
        self, transition: Transition, counts: Mapping[Key, Counts], declared_by_apps: Sequence[Step]
    ) -> Applications:
        return Applications()

    def clients_of(self, user: str) -> list[Client] | None:
        """Those that are logged in as the user, in any vhost. None is unknown."""
        return None

    def with_users(self, renames: Sequence[Rename], transition: Transition) -> list[Rename]:
        """Each with who still uses its old queue."""
        return list(renames)

    def obstacles(self, transition: Transition, steps: Sequence[PlannedStep]) -> list[Diagnostic]:
        return []
