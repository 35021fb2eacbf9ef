"""Read the state of shovels and federation upstreams, with one request for each of the two."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from rabbit_setup._kinds.base import Row
from rabbit_setup._kinds.parameter import SHOVEL, UPSTREAM
from rabbit_setup._management.failures import NotAllowedError, NotFoundError, RejectedError
from rabbit_setup._management.session import Session
from rabbit_setup._model.links import Link
from rabbit_setup._model.resource import Key, split_name
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import counted, printable, quoted

_LONGEST_REASON = 160


def read_links(session: Session, objects: Iterable[Key]) -> list[Link]:
    """For the shovels and upstreams among these."""
    parameters = [key for key in objects if key.kind == "parameter"]
    links = []
    for component, endpoint, field, judge in _SOURCES:
        keys = [key for key in parameters if split_name(key.name)[0] == component]
        if not keys:
            continue
        rows = defaultdict(list)
        try:
            for row in session.rows(endpoint):
                rows[row.get("vhost"), row.get(field)].append(row)
        except NotAllowedError:
            links += [Link(key, "unknown", "the login needs the monitoring tag") for key in keys]
        except (NotFoundError, RejectedError):
            plugin = f"rabbitmq_{component.partition('-')[0]}_management"
            links += [Link(key, "unknown", f"the broker needs the plugin {plugin}") for key in keys]
        else:
            links += [judge(key, rows[key.vhost, split_name(key.name)[1]]) for key in keys]
    return links


def _shovel(key: Key, rows: Sequence[Row]) -> Link:
    # A node on which it ran earlier may still list it, and RabbitMQ 3 mostly does not list one that fails.
    row = next((row for row in rows if row.get("state") in ("running", "flow")), None)
    if row is None:
        return Link(key, "down", _why(rows[0], "state", "reason") if rows else "not running")
    if row.get("blocked_status") == "blocked":
        return Link(key, "down", "blocked by its destination")
    return Link(key, "up", "running")


def _upstream(key: Key, rows: Sequence[Row]) -> Link:
    """It has a link for each exchange or queue that is federated from it."""
    if not rows:
        return Link(key, "unused", "nothing is federated from it")
    down = [row for row in rows if row.get("status") != "running"]
    if not down:
        return Link(key, "up", f"{counted(len(rows), 'link')} running")
    first = quoted(str(down[0].get("exchange") or down[0].get("queue")))
    share = f"{len(down):,} of {counted(len(rows), 'link')}"
    return Link(key, "down", f"{share}, for {first} {_why(down[0], 'status', 'error')}")


def _why(row: Row, state: str, reason: str) -> str:
    text = redact(" ".join(str(row.get(reason) or "").split())).strip('"')[:_LONGEST_REASON]
    return printable(f"{row.get(state)}: {text}" if text else str(row.get(state)))


_SOURCES: tuple[tuple[str, str, str, Callable[[Key, Sequence[Row]], Link]], ...] = (
    (SHOVEL, "shovels", "name", _shovel),
    (UPSTREAM, "federation-links", "upstream", _upstream),
)
