"""`status` as text and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple

from rabbit_setup._model.clients import Client, Consumer, Poller, Rates, VhostClients
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._monitoring.renames import RenameStatus
from rabbit_setup._monitoring.status import QueueStatus, VhostStatus
from rabbit_setup._terminal.tables import text_table

_CLIENTS_HEADING = (
    "Role",
    "Queue",
    "User",
    "Connection",
    "Address",
    "Library",
    "Prefetch",
    "Unacked",
    "In/s",
    "Out/s",
)


def clients_text(vhosts: Mapping[Key, VhostClients]) -> str:
    has_connections = len({key.connection for key in vhosts}) > 1
    sections = []
    for key, clients in vhosts.items():
        where = f" on {quoted(key.connection)}" if has_connections else ""
        lines = [f"Clients of vhost {quoted(key.name)}{where}"]
        if rows := list(_client_rows(clients)):
            lines.append(text_table([_CLIENTS_HEADING, *rows], range(6, len(_CLIENTS_HEADING))))
            if not clients.has_counters:
                lines.append("The broker counts no messages, so it does not show who publishes or polls.")
            elif clients.uncounted:
                lines.append("The broker does not show whether those with unknown rates publish.")
        if clients.blind_spot:
            lines.append(f"Not everyone is listed: {clients.blind_spot}.")
        sections.append("\n".join(lines if len(lines) > 1 else [*lines, "Nobody is connected."]))
    return "\n\n".join(sections)


def _client_rows(clients: VhostClients) -> Iterator[list[str]]:
    def row(role: str, client: Client, queue: str = "-", numbers: Sequence[str] = ("-", "-")) -> list[str]:
        rates = (_number(rate, ",.1f") for rate in astuple(clients.rates.get(client, Rates())))
        protocol = None if "0-9" in (client.protocol or "") else client.protocol
        library = ", ".join(filter(None, [client.library, protocol]))
        who = [client.user, client.name or "-", client.address, library or "-"]
        return [role, queue, *who, *numbers, *rates]

    for queue, consumer in clients.subscriptions:
        prefetch = f"{consumer.prefetch:,}" if consumer.prefetch else "no limit"
        if consumer.has_global_prefetch and not consumer.prefetch:
            prefetch = "global"
        numbers = [prefetch, _number(consumer.unacknowledged)] if consumer.acknowledges else ["no acks", "-"]
        if consumer.prefetch is None:
            numbers = ["credit", _UNKNOWN]
        yield row("consumes", consumer.client, queue, numbers)
    for poller in clients.pollers:
        numbers = ["-", _number(poller.unacknowledged)] if poller.acknowledges else ["no acks", "-"]
        yield row("polls", poller.client, _UNKNOWN, numbers)
    for client in sorted(
        clients.publishers, key=lambda one: -(clients.rates.get(one, Rates()).publish_rate or 0)
    ):
        yield row("publishes", client)
    takers = {one.client for _, one in clients.subscriptions} | {one.client for one in clients.pollers}
    busy = takers.union(clients.publishers)
    yield from (row("connected", client) for client in clients.connected if client not in busy)


def clients_json(vhosts: Mapping[Key, VhostClients]) -> list[dict[str, object]]:
    return [
        {
            "connection": key.connection,
            "vhost": key.name,
            "incomplete": clients.blind_spot,
            "consumers": [
                {"queue": queue, **_taker_json(one, clients), "prefetch": one.prefetch}
                for queue, one in clients.subscriptions
            ],
            "pollers": [_taker_json(one, clients) for one in clients.pollers]
            if clients.has_counters
            else None,
            "publishers": [_client_json(client, clients) for client in clients.publishers],
            "connected": [_client_json(client, clients) for client in clients.connected],
            "counts_messages": clients.has_counters,
        }
        for key, clients in vhosts.items()
    ]


def _taker_json(taker: Consumer | Poller, clients: VhostClients) -> dict[str, object]:
    own = {name: getattr(taker, name) for name in ("acknowledges", "unacknowledged")}
    return {**_client_json(taker.client, clients), **own}


def _client_json(client: Client, clients: VhostClients) -> dict[str, object]:
    who = {name: getattr(client, name) for name in ("user", "name", "address", "library", "protocol")}
    return who | asdict(clients.rates.get(client, Rates()))


_HEADING = ("Queue", "Ready", "Unacked", "Waiting", "Parked", "Consumers", "In/s", "Out/s", "")
_UNKNOWN = "?"


def status_text(vhosts: Sequence[VhostStatus]) -> str:
    has_connections = len({vhost.key.connection for vhost in vhosts}) > 1
    sections = []
    for vhost in vhosts:
        title = f"Vhost {quoted(vhost.key.name)}"
        if has_connections:
            title += f" on {quoted(vhost.key.connection)}"
        if vhost.catches_unroutable:
            title += f": {_number(vhost.unroutable)} unroutable"
        table = text_table([_HEADING, *map(_row, vhost.queues)], range(1, len(_HEADING) - 1))
        links = (f"{k.kind.title()} {quoted(k.name)} is {k.state}: {k.detail}" for k in vhost.links)
        delayed = (f"Delayed for {quoted(name)}: {_number(count)}" for name, count in vhost.delayed.items())
        remarks = [*delayed, *links, *map(_rename_text, vhost.renames)]
        sections.append("\n".join([title, table if vhost.queues else "No queue is declared.", *remarks]))
    return "\n\n".join(sections) or "The files declare no vhost."


def _rename_text(rename: RenameStatus) -> str:
    old, how = quoted(rename.old), "was interrupted" if rename.is_interrupted else "is unfinished"
    return (
        f"The rename of {old} to {quoted(rename.new)} {how}: "
        f"{old} remains, with {_number(rename.ready)} ready. Run apply."
    )


def _row(queue: QueueStatus) -> list[str]:
    counts = queue.counts
    return [
        queue.key.name,
        _number(counts.ready),
        _number(counts.unacknowledged),
        _number(queue.waiting) if queue.has_ladder or queue.waiting else "-",
        _number(queue.parked) if queue.has_ladder or queue.names_error_queue else "-",
        f"{counts.consumers or 1:,}+" if counts.has_poller else _number(counts.consumers),
        *(_number(rate, ",.1f") for rate in (counts.publish_rate, counts.deliver_rate)),
        "" if counts.has_counters else f"({counts.why_unknown})",
    ]


def _number(value: float | None, form: str = ",") -> str:
    return _UNKNOWN if value is None else format(value, form)


def status_json(vhosts: Sequence[VhostStatus]) -> dict[str, object]:
    return {
        "queues": [_queue_json(queue) for vhost in vhosts for queue in vhost.queues],
        "vhosts": [
            {"connection": vhost.key.connection, "vhost": vhost.key.name, "unroutable": vhost.unroutable}
            for vhost in vhosts
        ],
        "delays": [
            {"connection": vhost.key.connection, "vhost": vhost.key.name, "exchange": name, "waiting": count}
            for vhost in vhosts
            for name, count in vhost.delayed.items()
        ],
        "renames": [
            {
                "connection": vhost.key.connection,
                "vhost": vhost.key.name,
                "from": rename.old,
                "to": rename.new,
            }
            | {"interrupted": rename.is_interrupted, "ready": rename.ready}
            for vhost in vhosts
            for rename in vhost.renames
        ],
        "links": [
            {"connection": link.key.connection, "vhost": link.key.vhost}
            | {name: getattr(link, name) for name in ("kind", "name", "state", "detail")}
            for vhost in vhosts
            for link in vhost.links
        ],
    }


def _queue_json(queue: QueueStatus) -> dict[str, object]:
    fields = ("ready", "unacknowledged", "consumers", "publish_rate", "deliver_rate")
    return {
        "connection": queue.key.connection,
        "vhost": queue.key.vhost,
        "queue": queue.key.name,
        "exists": queue.exists,
        **{name: getattr(queue.counts, name) for name in fields},
        "polled": queue.counts.has_poller,
        "waiting": queue.waiting,
        "parked": queue.parked,
    }
