"""Which queues got messages that the broker did not count as published."""

import pytest

from rabbit_setup._management.uncounted import overfed_among


def queue(name, messages=0, rate=0, dead_letters=False, **stats):
    return {
        "name": name,
        "messages": messages,
        "arguments": {"x-dead-letter-exchange": "x"} if dead_letters else {},
        "message_stats": {**stats, "publish_details": {"rate": rate}},
    }


@pytest.mark.parametrize(
    ("queues", "overfed"),
    [
        ([{"name": "new"}, queue("q", 2, publish=9, ack=7)], set()),
        ([queue("q", 1), queue("other", publish=50)], {"q"}),
        ([queue("q", publish=9, ack=7, deliver_no_ack=3)], {"q"}),
        ([queue("q", rate=100, publish=1000, ack=1400)], set()),
        ([queue("q", publish=5, ack=8), queue("wait", publish=3, dead_letters=True)], set()),
        ([queue("q", 1), queue("errors", 3), queue("work", publish=3, dead_letters=True)], {"q", "errors"}),
    ],
)
def test_only_an_unexplained_surplus_counts(queues, overfed):
    assert overfed_among(queues) == overfed
