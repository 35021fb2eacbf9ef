"""Find publishers that the broker does not count, by what any login can read of the queues."""

from collections.abc import Sequence

from rabbit_setup._kinds.base import Row
from rabbit_setup._management.counts import QUIET_SECONDS
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.session import Session

_TAKEN = ("ack", "deliver_no_ack", "get_no_ack")
_COLUMNS = "columns=name,type,messages,message_stats,arguments,effective_policy_definition"


def is_link(consumer: Row) -> bool:
    """Whether it is an AMQP 1.0 consumer on RabbitMQ 4."""
    # A channel that is too young for the statistics has no details either. A link's tag is its number.
    return not consumer.get("channel_details") and str(consumer.get("consumer_tag")).isdigit()


def has_link(session: Session, vhost: str, queue: str) -> bool:
    """A queue's own page shows the consumers of other users, which the vhost's list hides."""
    try:
        row = session.client.get("queues", vhost, queue)
    except NotFoundError:
        return False
    return any(map(is_link, row.get("consumer_details") or ()))


def overfed_queues(session: Session, vhost: str) -> frozenset[str]:
    return overfed_among(session.rows("queues", vhost, query=_COLUMNS))


def overfed_among(queues: Sequence[Row]) -> frozenset[str]:
    """Those that got more messages than were counted as published, unless dead letters explain it all."""
    surplus = {row["name"]: _surplus(row) for row in queues}
    # Reading a stream takes nothing out of it, and nothing is dead-lettered to explain its counts.
    streams = {row["name"] for row in queues if row.get("type") == "stream"}
    dead_letters = sum(max(0, -surplus[row["name"]]) for row in queues if _dead_letters(row))
    overfed = {row["name"] for row in queues if surplus[row["name"]] > _lag(row)}
    is_explained = sum(surplus[name] for name in overfed - streams) <= dead_letters
    return frozenset(overfed & streams if is_explained else overfed)


def _surplus(queue: Row) -> int:
    stats = queue.get("message_stats") or {}
    arrived = (queue.get("messages") or 0) + sum(stats.get(counter, 0) for counter in _TAKEN)
    return int(arrived - stats.get("publish", 0))


def _lag(queue: Row) -> float:
    """How many publishes may be yet to be counted."""
    return float((queue.get("message_stats") or {}).get("publish_details", {}).get("rate", 0) * QUIET_SECONDS)


def _dead_letters(queue: Row) -> bool:
    by_policy = queue.get("effective_policy_definition") or {}
    return "x-dead-letter-exchange" in (queue.get("arguments") or {}) or "dead-letter-exchange" in by_policy
