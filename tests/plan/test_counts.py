"""What a queue holds and how sure that is, from the broker's answers. The clock is one that never sleeps."""

from types import SimpleNamespace

import pytest

from rabbit_setup._management.counts import combined, prove_empty, together
from rabbit_setup._model.counts import MISSING, Sureness
from tests.support.plans import InstantClock


def row(queue_type, messages=None, published=0, **more):
    statistics = {"messages": messages, "messages_ready": messages, "message_stats": {"publish": published}}
    return {"type": queue_type, **({} if messages is None else statistics), **more}


@pytest.mark.parametrize(
    ("listed", "answer", "totals", "purpose", "expected"),
    [
        (
            row("classic"),
            (2, 1),
            {"messages": 5, "messages_unacknowledged": 3},
            "change",
            (5, 2, Sureness.EXACT),
        ),
        (row("classic", 9), None, {}, "display", (9, 9, Sureness.STATISTICS)),
        (row("quorum"), None, {}, "change", (None, None, Sureness.STATISTICS)),
        (row("quorum", 0), (4, 0), {}, "change", (4, 4, Sureness.READY)),
        (row("quorum", 7), (0, 0), {}, "alert", (7, 7, Sureness.DOUBTED_ZERO)),
        (row("quorum", 7), (0, 0), {}, "display", (0, 0, Sureness.READY)),
        (row("quorum", 7), (0, 1), {}, "change", (7, 0, Sureness.READY)),
        (row("quorum", 3, messages_dlx=3), (0, 0), {}, "display", (3, 0, Sureness.READY)),
        (row("quorum", 7, state="minority"), None, {}, "alert", (None, None, Sureness.STATISTICS)),
        (row("stream", 7), (0, 0), {}, "change", (7, 7, Sureness.STATISTICS)),
    ],
)
def test_counts_from_what_the_broker_says(listed, answer, totals, purpose, expected):
    counts = combined(listed, answer, totals, purpose)

    assert (counts.messages, counts.ready, counts.sureness) == expected


def test_a_queue_and_its_holding_queues_count_as_one_and_never_as_empty():
    none, three = (combined(row("quorum", n), (n, 0), {}, "change") for n in (0, 3))

    assert together(three, [three, none]).exactly_ready == 6
    assert together(MISSING, [three, none]).messages == 3
    assert not together(none, [none, none]).shows_nothing


@pytest.mark.parametrize(
    ("at", "is_proved", "seconds"),
    [
        (lambda t: (row("quorum", 0), (0, 0)), True, (10.5, 12)),
        (lambda t: (row("quorum", 4 if t < 6 else 0), (0, 0)), True, (16.5, 18)),
        (lambda t: (row("quorum", 0, published=int(t > 6)), (0, 1)), True, (16.5, 19)),
        (lambda t: (row("quorum", 0, published=int(t / 5)), (0, 1)), False, (25, 31)),
        (lambda t: (row("quorum", 0), (int(t > 6), 0)), False, (6, 7)),
        (lambda t: (row("quorum"), (0, 0)), False, (25, 26)),
        (lambda t: (row("quorum", 0), None), False, (0, 0)),
    ],
    ids=["quiet", "stale", "one publish", "steady publishes", "a message", "no statistics", "no AMQP"],
)
def test_a_quorum_queue_is_proved_empty_only_after_its_statistics_have_caught_up(at, is_proved, seconds):
    clock = InstantClock()

    def count(session, queues):
        return dict.fromkeys(queues, combined(*at(clock.time), {}, "change"))

    counts = prove_empty(SimpleNamespace(clock=clock), ["a", "b"], count)

    assert [held.is_proved_empty for held in counts.values()] == [is_proved] * 2
    assert seconds[0] <= clock.time <= seconds[1]


@pytest.mark.parametrize(("consumers", "is_proved"), [(0, True), (1, False)])
def test_with_no_counters_only_a_queue_without_consumers_is_proved_empty(consumers, is_proved):
    counts = combined(row("quorum", 0), (0, consumers), {}, "change", has_rates=False)
    proved = prove_empty(SimpleNamespace(clock=InstantClock()), ["a"], lambda *_: {"a": counts})
    assert (counts.published, proved["a"].is_proved_empty) == (None, is_proved)


def test_totals_without_statistics_say_nothing_of_publishes():
    counts = combined({"type": "classic", "messages": 3}, None, {}, "display")
    assert (counts.messages, counts.published, counts.deliver_rate, counts.has_poller) == (
        3,
        None,
        None,
        None,
    )
