"""Watch the consumers of a swapped queue come back."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rabbit_setup._kinds.base import Request
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import Client, VhostClients
from rabbit_setup._model.clock import Clock
from rabbit_setup._model.resource import Key

STEADY_SECONDS = 5
"""A consumer is back once it has stayed this long."""
_GRACE_SECONDS = 10
"""Many clients pause for 5 s before they try again."""


@dataclass
class Comeback:
    staying: int = 0
    has_seen_any: bool = False
    closed: list[Client] = field(default_factory=list)


def watch(
    clock: Clock,
    expected: int,
    patience: float,
    count: Callable[[], int],
    nudge: Callable[[int], list[Client] | None],
) -> Comeback:
    """`nudge` is given the present count, and closes the silent connections. With None, it is asked again."""
    started, result = clock.now(), Comeback()
    recent: deque[tuple[float, int]] = deque()
    has_nudged = False
    while True:
        consumers, elapsed = count(), clock.now() - started
        recent.append((elapsed, consumers))
        while len(recent) > 1 and recent[1][0] <= elapsed - STEADY_SECONDS:
            recent.popleft()
        result.has_seen_any |= consumers > 0
        result.staying = min(number for _, number in recent) if elapsed >= STEADY_SECONDS else 0
        # One that came at the last moment still gets the time to show that it stays.
        is_over = elapsed >= patience + (STEADY_SECONDS if consumers > result.staying else 0)
        if result.staying >= expected or is_over:
            return result
        if consumers < expected and not has_nudged and elapsed >= min(_GRACE_SECONDS, patience / 3):
            closed = nudge(consumers)
            has_nudged, result.closed = closed is not None, closed or []
        clock.wait(0.25, "for consumers to come back")


def close_silent(
    session: Session, queue: Key, before: Sequence[Client], consumers: int, refused: list[Client]
) -> list[Client] | None:
    """Some libraries ignore that their consumer was cancelled, but recover from a closed connection.

    Those that the login may not close are added to `refused`.
    """
    now = read_clients(session, queue.vhost)
    back = [consumer.client.connection for consumer in now.of(queue.name)] if consumers else []
    if len(back) != consumers:
        return None  # the list lags
    is_open = {client.connection for client in now.connected}
    closed = []
    for client in dict.fromkeys(before):
        if client.connection in is_open and client.connection not in back:
            try:
                session.client.send(Request("DELETE", ("connections", client.connection)))
                closed.append(client)
            except RejectedError:
                refused.append(client)
    return closed


def still_missing(before: Sequence[Client], now: VhostClients, queue: str) -> list[Client]:
    """A client that has connected again is known by its user, its host and its name."""
    back = [consumer.client for consumer in now.of(queue)]
    same = {client.connection for client in back} & {client.connection for client in before}
    anew = Counter((c.user, c.host, c.name) for c in back if c.connection not in same)
    missing = []
    for client in before:
        if client.connection not in same:
            anew[client.user, client.host, client.name] -= 1
            missing += [client] if anew[client.user, client.host, client.name] < 0 else []
    return missing
