"""Read who is connected to a vhost, who consumes and who publishes."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from rabbit_setup._kinds.base import Row
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.counts import QUIET_SECONDS, is_polled, was_polled
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._management.session import OWN_CONNECTIONS, Session
from rabbit_setup._management.uncounted import has_link, is_link, overfed_queues
from rabbit_setup._model.clients import (
    LEAST_FRAME_MAX,
    UNNAMED,
    ByName,
    Client,
    Consumer,
    Poller,
    Rates,
    VhostClients,
    named,
)
from rabbit_setup._model.resource import Key

_LAG_SECONDS = 12


def read_clients(session: Session, vhost: str) -> VhostClients:
    def rows(path: tuple[str, ...]) -> list[dict[str, Any]] | None:
        try:
            return session.rows(*path)
        except (RejectedError, NotFoundError):  # the statistics are switched off, or the vhost is new
            return None

    paths = [("vhosts", vhost, "connections"), ("vhosts", vhost, "channels"), ("consumers", vhost)]
    connections, channels, consumers = in_parallel(rows, paths)
    blind_spot = None
    if None in (connections, channels, consumers):
        blind_spot = "the broker keeps no statistics, or has no such vhost for this login"
    elif not session.cluster.tags & {"monitoring", "administrator"}:
        blind_spot = "without the monitoring tag, a login sees only the connections of its own user"
    clients = replace(clients_from(connections or (), channels or (), consumers), blind_spot=blind_spot)
    is_counted = channels is not None and session.cluster.has_rates
    return clients if is_counted else replace(clients, rates={}, has_counters=False)


def uncounted_protocols(session: Session, vhost: str) -> list[str]:
    """Those in use that feed no counter. Where all speak AMQP 0-9-1, one small request tells."""
    try:
        rows = session.rows("vhosts", vhost, "connections", query="columns=name,protocol")
    except (RejectedError, NotFoundError):
        return []
    if all("0-9" in str(row.get("protocol", "0-9")) for row in rows):
        return []
    return sorted({str(client.protocol) for client in read_clients(session, vhost).uncounted})


def clients_of_user(session: Session, user: str) -> list[Client] | None:
    """None if the broker does not say. Its tracking knows a connection at once, and its statistics later."""
    try:
        tracked = session.rows("connections", "username", user)
        described = {row.get("name"): row for row in session.rows("connections")} if tracked else {}
    except (RejectedError, NotFoundError):
        return None
    found = (
        _client(row["name"], _address_in(row["name"]) | described.get(row["name"], row)) for row in tracked
    )
    is_login = user == session.cluster.login
    return [client for client in found if not (is_login and (client.name or "").startswith(OWN_CONNECTIONS))]


def _address_in(connection: str) -> dict[str, Any]:
    return {"peer_host": connection.partition(" -> ")[0]}


def clients_from(
    connections: Iterable[Row], channels: Iterable[Row], consumers: Iterable[Row] | None
) -> VhostClients:
    connections = [row for row in connections if "name" in row]
    protocols = {row["name"]: str(row.get("protocol", "AMQP 0-9-1")) for row in connections}
    by_name = {row["name"]: _client(row["name"], row) for row in connections}
    ours = {name for name, client in by_name.items() if (client.name or "").startswith(OWN_CONNECTIONS)}
    by_channel = {row.get("name"): row for row in channels if row.get("connection_details")}

    def having(is_wanted: Callable[[Row], object]) -> list[Client]:
        names = dict.fromkeys(
            row["connection_details"]["name"] for row in by_channel.values() if is_wanted(row)
        )
        return [by_name[name] for name in names if name in by_name and name not in ours]

    channels_of: dict[Client, list[Row]] = {
        client: [] for name, client in by_name.items() if name not in ours
    }
    for row in by_channel.values():
        if (name := row["connection_details"].get("name")) in by_name and name not in ours:
            channels_of[by_name[name]].append(row)
    dropped = Counter(
        {c: sum(_total(row, "drop_unroutable") for row in own) for c, own in channels_of.items()}
    )
    by_queue = defaultdict(list)
    for row in consumers or ():
        details = row.get("channel_details") or {}
        if ((name := details.get("connection_name", "")) or is_link(row)) and name not in ours:
            channel = by_channel.get(details.get("name"), {})
            consumer = Consumer(
                UNNAMED if is_link(row) else by_name.get(name) or _client(name, details),
                prefetch=None
                if is_link(row) or protocols.get(name) == "stream"
                else row.get("prefetch_count", 0),
                has_global_prefetch=bool(channel.get("global_prefetch_count")),
                is_exclusive=bool(row.get("exclusive")),
                acknowledges=row.get("ack_required", True),
                unacknowledged=channel.get("messages_unacknowledged"),
            )
            by_queue[row["queue"]["name"]].append(consumer)
    return VhostClients(
        connected=[client for name, client in by_name.items() if name not in ours],
        consumers=None if consumers is None else dict(by_queue),
        publishers=having(lambda row: _total(row, "publish")),
        holders=having(lambda row: row.get("messages_unacknowledged")),
        unconfirmed=having(
            lambda row: _total(row, "publish") and not (row.get("confirm") or row.get("transactional"))
        ),
        dropped=+dropped,
        transactional=having(lambda row: row.get("transactional")),
        of_other_protocols=[by_name[name] for name, protocol in protocols.items() if "0-9" not in protocol],
        with_global_prefetch=having(lambda row: row.get("global_prefetch_count")),
        with_small_frames=[
            by_name[row["name"]]
            for row in connections
            if "0-9" in protocols[row["name"]] and row.get("frame_max") in range(1, LEAST_FRAME_MAX)
        ],
        pollers=[
            _poller(client, row)
            for client, own in channels_of.items()
            for row in own
            if was_polled(row.get("message_stats") or {})
        ],
        rates={
            client: Rates(_rate(own, "publish"), _rate(own, "deliver_get"))
            for client, own in channels_of.items()
            # Channels do the counting. STOMP goes through one, and so does AMQP 1.0 on RabbitMQ 3.
            if own or "0-9" in protocols[client.connection]
        },
    )


def _poller(client: Client, channel: Row) -> Poller:
    held = channel.get("messages_unacknowledged")
    is_at_work = is_polled(channel["message_stats"]) or bool(held and not channel.get("consumer_count"))
    return Poller(client, is_at_work, not _total(channel, "get_no_ack"), held)


def _rate(channels: Iterable[Row], counter: str) -> float:
    details = ((row.get("message_stats") or {}).get(f"{counter}_details", {}) for row in channels)
    return round(sum((one.get("rate", 0.0) for one in details), 0.0), 1)


def _total(channel: Row, counter: str) -> int:
    return int((channel.get("message_stats") or {}).get(counter) or 0)


def _client(connection: str, row: Row) -> Client:
    properties = row.get("client_properties") or {}
    name = row.get("user_provided_name") or properties.get("connection_name") or properties.get("client_id")
    port = row.get("peer_port") if isinstance(row.get("peer_port"), int) else None
    library = " ".join(str(properties[key]) for key in ("product", "version") if key in properties)
    return Client(
        connection,
        str(row.get("user")),
        "the broker" if row.get("peer_host") in (None, "undefined") else str(row["peer_host"]),
        port,
        name if isinstance(name, str) and name != "undefined" else None,
        library or None,
        row.get("protocol"),
    )


def has_counters(session: Session) -> bool:
    """Whether the broker counts publishes and deliveries."""
    overview = session.client.get("overview", query="columns=rabbitmq_version,disable_stats,rates_mode")
    return not overview.get("disable_stats") and overview.get("rates_mode") != "none"


def read_by_name(
    session: Session, vhost: str, clients: VhostClients, at_stake: Collection[str] = ()
) -> ByName:
    """A login that cannot see who is connected looks more closely at the queues `at_stake`."""
    if not has_counters(session):
        return ByName(None, "the broker counts no publishes", has_counters=False)
    try:
        row = session.client.get("exchanges", vhost, "amq.default", query="columns=name,message_stats")
    except (RejectedError, NotFoundError):
        return ByName(None, "this login cannot see the default exchange")
    if _total(row, "publish_in"):
        return ByName(True, "something in the vhost publishes through the default exchange")
    if others := clients.uncounted:
        return ByName(None, f"the broker does not count what these publish: {named(others)}")
    overfed: frozenset[str] = frozenset()
    if clients.blind_spot:
        if any(in_parallel(lambda queue: has_link(session, vhost, queue), list(at_stake))):
            return ByName(
                None, "AMQP 1.0 clients use the vhost, and the broker does not count what they publish"
            )
        if not (overfed := overfed_queues(session, vhost)).isdisjoint(at_stake):
            session.clock.wait(QUIET_SECONDS, "for the broker to count the latest publishes")
            overfed = overfed_queues(session, vhost)
    return ByName(False, "the broker has counted no such publish", overfed=overfed)


def await_newcomers(session: Session, vhosts: Collection[str]) -> None:
    """Until the statistics can show what the youngest connection does.

    Call it before we connect ourselves.
    """
    try:
        # The first list is exact. The second has the times, and lags.
        exact = session.client.rows("connections", query="disable_stats=true")
        listed = session.client.rows("connections", query="columns=name,connected_at")
    except (RejectedError, NotFoundError):
        return
    times = {row.get("name"): row["connected_at"] / 1000 for row in listed if "connected_at" in row}
    born = (times.get(row["name"], time.time()) for row in exact if row.get("vhost") in vhosts)
    if (left := min(max(born, default=0) + QUIET_SECONDS - time.time(), QUIET_SECONDS)) > 0:
        session.clock.wait(left, "for the broker to list its newest clients")


def await_clients(session: Session, vhost: str, is_enough: Callable[[VhostClients], object]) -> VhostClients:
    """Read until the lists show what is known to be there, or for as long as they can lag."""
    deadline = session.clock.now() + _LAG_SECONDS
    while True:
        clients = read_clients(session, vhost)
        if is_enough(clients) or clients.consumers is None or session.clock.now() > deadline:
            return clients
        session.clock.wait(0.5, "for the broker to list its clients")


def consumers_of(session: Session, queue: Key) -> str:
    # A quorum queue also counts as a consumer whoever holds a message from basic.get.
    return _who(session, queue.vhost, lambda c: [one.client for one in c.of(queue.name)] or c.holders)


def holders_of_messages(session: Session, vhost: str) -> str:
    return _who(session, vhost, lambda clients: clients.holders)


def publishers_in(session: Session, vhost: str) -> str:
    return _who(session, vhost, lambda clients: clients.publishers)


def _who(session: Session, vhost: str, find: Callable[[VhostClients], Iterable[Client]]) -> str:
    return named(find(await_clients(session, vhost, find)))
