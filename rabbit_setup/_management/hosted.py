"""Ask a broker what its provider has switched off, and whether it is RabbitMQ at all."""

from collections.abc import Mapping
from typing import Any

from rabbit_setup._management.client import ApiClient
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.text import printable


def require_rabbitmq(client: ApiClient, overview: Mapping[str, Any]) -> None:
    """Others copy the API, but not the behaviour that a plan's guarantees rest on."""
    if "lavinmq_version" in overview:
        product = f"LavinMQ {overview['lavinmq_version']}"
    elif "rabbitmq_version" not in overview and "product_name" in overview:
        product = str(overview["product_name"])
    else:
        return
    raise BrokerError(f"{client.target.url} is {printable(product[:80])}. Only RabbitMQ is supported.")


def keeps_statistics(client: ApiClient) -> bool:
    # The first contact cannot tell: it asks for no statistics, and this key then says so too.
    return not client.get("overview", query="columns=rabbitmq_version,disable_stats").get("disable_stats")
