"""Create many objects faster than with a request for each. What fails here is left to be written singly."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import cycle
from typing import TYPE_CHECKING

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.base import Request
from rabbit_setup._kinds.binding import BINDING, has_void_value
from rabbit_setup._kinds.queue import is_quorum
from rabbit_setup._management.client import in_background
from rabbit_setup._management.journal import Journal
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import MAX_NAME_BYTES
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Attributes, Resource
from rabbit_setup._model.version import Since

if TYPE_CHECKING:
    from rabbit_setup._amqp.connection import Connection

_WORTH_AN_IMPORT = 50
_BATCH = 500
_WORTH_A_CONNECTION = 200
_CHANNELS = 16
_CONNECT_SECONDS = 1


def create_in_bulk(session: Session, steps: Sequence[Step], journal: Journal) -> None:
    """`steps` are of one kind and independent. Those that were written are marked done."""

    def by_vhost(fits: Callable[[Resource], bool], least: int) -> list[list[Step]]:
        found: dict[str, list[Step]] = defaultdict(list)
        for step in steps:
            if step.action == "create" and step.key not in journal.done and fits(step.resource):
                found[step.key.vhost].append(step)
        return [creates for creates in found.values() if len(creates) >= least]

    with suppress(BrokerError):
        for creates in by_vhost(_is_plain_binding, _WORTH_A_CONNECTION):
            _bind(session, creates, journal)
    cluster = session.cluster
    if cluster.grants("administrator") and cluster.version >= Since.BULK_IMPORT:
        with suppress(BrokerError):
            for creates in by_vhost(_is_for_import, _WORTH_AN_IMPORT):
                _import(session, creates, journal)


def _is_plain_binding(resource: Resource) -> bool:
    """Whether AMQP makes the same of it. It types numbers otherwise, and drops line breaks from names."""
    if resource.key.kind != BINDING.name or resource["arguments"]:
        return False
    texts = (resource[name] for name in ("source", "destination", "routing_key"))
    return all(text.isprintable() and len(text.encode()) <= MAX_NAME_BYTES for text in texts)


def _bind(session: Session, steps: Sequence[Step], journal: Journal) -> None:
    """The broker stores the bindings of several channels together, and those of an import one by one."""
    from rabbit_setup._amqp.channel import Channel
    from rabbit_setup._amqp.requests import request_binding

    vhost = steps[0].key.vhost
    opening = in_background(lambda: session.open_amqp(vhost, "bindings"))
    try:
        # AMQP may be closed to this machine, and that must not cost a whole timeout.
        if not wait([opening], _CONNECT_SECONDS).done:
            raise BrokerError("AMQP is slow to answer.")
        connection = opening.result()
        if not session.shares_a_probe(connection, vhost):
            raise BrokerError("AMQP may lead to another cluster.")
        channels = [Channel(connection) for _ in range(_CHANNELS)]
        for channel in channels:
            connection.wait(channel.opened)
        journal.written.set()
        replies = [request_binding(on, step.resource.attributes) for step, on in zip(steps, cycle(channels))]
        for step, reply in zip(steps, replies, strict=True):
            connection.wait(reply)
            journal.succeed(step.key)
    except KeyboardInterrupt:
        # A polite close would first make every binding that is still waiting.
        if opening.done() and not opening.exception():
            opening.result().abort("it was interrupted")
        raise
    finally:
        opening.add_done_callback(_close)


def _close(opening: "Future[Connection]") -> None:
    if not opening.exception():
        opening.result().close()


def _is_for_import(resource: Resource) -> bool:
    """An import starts only one quorum queue for each core at a time, which is slower than our requests."""
    is_in_vhosts_import = KINDS[resource.key.kind].write_tag == "management"
    return is_in_vhosts_import and not (has_void_value(resource) or is_quorum(resource))


def _import(session: Session, steps: Sequence[Step], journal: Journal) -> None:
    """It names only one of its errors, and passes over some objects in silence; the read-back sees those."""
    section, vhost = KINDS[steps[0].key.kind].section, steps[0].key.vhost
    # One at a time: the broker spreads an import over its cores, and several at once are slower.
    for start in range(0, len(steps), _BATCH):
        batch = steps[start : start + _BATCH]
        journal.written.set()
        session.client.send(Request("POST", ("definitions", vhost), {section: list(map(_row, batch))}))
        for step in batch:
            journal.succeed(step.key)


def _row(step: Step) -> Attributes:
    ((_, row),) = KINDS[step.key.kind].to_definitions(step.resource)
    return row
