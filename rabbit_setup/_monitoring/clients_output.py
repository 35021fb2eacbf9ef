"""`status --clients` as text and as JSON."""

from collections.abc import Iterator, Mapping

from rabbit_setup._model.clients import Client, Consumer, VhostClients
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._terminal.tables import text_table

_HEADING = ("Role", "Queue", "User", "Connection", "Address", "Library", "Prefetch", "Unacked")


def clients_text(vhosts: Mapping[Key, VhostClients]) -> str:
    has_connections = len({key.connection for key in vhosts}) > 1
    sections = []
    for key, clients in vhosts.items():
        where = f" on {quoted(key.connection)}" if has_connections else ""
        lines = [f"Clients of vhost {quoted(key.name)}{where}"]
        if rows := list(_rows(clients)):
            lines.append(text_table([_HEADING, *rows], (6, 7)))
        if clients.blind_spot:
            lines.append(f"Not everyone is listed: {clients.blind_spot}.")
        sections.append("\n".join(lines if len(lines) > 1 else [*lines, "Nobody is connected."]))
    return "\n\n".join(sections)


def _rows(clients: VhostClients) -> Iterator[list[str]]:
    for queue, consumer in clients.subscriptions:
        prefetch = f"{consumer.prefetch:,}" if consumer.prefetch else "no limit"
        if consumer.has_global_prefetch and not consumer.prefetch:
            prefetch = "global"
        held = "?" if consumer.unacknowledged is None else f"{consumer.unacknowledged:,}"
        numbers = [prefetch, held] if consumer.acknowledges else ["no acks", "-"]
        yield ["consumes", queue, *_cells(consumer.client), *numbers]
    busy = {*clients.publishers, *(consumer.client for _, consumer in clients.subscriptions)}
    others = [client for client in clients.connected if client not in busy]
    for role, group in (("publishes", clients.publishers), ("connected", others)):
        yield from ([role, "-", *_cells(client), "-", "-"] for client in group)


def _cells(client: Client) -> list[str]:
    return [client.user, client.name or "-", client.address, client.library or "-"]


def clients_json(vhosts: Mapping[Key, VhostClients]) -> list[dict[str, object]]:
    return [
        {
            "connection": key.connection,
            "vhost": key.name,
            "incomplete": clients.blind_spot,
            "consumers": [_consumer_json(*entry) for entry in clients.subscriptions],
            "publishers": list(map(_client_json, clients.publishers)),
            "connected": list(map(_client_json, clients.connected)),
        }
        for key, clients in vhosts.items()
    ]


def _consumer_json(queue: str, consumer: Consumer) -> dict[str, object]:
    own = {name: getattr(consumer, name) for name in ("prefetch", "acknowledges", "unacknowledged")}
    return {"queue": queue, **_client_json(consumer.client), **own}


def _client_json(client: Client) -> dict[str, object]:
    return {name: getattr(client, name) for name in ("user", "name", "address", "library")}
