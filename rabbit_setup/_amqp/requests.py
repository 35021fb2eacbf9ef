"""Single blocking requests. Each has its own channel, so a refusal disturbs nothing else."""

from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import DeniedError, NoSuchObjectError
from rabbit_setup._amqp.frames import publish_payloads
from rabbit_setup._amqp.messages import Outgoing, Properties


class QueueCounts(NamedTuple):
    ready: int
    consumers: int


def _call(connection: Connection, method: str, **arguments: Any) -> Any:
    with Channel(connection) as channel:
        return channel.call(method, **arguments)


def queue_counts(connection: Connection, queue: str) -> QueueCounts:
    """Raises NoSuchObjectError, AccessRefusedError, or LockedError for an exclusive queue."""
    reply = _call(connection, "queue_declare", queue=queue, passive=True)
    return QueueCounts(reply.message_count, reply.consumer_count)


def is_stream(connection: Connection, queue: str) -> bool:
    """Ask for what every queue refuses: a stream for want of a prefetch, the others for the offset."""
    arguments = {"x-stream-offset": "next"}
    try:
        _call(
            connection, "basic_consume", queue=queue, on_message_callback=lambda *_: None, arguments=arguments
        )
    except DeniedError as error:
        return "prefetch count is not set" in str(error)
    return False


def check_exchange(connection: Connection, exchange: str) -> None:
    """Raises NoSuchObjectError, or AccessRefusedError where the broker will not say."""
    _call(connection, "exchange_declare", exchange=exchange, passive=True)


def request_binding(channel: Channel, binding: Mapping[str, Any]) -> Future[Any]:
    """`binding` has the keys of the management API."""
    kind, source, destination = binding["destination_type"], binding["source"], binding["destination"]
    ends = (
        {"exchange": source, "queue": destination}
        if kind == "queue"
        else {"source": source, "destination": destination}
    )
    return channel.request(
        f"{kind}_bind", **ends, routing_key=binding["routing_key"], arguments=binding["arguments"]
    )


def rehearse_bind(connection: Connection, source: str, absent: str, routing_key: str) -> None:
    """Raises AccessRefusedError as binding would. Unbinding an absent exchange has the same checks."""
    with suppress(NoSuchObjectError):
        _call(connection, "exchange_unbind", destination=absent, source=source, routing_key=routing_key)


def take_lock(connection: Connection, name: str) -> None:
    """Hold an exclusive queue until the connection ends. Raises LockedError if another connection has it."""
    _call(connection, "queue_declare", queue=name, exclusive=True, arguments={"x-queue-type": "classic"})


def delete_queue(connection: Connection, queue: str) -> int:
    """The number of ready messages that went with it."""
    reply = _call(connection, "queue_delete", queue=queue)
    return int(reply.message_count)


def rehearse_publish(connection: Connection, exchange: str, routing_key: str = "") -> Future[Any]:
    """Publish in a transaction and roll it back: the broker makes its checks, and nothing is delivered.

    The future fails if the exchange is missing or not ours to write to, and waits while an alarm lasts.
    It needs no permission beyond the publish itself, which is not so for a passive declare.
    """
    channel = Channel(connection)
    connection.wait(channel.opened)
    channel.call("tx_select")
    payloads = publish_payloads(Outgoing(exchange, routing_key, Properties(), b""), connection.frame_max)
    connection.call_soon(lambda: connection.transport.write(channel.raw.channel_number, [payloads]))
    answer = channel.request("tx_rollback")
    answer.add_done_callback(lambda _: channel.close_soon())
    return answer
