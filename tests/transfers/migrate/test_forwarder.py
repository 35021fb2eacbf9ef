"""Carrying between two queues of one vhost, and what guards it when no preview does."""

import pytest

from rabbit_setup import Broker
from rabbit_setup._amqp.errors import DeniedError, TooLargeError
from rabbit_setup._model.resource import Key
from rabbit_setup._transfers.carry.forwarder import Forwarder, GivenUpError
from rabbit_setup._transfers.carry.legs import Side, legs_between
from tests.support.ladders import await_count, reject
from tests.support.messaging import numbered


@pytest.fixture
def carrying(project):
    """`carrying(old=…, new=…)` declares the two queues, and gives a forwarder and the legs between them."""
    with Broker(project.url) as broker, Forwarder(session := broker._session, session) as forwarder:

        def carrying(**queues):
            project.write(queues=queues).apply()
            side = Side(session.snapshot([project.vhost]))
            old, new = (Key(session.connection, "queue", project.vhost, name) for name in queues)
            return forwarder, legs_between(side, old, side, new)

        yield carrying


def test_attempts_and_steps_count_under_another_name(project, carrying):
    forwarder, legs = carrying(old={"retry": ["50ms", "1h"]}, new={"retry": ["1h", "2h"]})
    project.publish("", "old", [b"waits"])
    reject(project, "old", 2)
    project.publish("", "old", [b"retried"])
    reject(project, "old", 1)
    await_count(project, "old", 1)

    assert [forwarder.carry(leg) for leg in legs] == [0, 1, 1, 0]

    reject(project, "new", 1)
    await_count(project, "new.retry.2.2h", 2)
    assert [
        (body, method.routing_key, got.headers["rabbit-setup-queue"], got.headers["rabbit-setup-failures"])
        for method, got, body in project.broker.take_all(project.vhost, "new.retry.2.2h")
    ] == [(b"waits", "old", "new", 2), (b"retried", "old", "new", 1)]


@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
def test_a_queue_that_would_drop_its_head_is_never_overfilled(project, carrying, limit):
    forwarder, (leg,) = carrying(old={"type": "quorum"}, new={"type": "classic", "arguments": {limit: 4}})
    project.publish("", "old", numbered(7))

    for _ in range(2):
        with pytest.raises(DeniedError, match="is full"):
            forwarder.carry(leg)
    assert project.bodies("new") == numbered(4)
    assert forwarder.carry(leg) == 3

    assert project.bodies("new") == numbered(3, start=4)


@pytest.mark.usefixtures("needs_4_3")
def test_nor_is_one_that_counts_headers(project, carrying):
    limited = {"type": "quorum", "arguments": {"x-max-length-bytes": 1000}}
    forwarder, (leg,) = carrying(old={"type": "classic"}, new=limited)
    project.publish("", "old", numbered(30), headers={"padding": "x" * 100})

    with pytest.raises(DeniedError, match="is full"):
        forwarder.carry(leg)

    assert project.bodies("new") + project.bodies("old") == numbered(30)


def test_failing_again_and_again_does_not_use_up_the_delivery_limit(project, carrying):
    old = {"type": "quorum", "arguments": {"x-delivery-limit": 4}}
    forwarder, (leg,) = carrying(old=old, new={"type": "classic"})
    # It just fits a frame, and its copy has one more header.
    project.publish("", "old", [b"large"], headers={"padding": "x" * 131_020})

    for error in [TooLargeError] * 3 + [GivenUpError] * 3:
        with pytest.raises(error):
            forwarder.carry(leg)
        await_count(project, "old", 1)

    assert "delivery limit of 4" in leg.risk
