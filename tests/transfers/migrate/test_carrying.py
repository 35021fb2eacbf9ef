"""Carrying between two queues of one vhost, and what guards it when no preview does."""

import pytest

from rabbit_setup import Broker
from rabbit_setup._model.resource import Key
from rabbit_setup._transfers.carry.pairs import BrokerView, pairs_between
from rabbit_setup._transfers.engine.actions import End
from rabbit_setup._transfers.migrate.carrying import Carrying
from tests.support.brokers import eventually
from tests.support.ladders import await_count, reject
from tests.support.messaging import numbered


@pytest.fixture
def carrying(project):
    """`carrying(old=…, new=…)` declares two queues.

    It gives a function that carries a pair, and the pairs.
    """
    with Broker(project.url) as broker, Carrying(session := broker._session, session) as transfers:

        def carry(pair):
            """How many went, and why the rest did not."""
            before = transfers.moved.total()
            end = eventually(lambda: isinstance(result := transfers.advance(pair), End) and result)
            return transfers.moved.total() - before, end.reason

        def carrying(**queues):
            project.write(queues=queues).apply()
            side = BrokerView(session.snapshot([project.vhost]))
            old, new = (Key(session.connection, "queue", project.vhost, name) for name in queues)
            return carry, pairs_between(side, old, side, new)

        yield carrying


def test_attempts_and_steps_count_under_another_name(project, carrying):
    carry, pairs = carrying(old={"retry": ["50ms", "1h"]}, new={"retry": ["1h", "2h"]})
    project.publish("", "old", [b"waits"])
    reject(project, "old", 2)
    project.publish("", "old", [b"retried"])
    reject(project, "old", 1)
    await_count(project, "old", 1)

    assert [carry(pair)[0] for pair in pairs] == [0, 1, 1, 0]

    reject(project, "new", 1)
    await_count(project, "new.retry.2.2h", 2)
    assert [
        (body, method.routing_key, got.headers["rabbit-setup-queue"], got.headers["rabbit-setup-failures"])
        for method, got, body in project.broker.take_all(project.vhost, "new.retry.2.2h")
    ] == [(b"waits", "old", "new", 2), (b"retried", "old", "new", 1)]


@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
def test_a_queue_that_would_drop_its_head_is_never_overfilled(project, carrying, limit):
    carry, (pair,) = carrying(old={"type": "quorum"}, new={"type": "classic", "arguments": {limit: 4}})
    project.publish("", "old", numbered(7))
    # From here on, and for some seconds, its statistics say that it is empty.
    eventually(lambda: project.broker.get("queues", project.vhost, "new").get("message_bytes_ready") == 0)

    for _ in range(2):
        assert carry(pair)[1]

    assert project.ready("new") <= 4
    assert project.bodies("new") + project.bodies("old") == numbered(7)


@pytest.mark.usefixtures("needs_4_3")
def test_nor_is_one_that_counts_headers(project, carrying):
    limited = {"type": "quorum", "arguments": {"x-max-length-bytes": 1000}}
    carry, (pair,) = carrying(old={"type": "classic"}, new=limited)
    project.publish("", "old", numbered(30), headers={"padding": "x" * 100})

    assert "is full" in carry(pair)[1]

    assert project.bodies("new") + project.bodies("old") == numbered(30)


def test_failing_again_and_again_does_not_use_up_the_delivery_limit(project, carrying):
    old = {"type": "quorum", "arguments": {"x-delivery-limit": 4}}
    carry, (pair,) = carrying(old=old, new={"type": "classic"})
    # It just fits a frame, and its copy has one more header.
    project.publish("", "old", [b"large"], headers={"padding": "x" * 131_020})

    for words in ["could not be moved"] * 3 + ["leaves them alone"] * 3:
        assert words in carry(pair)[1]
        await_count(project, "old", 1)

    assert "delivery limit of 4" in pair.interruption_risk
