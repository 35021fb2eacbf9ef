import threading
import time

import pytest

from rabbit_setup._amqp.copies import fresh_copy, moved_copy
from rabbit_setup._amqp.errors import NackedError, UnroutableError
from rabbit_setup._amqp.mover import Tally, Verdict, move
from rabbit_setup._amqp.reader import QueueReader
from tests.support.brokers import eventually
from tests.support.messaging import ODD_FIELDS, OddProperties, bodies, numbered, take_raw_properties


def into(queue):
    return lambda delivery: fresh_copy(delivery, "", queue)


@pytest.fixture
def source(each_broker, vhost, declare):
    def source(messages, kind="quorum"):
        declare("source", kind)
        declare("target")
        each_broker.fill(vhost, "source", messages)

    return source


def test_a_limited_move_leaves_the_rest_untouched(each_broker, vhost, connection, source):
    source(numbered(1_500))
    progress = []

    tally = move(
        connection, "source", into("target"), limit=1_300, on_progress=lambda t: progress.append(t.moved)
    )

    assert tally == Tally(moved=1_300)
    assert progress[0] < progress[-1] == 1_300
    assert bodies(each_broker.take_all(vhost, "target")) == numbered(1_300)
    left = each_broker.take_all(vhost, "source")
    assert bodies(left) == numbered(200, start=1_300)
    assert not any(method.redelivered for method, _, _ in left)


def test_a_move_takes_what_arrives_meanwhile(each_broker, vhost, connection, source):
    large = [bytes([n]) * 1_000_000 for n in range(12)]
    source(large, "classic")

    def decide(delivery):
        if delivery.body == large[0]:
            each_broker.publish(vhost, "", "source", [b"late"])
        return fresh_copy(delivery, "", "target")

    assert move(connection, "source", decide).moved == 13
    assert bodies(each_broker.take_all(vhost, "target")) == [*large, b"late"]
    assert each_broker.ready(vhost, "source") == 0


@pytest.mark.parametrize(("queue", "error"), [("full", NackedError), ("nowhere", UnroutableError)])
def test_a_refused_copy_keeps_its_original(each_broker, vhost, connection, source, declare, queue, error):
    source(numbered(20))
    declare("full", max_length=0, overflow="reject-publish")

    with pytest.raises(error):
        move(connection, "source", lambda d: fresh_copy(d, "", queue if d.body == b"7" else "target"))

    moved = bodies(each_broker.take_all(vhost, "target"))
    eventually(lambda: each_broker.ready(vhost, "source") == 20 - len(moved))
    left = bodies(each_broker.take_all(vhost, "source"))
    assert b"7" in left
    assert sorted(moved + left, key=int) == numbered(20)


def test_a_filtered_move_keeps_discards_and_paces(each_broker, vhost, connection, source):
    source(numbered(30))

    def decide(delivery):
        return [fresh_copy(delivery, "", "target"), Verdict.KEEP, Verdict.DISCARD][int(delivery.body) % 3]

    start = time.monotonic()
    assert move(connection, "source", decide, keeps=True, rate=20) == Tally(10, 10, 10)
    assert time.monotonic() - start > 0.4
    assert bodies(each_broker.take_all(vhost, "target")) == numbered(30)[::3]
    eventually(lambda: each_broker.ready(vhost, "source") == 10)
    assert bodies(each_broker.take_all(vhost, "source")) == numbered(30)[1::3]


def test_kept_messages_stay_ahead_of_those_that_were_not_looked_at(each_broker, vhost, connection, declare):
    declare("source", "quorum", delivery_limit=1_000_000_000)
    each_broker.fill(vhost, "source", numbered(60))

    with QueueReader(connection, "source", 40, window=None) as reader:
        reader.ack([delivery.tag for delivery in reader][:10])

    eventually(lambda: each_broker.ready(vhost, "source") == 50)
    assert bodies(each_broker.take_all(vhost, "source")) == numbered(50, start=10)


def test_reading_removes_nothing_and_ends_when_the_queue_runs_out(each_broker, vhost, connection, source):
    source(numbered(5))
    with QueueReader(connection, "source", 9, window=None) as reader:
        assert [delivery.body for delivery in reader] == numbered(5)
    eventually(lambda: each_broker.ready(vhost, "source") == 5)


def test_two_hops_keep_odd_headers_and_give_the_expiration_back(
    each_broker, vhost, connection, declare, monkeypatch
):
    for queue, exchange in [("held", "amq.fanout"), ("q", "amq.topic")]:
        declare(queue)
        each_broker.post("bindings", vhost, "e", exchange, "q", queue, body={"routing_key": "#"})
    with each_broker.channel(vhost) as channel:
        channel.basic_publish("", "q", b"odd", OddProperties())
    each_broker.publish(vhost, "", "q", [b"timed"], expiration="600000", user_id="guest")

    move(connection, "q", lambda d: moved_copy(d, "amq.fanout", queue="q"))
    move(connection, "held", lambda d: moved_copy(d, "amq.topic", queue="q", last_hop=True))

    raw = take_raw_properties(each_broker, vhost, "q", monkeypatch)
    assert [field for field in ODD_FIELDS if field not in raw] == []
    assert raw.endswith(b"\x02\xfe\xff")
    [(_, timed, _)] = each_broker.take_all(vhost, "q")
    assert timed.expiration == "600000"
    assert timed.headers == {"rabbit-setup-exchange": "", "rabbit-setup-user-id": "guest"}


def test_a_trickle_does_not_hold_a_reader_whose_messages_another_consumer_took(
    each_broker, vhost, connection, source
):
    source([], "classic")
    taken = 0

    with QueueReader(connection, "source", 100) as reader, each_broker.channel(vhost) as channel:
        while not reader.is_finished:
            (timer := threading.Timer(0.3, channel.basic_publish, ["", "source", b"drop"])).start()
            taken += len(reader.take(1))
            timer.join()

    assert taken < 50
