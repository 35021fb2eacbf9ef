"""The watch for consumers after a swap, on a clock that never sleeps."""

import pytest

from rabbit_setup._model.clients import Client, Consumer, VhostClients
from rabbit_setup._transfers.replace.comeback import still_missing, watch
from tests.support.plans import InstantClock


@pytest.mark.parametrize(
    ("consumers", "staying", "seen", "nudged_at", "ends"),
    [
        (lambda t: 2 * (t > 1), 2, True, [], 6.25),
        (lambda t: 0, 0, False, [10], 60),
        (lambda t: int(t % 3 < 2), 0, True, [10], 62),
        (lambda t: 1 + (t > 11), 2, True, [10], 16.25),
        (lambda t: 1, 1, True, [10], 60),
        (lambda t: int(t > 59), 1, True, [10], 64.25),
    ],
    ids=["all", "none", "thrown out", "one after a nudge", "one of two", "at the last moment"],
)
def test_a_consumer_is_back_once_it_stays(consumers, staying, seen, nudged_at, ends):
    clock, nudges = InstantClock(), []

    result = watch(clock, 2, 60, lambda: consumers(clock.time), lambda _: nudges.append(clock.time) or [])

    assert (result.staying, result.has_seen_any, nudges, clock.time) == (staying, seen, nudged_at, ends)


def test_a_client_on_a_new_connection_is_not_missing():
    kept, renewed, gone = (Client(name, "u", "host", 1, name) for name in "abc")
    now = VhostClients(consumers={"q": [Consumer(kept), Consumer(Client("b2", "u", "host", 2, "b"))]})

    assert still_missing([kept, renewed, gone], now, "q") == [gone]
