"""Fuzz the reading of properties and `x-death`, and the copies made from them. It needs atheris.

python benchmarks/fuzz/x_death.py -max_total_time=120
"""

import sys
from datetime import UTC, datetime

import atheris

with atheris.instrument_imports(include=["rabbit_setup", "pika.data"]):
    from rabbit_setup._amqp import copies, header_names, history
    from rabbit_setup._amqp.headers import Headers
    from rabbit_setup._amqp.messages import Delivery, Properties, decode_properties, encode_properties

CAUSE = copies.Cause("Error", "text", None, datetime(2030, 1, 1, tzinfo=UTC))
DEATH = {"queue": "q", "reason": "rejected", "count": 2, "time": CAUSE.time, "routing-keys": ["k"]}
HEADERS = {
    "x-death": [DEATH, {**DEATH, "reason": "expired", "exchange": "x", "count": "3"}],
    "x-first-death-queue": "q",
    "x-first-death-reason": "rejected",
    "x-first-death-exchange": "x",
    "CC": ["other"],
    header_names.QUEUE: "q",
    header_names.FAILURES: 1.0,
    header_names.STEP_EXCHANGE: "q.retry.1",
    header_names.MOVED_EXPIRATION: "5",
}
VALID = encode_properties(Properties(headers=Headers.of(HEADERS), expiration="10", user_id="u"))


def check(wire: bytes) -> None:
    delivery = Delivery("x", "k", decode_properties(wire), b"")
    count = history.failures(delivery.headers, "q")
    assert type(count) is int
    assert 0 <= count <= history.MAX_COUNT
    dict(delivery.headers)
    history.deaths(delivery.headers)

    step = history.step_exchange(delivery, "q")
    expected_counts = [
        (copies.failure_copy(delivery, "q", count + 1, CAUSE, "error"), min(count + 1, history.MAX_COUNT)),
        (copies.moved_copy(delivery, "held", queue="q"), count),
        (copies.moved_copy(delivery, step or "held", queue="q", last_hop=True), count),
        (copies.fresh_copy(delivery, history.original_exchange(delivery), "k"), 0),
        (copies.replay_copy(delivery, "q"), 0),
    ]
    for copy, expected in expected_counts:
        assert (
            history.failures(decode_properties(encode_properties(copy.properties)).headers, "q") == expected
        )


def fuzz(data: bytes) -> None:
    """Try the input as properties, and as edits to valid ones, which gets further in."""
    check(data)
    edited = bytearray(VALID)
    for high, low, value in zip(data[::3], data[1::3], data[2::3], strict=False):
        edited[(high << 8 | low) % len(edited)] = value
    check(bytes(edited))


if __name__ == "__main__":
    atheris.Setup(sys.argv, fuzz)
    atheris.Fuzz()
