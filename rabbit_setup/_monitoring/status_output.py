"""`status` as text and as JSON."""

from collections.abc import Sequence

from rabbit_setup._model.text import quoted
from rabbit_setup._monitoring.status import QueueStatus, VhostStatus
from rabbit_setup._terminal.tables import text_table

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
        sections.append("\n".join([title, table if vhost.queues else "No queue is declared.", *links]))
    return "\n\n".join(sections) or "The files declare no vhost."


def _row(queue: QueueStatus) -> list[str]:
    counts = queue.counts
    return [
        queue.key.name,
        _number(counts.ready),
        _number(counts.unacknowledged),
        *(_number(count) if queue.has_ladder or count else "-" for count in (queue.waiting, queue.parked)),
        _number(counts.consumers),
        *(_number(rate, ",.1f") for rate in (counts.publish_rate, counts.deliver_rate)),
        "" if counts.has_statistics else f"({counts.why_unknown})",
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
        "waiting": queue.waiting,
        "parked": queue.parked,
    }
