"""Who is connected to a vhost. The broker's lists of these lag by 5 to 10 s."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rabbit_setup._model.text import listed, printable, quoted

LEAST_FRAME_MAX = 8192
"""From RabbitMQ 4.1."""


@dataclass(frozen=True)
class Client:
    """One connection."""

    connection: str
    """The broker's name for it."""
    user: str
    host: str
    port: int | None
    """None for a shovel or a federation link that runs inside the broker."""
    name: str | None = None
    """What the client calls it."""
    library: str | None = None
    """With its version."""
    protocol: str | None = field(default=None, compare=False)
    """As the broker spells it, such as `MQTT 3-1-1`."""

    @property
    def address(self) -> str:
        return self.host if self.port is None else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        if self is UNNAMED:
            return "an AMQP 1.0 client"
        login = f"user {quoted(self.user)} at {printable(self.address)}"
        return f"{quoted(self.name)} of {login}" if self.name else login


UNNAMED = Client("", "?", "?", None, protocol="AMQP 1-0")
"""RabbitMQ 4 lists an AMQP 1.0 consumer without its connection."""


@dataclass(frozen=True)
class Consumer:
    client: Client
    prefetch: int | None = 0
    """Its own. 0 means no limit. None if it grants credit instead, as in AMQP 1.0 and the stream protocol."""
    has_global_prefetch: bool = False
    """Only RabbitMQ 3 says so."""
    is_exclusive: bool = False
    acknowledges: bool = True
    unacknowledged: int | None = None
    """On its whole channel."""


@dataclass(frozen=True)
class Poller:
    """A channel that has used basic.get. The broker does not say on which queue."""

    client: Client
    is_at_work: bool = True
    """It is asking now, or holds a message that it asked for."""
    acknowledges: bool = True
    unacknowledged: int | None = None


@dataclass(frozen=True)
class Rates:
    """Messages a second, over all the channels of a connection."""

    publish_rate: float | None = None
    deliver_rate: float | None = None


@dataclass(frozen=True)
class VhostClients:
    """Without our own connections."""

    connected: Sequence[Client] = ()
    consumers: Mapping[str, Sequence[Consumer]] | None = None
    """By queue. None if the broker does not say."""
    publishers: Sequence[Client] = ()
    """The broker does not record who publishes where."""
    holders: Sequence[Client] = ()
    """Those with unacknowledged messages."""
    unconfirmed: Sequence[Client] = ()
    """Those that have published with neither confirms nor transactions."""
    dropped: Mapping[Client, int] = field(default_factory=dict)
    """How many messages of each matched no binding, and were not returned."""
    with_global_prefetch: Sequence[Client] = ()
    """Only RabbitMQ 3 says so."""
    with_small_frames: Sequence[Client] = ()
    """Those whose `frame_max` is under `LEAST_FRAME_MAX`."""
    transactional: Sequence[Client] = ()
    of_other_protocols: Sequence[Client] = ()
    """Than AMQP 0-9-1."""
    pollers: Sequence[Poller] = ()
    rates: Mapping[Client, Rates] = field(default_factory=dict)
    """Of those whose messages the broker counts."""
    has_counters: bool = True
    """Without them, nobody shows as a publisher or a poller."""
    blind_spot: str | None = None
    """Why there may be more clients than these."""

    @property
    def uncounted(self) -> list[Client]:
        """The broker does not count what these publish or take."""
        return [client for client in self.of_other_protocols if client not in self.rates]

    @property
    def why_uncounted(self) -> str | None:
        """Why there may be publishes that the broker's counters lack."""
        if others := self.uncounted:
            return f"the broker does not count what these publish: {named(others)}"
        return self.blind_spot and f"it cannot be seen who uses AMQP 1.0, MQTT or streams: {self.blind_spot}"

    @property
    def subscriptions(self) -> list[tuple[str, Consumer]]:
        """Each consumer with its queue."""
        return [(queue, one) for queue in sorted(self.consumers or ()) for one in self.of(queue)]

    def of(self, queue: str) -> Sequence[Consumer]:
        return (self.consumers or {}).get(queue, ())


def named(clients: Iterable[Client]) -> str:
    return listed(map(str, dict.fromkeys(clients))) or "clients that the broker does not name"


@dataclass(frozen=True)
class ByName:
    """Whether anything in a vhost publishes through the default exchange, to a queue's name."""

    is_used: bool | None = None
    """None is unknown, which is never nobody."""
    why: str = "no broker is asked"
    """Completes "…, since"."""
    has_counters: bool = True
    overfed: frozenset[str] = frozenset()
    """For a login that cannot see who is connected: the queues that got more than the broker counted."""

    def to(self, queue: str) -> "ByName":
        if queue not in self.overfed:
            return self
        return ByName(
            None,
            "it got more messages than the broker counted as published, "
            "and it takes the monitoring tag to see whether an AMQP 1.0 client sent them",
        )
