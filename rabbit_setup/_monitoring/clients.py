"""Who uses each vhost, for `status --clients`."""

from collections.abc import Iterable, Mapping

from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.reader import list_vhosts
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import VhostClients
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._monitoring.status import PARALLEL_VHOSTS


def clients_by_vhost(sessions: Mapping[str, Session], vhosts: Iterable[Key]) -> dict[Key, VhostClients]:
    keys = list(vhosts)
    found = in_parallel(lambda key: read_clients(sessions[key.connection], key.name), keys, PARALLEL_VHOSTS)
    return dict(zip(keys, found, strict=True))


def live_vhosts(session: Session, only: str | None) -> list[Key]:
    """For a run with no files."""
    session.cluster  # noqa: B018 - the first contact explains a wrong address or login
    names = [name for name in list_vhosts(session.client) if only in (None, name)]
    if only is not None and not names:
        raise BrokerError(f"The broker has no vhost {quoted(only)}, or none that this login may see.")
    return [Key(session.connection, "vhost", name, name) for name in sorted(names)]
