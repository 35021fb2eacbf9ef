"""Make the copies for one queue, and the exchange that leads to it alone, whatever the routing key."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from rabbit_setup._amqp import header_names, history
from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.copies import counted_in, delayed, moved_copy, readdressed, with_its_priority
from rabbit_setup._amqp.errors import AccessRefusedError
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._amqp.requests import rehearse_publish
from rabbit_setup._generated.chain import steps_up_to
from rabbit_setup._generated.holding import Holding
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import (
    ChainNames,
    LadderNames,
    parse_step_exchange,
    parse_wait_queue,
    step_header,
    steps_in,
)
from rabbit_setup._model.resource import Key
from rabbit_setup._transfers.carry.pairs import Passage


def remove_way_in(connection: Connection, queue: Key) -> None:
    with suppress(BrokerError), Channel(connection) as channel:
        channel.call("exchange_delete", exchange=Holding(queue).way_in.name)


class Republisher:
    """Once constructed, it has shown that the broker takes its copies."""

    def __init__(self, connection: Connection, passage: Passage, *, is_from_holding: bool = False) -> None:
        self._is_from_holding = is_from_holding
        self._passage = passage
        is_skipping = (
            passage.source != passage.source_work_queue and passage.target == passage.target_work_queue
        )
        wait = parse_wait_queue(passage.source.name) if is_skipping else None
        self._skipped_step = wait and LadderNames(passage.target.name).step_exchange(wait[1])
        self._fanout = fanout = Holding(passage.target).way_in.name
        with Channel(connection) as channel:
            # As its own alternate exchange, it gets none from a policy: a copy reaches the queue, or returns.
            options = {"exchange_type": "fanout", "auto_delete": True, "arguments": {ALTERNATE: fanout}}
            channel.call("exchange_declare", exchange=fanout, **options)
            channel.call("queue_bind", queue=passage.target.name, exchange=fanout, routing_key="")
        starts = [passage.target.name] if passage.delay_step else []
        for exchange in (fanout, *passage.step_exchanges, *starts):
            connection.wait(rehearse_publish(connection, exchange))
        self._may_use_default = False
        with suppress(AccessRefusedError):
            connection.wait(rehearse_publish(connection, "", passage.target.name))
            self._may_use_default = True

    def copy(self, delivery: Delivery) -> Outgoing:
        passage, old = self._passage, self._passage.source_work_queue.name
        delivery = with_its_priority(delivery)
        headers = delivery.headers
        if header_names.NOT_BEFORE in headers and history.recorded_failures(headers, old) > passage.steps:
            # A worker would send it back to a step that is not there, which parks it without its attempt.
            properties = delivery.properties._replace(headers=headers.without([header_names.NOT_BEFORE]))
            delivery = replace(delivery, properties=properties)
        # A parked message can carry an expiration in a header. Given back, it would make the message vanish.
        is_last_hop = self._is_from_holding or header_names.MOVED_EXPIRATION not in headers
        copy = moved_copy(
            delivery, self._exchange(delivery), queue=_failed_in(delivery, old), last_hop=is_last_hop
        )
        if passage.delay_step:
            return _with_rest_of_delay(copy, *passage.delay_step)
        if not copy.exchange:
            copy = readdressed(copy, "", passage.target.name)
        if self._skipped_step:
            # Without it, a message that leaves a ladder but not by expiry passes for one that was parked.
            marked = copy.properties.headers.adding({header_names.STEP_EXCHANGE: self._skipped_step})
            copy = copy._replace(properties=copy.properties._replace(headers=marked))
        return counted_in(copy, old=old, new=passage.target_work_queue.name)

    def _exchange(self, delivery: Delivery) -> str:
        passage, steps = self._passage, self._passage.step_exchanges
        # The exchange that a message comes through is what tells the ladder its step.
        if steps and (
            step := parse_step_exchange(history.step_exchange(delivery, passage.source.name) or "")
        ):
            return steps[min(step[1], len(steps)) - 1]
        # Some consumers, such as Celery, publish a retry to the exchange that the message came through.
        by_name = "" in (delivery.exchange, history.original_exchange(delivery))
        is_addressed = delivery.routing_key in (passage.source.name, passage.target.name)
        return "" if self._may_use_default and by_name and is_addressed else self._fanout


def _with_rest_of_delay(copy: Outgoing, exchange: str, step: int) -> Outgoing:
    """Without a due time, the message waits in its step again from the start."""
    headers = copy.properties.headers
    smaller = sum(s for s in steps_up_to(step - 1) if step_header(s).items() <= headers.items())
    due = headers.get(header_names.DUE)
    left = math.ceil(due / 1000 - time.time()) if isinstance(due, int) else math.inf
    seconds = int(max(1, smaller, min(left, step + smaller)))
    rest, first = delayed(copy, exchange, seconds), steps_in(seconds)[0]
    # Past the gate, since the new max_delay may be lower than the one that let it in.
    properties = rest.properties._replace(headers=rest.properties.headers.adding(step_header(first)))
    return rest._replace(exchange=ChainNames(exchange).step(first), properties=properties)


def _failed_in(delivery: Delivery, work_queue: str) -> str:
    """The queue whose attempts count. A hand-written wait queue holds the failures of another."""
    headers = delivery.headers
    if "x-death" not in headers or history.recorded_failures(headers, work_queue):
        return work_queue
    return next((death.queue for death in history.deaths(headers) if death.reason == "rejected"), work_queue)
