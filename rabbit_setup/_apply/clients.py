"""Who is using a queue, so that a refusal can say whom to stop. The broker takes some seconds to know."""

import time
from collections.abc import Callable
from typing import Any

from rabbit_setup._apply.access import PURPOSE
from rabbit_setup._management.client import Client
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import listed, printable, quoted

_LAG_SECONDS = 12

Row = dict[str, Any]


def consumers_of(client: Client, queue: Key) -> str:
    def find() -> list[str]:
        rows = client.rows("consumers", queue.vhost)
        channels = (row["channel_details"] for row in rows if row["queue"]["name"] == queue.name)
        # A quorum queue also counts as a consumer whoever holds a message from basic.get.
        return [channel["connection_name"] for channel in channels if channel] or _with(
            client, queue.vhost, _holds
        )

    return _named(client, queue.vhost, find)


def holders_of_messages(client: Client, vhost: str) -> str:
    return _named(client, vhost, lambda: _with(client, vhost, _holds))


def publishers_in(client: Client, vhost: str) -> str:
    """The broker does not record which channel publishes where, so these are the candidates."""
    return _named(client, vhost, lambda: _with(client, vhost, _publishes))


def _holds(channel: Row) -> object:
    return channel.get("messages_unacknowledged")


def _publishes(channel: Row) -> object:
    return (channel.get("message_stats") or {}).get("publish")


def _with(client: Client, vhost: str, is_wanted: Callable[[Row], object]) -> list[str]:
    """The connections that have such a channel."""
    channels = filter(is_wanted, client.rows("vhosts", vhost, "channels"))
    return [row["connection_details"]["name"] for row in channels if row.get("connection_details")]


def _named(client: Client, vhost: str, find: Callable[[], list[str]]) -> str:
    deadline = time.monotonic() + _LAG_SECONDS
    while time.monotonic() < deadline:
        try:
            wanted = set(find())
            rows = [row for row in client.rows("vhosts", vhost, "connections") if row.get("name") in wanted]
        except (BrokerError, KeyError):
            break
        if others := [
            _describe(row) for row in rows if row.get("user_provided_name") != f"rabbit-setup {PURPOSE}"
        ]:
            return listed(others)
        time.sleep(0.5)
    return "the broker does not tell this login who"


def _describe(connection: Row) -> str:
    name = connection.get("user_provided_name")
    place = printable(f"{connection.get('peer_host')}:{connection.get('peer_port')}")
    login = f"user {quoted(str(connection.get('user')))} at {place}"
    return f"{quoted(name)} of {login}" if isinstance(name, str) else login
