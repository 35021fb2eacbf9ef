import asyncio
from dataclasses import dataclass

import pytest

from rabbit_setup import (
    AsyncRecordingPublisher,
    Event,
    Publication,
    PublishError,
    RecordingPublisher,
    UsageError,
    load,
)

TOPOLOGY = """
vhosts:
  shop:
    exchanges:
      orders: {type: topic}
    queues:
      billing:
        bindings: [{exchange: orders, routing_key: "order.*"}]
"""


@dataclass
class Placed(Event, exchange="orders", routing_key="order.placed"):
    order: int


def test_it_keeps_messages_as_a_handler_gets_them():
    with RecordingPublisher(envelope=True) as publisher:
        receipt = publisher.send(Placed(1), correlation_id="c")
        publisher.publish_many("any", "key", ["a"])
        publisher.publish_batch([Publication.of(Placed(2))])
        assert publisher.health().connected
    first, second, _ = publisher.messages
    assert (first.id, first.correlation_id, first.json()["body"]) == (receipt.message_id, "c", {"order": 1})
    assert (second.exchange, second.routing_key, second.body) == ("any", "key", b"a")
    assert publisher.events(Placed) == [Placed(1), Placed(2)]
    with pytest.raises(UsageError, match="closed"):
        publisher.send(Placed(3))


def test_with_a_topology_it_refuses_what_would_reach_no_queue(tmp_path):
    (tmp_path / "shop.yml").write_text(TOPOLOGY)
    publisher = AsyncRecordingPublisher(load(tmp_path / "shop.yml"))

    async def main():
        async with publisher:
            return await asyncio.gather(
                publisher.send(Placed(1)),
                publisher.send(Placed(2), routing_key="oder.placed"),
                publisher.publish("oders", "order.placed", {}),
                return_exceptions=True,
            )

    _, *errors = asyncio.run(main())
    assert [(type(e), e.reason) for e in errors] == [
        (PublishError, "unroutable"),
        (PublishError, "missing-exchange"),
    ]
    assert publisher.events(Placed) == [Placed(1)]


def test_it_plays_an_outage():
    publisher = RecordingPublisher()
    with publisher.outage(), pytest.raises(PublishError) as failure:
        publisher.send(Placed(1))
    assert failure.value.reason == "unavailable"
    with publisher.outage(spool=True):
        assert publisher.send(Placed(2)).status == "spooled"
        assert (publisher.health().connected, publisher.health().spool_depth) == (False, 1)
        assert publisher.messages == []
    assert publisher.send(Placed(3)).status == "confirmed"
    assert publisher.events(Placed) == [Placed(2), Placed(3)]
