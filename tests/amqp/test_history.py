from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbit_setup._amqp import copies, history
from rabbit_setup._amqp.frames import publish_payloads
from rabbit_setup._amqp.headers import Headers
from rabbit_setup._amqp.messages import Delivery, Properties, decode_properties, encode_properties

CAUSE = copies.Cause("Error", "text", "traceback", datetime(2030, 1, 1, tzinfo=UTC))


def death(count, queue="q", reason="rejected"):
    return {"queue": queue, "reason": reason, "count": count}


def delivered(headers, exchange="in"):
    return Delivery(exchange, "key", Properties(headers=Headers.of(headers)), b"")


def received(copy):
    return Delivery(
        copy.exchange, copy.routing_key, decode_properties(encode_properties(copy.properties)), b""
    )


@pytest.mark.parametrize(
    ("headers", "count"),
    [
        ({}, 0),
        ({"x-death": [death(5, "other"), death(7, reason="expired"), death(2)]}, 2),
        ({"x-death": [death(2)], "rabbit-setup-queue": "q", "rabbit-setup-failures": 3}, 5),
        ({"x-death": [death(2)], "rabbit-setup-queue": "other", "rabbit-setup-failures": 3}, 2),
        ({"rabbit-setup-failures": 3}, 0),
        ({"rabbit-setup-queue": "q", "rabbit-setup-failures": "3"}, 3),
        ({"x-death": [death(2.0)]}, 2),
        ({"x-death": [death(-1), death(True), death("²"), death(None), death([1]), death("9" * 5_000)]}, 0),
        ({"x-death": [death(2**62)]}, history.MAX_COUNT),
        ({"x-death": "text"}, 0),
        ({"x-death": [None, 1, [], {}, {"queue": []}, death(1)]}, 1),
        ({"x-delivery-count": 9}, 0),
    ],
)
def test_failures(headers, count):
    assert history.failures(delivered(headers).headers, "q") == count


def test_a_move_keeps_the_count_the_step_and_the_history_and_a_replay_starts_afresh():
    headers = {
        "x-death": [death(2)],
        "x-first-death-exchange": "in",
        "x-last-death-reason": "expired",
        "mine": 1,
    }
    held = received(copies.moved_copy(delivered(headers, "q.retry.2"), "holding", queue="q"))
    assert history.step_exchange(held, "q") == "q.retry.2"
    assert history.step_exchange(held, "other") is None

    back = received(copies.moved_copy(held, "q.retry.2", queue="q", last_hop=True))
    assert history.failures(back.headers, "q") == 2
    assert [(entry.queue, entry.times) for entry in history.deaths(back.headers)] == [("q", 2)]
    assert not any(name.startswith("x-") for name in back.headers)

    replayed = copies.replay_copy(received(copies.failure_copy(back, "q", 3, CAUSE, "error")), "q")
    assert (replayed.exchange, replayed.routing_key) == ("q.resend", "key")
    assert replayed.properties.headers == {
        "mine": 1,
        "rabbit-setup-exchange": "in",
        "rabbit-setup-to": "queue",
    }


def test_a_name_that_amqp_cannot_carry_is_not_taken_from_a_header():
    delivery = delivered({"rabbit-setup-exchange": "x" * 256, "rabbit-setup-routing-key": "é" * 128})
    assert (history.original_exchange(delivery), history.original_routing_key(delivery)) == ("in", "key")


VALID = encode_properties(
    delivered({"x-death": [death(2)], "rabbit-setup-queue": "q", "CC": ["a"]}).properties
)


@given(
    st.dictionaries(st.integers(0, len(VALID) - 1), st.integers(0, 255), max_size=4),
    st.integers(0, len(VALID)),
)
def test_damaged_properties_can_still_be_counted_and_copied(edits, length):
    wire = bytes(edits.get(index, byte) for index, byte in enumerate(VALID))[: length or None]
    delivery = Delivery("in", "key", decode_properties(wire), b"")
    count = history.failures(delivery.headers, "q")
    copy = copies.moved_copy(delivery, "holding", queue="q")
    assert publish_payloads(copy, 131_072)
    assert history.failures(received(copy).headers, "q") == count
