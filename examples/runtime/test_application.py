"""An application's own tests. They need the extra `sandbox`.

pytest examples/runtime/test_application.py
"""

from pathlib import Path

import pytest
from typed_messages import OrderCancelled, OrderPlaced, handlers

from rabbit_setup import Message, Publisher, Worker, assert_routed, load

TOPOLOGY = Path(__file__).with_name("topology.yml")


def test_a_handler_with_no_broker(capsys):
    handlers(Message(OrderCancelled(7)))
    assert capsys.readouterr().out == "order 7: refunded\n"


def test_every_message_class_reaches_a_queue():
    assert_routed(load(TOPOLOGY), [OrderPlaced, OrderCancelled])


@pytest.mark.rabbit_setup(TOPOLOGY)
def test_from_publisher_to_handler(rabbit_url, capsys):
    with Publisher(rabbit_url, timeout=60) as publisher:
        publisher.send(OrderCancelled(7))
    Worker(rabbit_url, "events", handlers, max_messages=1, time_limit=60).run()
    assert capsys.readouterr().out == "order 7: refunded\n"
