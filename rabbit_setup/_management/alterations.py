"""Whether clients are connected whose messages a copy over AMQP 0-9-1 would alter."""

from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.failures import NotAllowedError, NotFoundError
from rabbit_setup._management.session import Session
from rabbit_setup._management.uncounted import has_link
from rabbit_setup._model.plan import AMQP_1_LOSSES
from rabbit_setup._model.text import quoted
from rabbit_setup._model.version import Since

_MQTT_5_LOSSES = "a copy loses its payload format, and the order and repeats of its user properties"


def why_copies_differ(session: Session, vhost: str) -> str | None:
    """The broker does not say which queues a client publishes to, so any in the vhost counts."""
    try:
        rows = session.rows("vhosts", vhost, "connections", query="columns=name,protocol")
    except (NotAllowedError, NotFoundError):
        return None
    losses = {"MQTT 5": _MQTT_5_LOSSES}
    seen = " ".join({str(row.get("protocol")).replace("-", ".") for row in rows})
    if session.cluster.version >= Since.NATIVE_AMQP_1:
        losses = {"AMQP 1.0": AMQP_1_LOSSES, **losses}
        if _has_hidden_link(session, vhost):
            seen += " AMQP 1.0"
    reasons = [
        f"{protocol} clients are connected to {quoted(vhost)}, and if they published a message, {loss}"
        for protocol, loss in losses.items()
        if protocol in seen
    ]
    return "; ".join(reasons) or None


def _has_hidden_link(session: Session, vhost: str) -> bool:
    """A login that sees only its own connections still sees each queue's AMQP 1.0 consumers."""
    if session.cluster.tags & {"monitoring", "administrator"}:
        return False
    queues = session.rows("queues", vhost, query="columns=name,consumers")
    consumed = [row["name"] for row in queues if row.get("consumers") != 0]
    return any(in_parallel(lambda queue: has_link(session, vhost, queue), consumed))
