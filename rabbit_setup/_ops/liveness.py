"""A queue whose nodes are away has stale statistics, and answers 0 when it is counted."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import printable, quoted

_LIVE_STATES = ("running", "idle", "flow")


def stopped_state(row: Mapping[str, Any]) -> str | None:
    """Such as `down` or `minority`, from a queue's row in the management API."""
    state = row.get("state", "running")
    return None if state in _LIVE_STATES else printable(str(state))


def require_running(session: Session, queue: Key) -> None:
    with suppress(NotFoundError):
        row = session.client.get("queues", queue.vhost, queue.name, query="columns=name,state")
        if state := stopped_state(row):
            raise BrokerError(f"{quoted(queue.name)} cannot be counted: its state is {state}.")
