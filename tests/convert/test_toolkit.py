"""The YAML of rabbit-mq-admin-toolkit."""

from pathlib import Path

import pytest

from rabbit_setup import Broker, load
from tests.support.project import command

TOOLKIT = Path(__file__).parent / "fixtures" / "toolkit.yml"


def dead_letters(exchange, key, ttl=None):
    arguments = {"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key}
    return {"durable": True, "arguments": arguments | ({"x-message-ttl": ttl} if ttl else {})}


def run_the_toolkit(broker, vhost):
    """The requests that version 5.2 makes for the fixture, by its VhostManager."""
    caught = {"durable": True, "arguments": {"alternate-exchange": "unroutable"}}
    exchanges = {
        "unroutable": {"type": "fanout", "durable": True},
        "dl": {"type": "direct", **caught},
        "retry": {"type": "topic", **caught},
        "delay": {"durable": True},
        "orders": {"type": "topic", **caught},
        "by_region": {"type": "headers"},
    }
    queues = {
        "unroutable": {"auto_delete": "false", "durable": True},
        "billing": dead_letters("dl", "billing"),
        "billing_dl": {"durable": True},
        "billing_retry_5": dead_letters("retry", "billing", 5_000),
        "billing_retry_90": dead_letters("retry", "billing", 90_000),
        "reminders": dead_letters("dl", "reminders") | {"delay": 60_000},
        "reminders_delay_60000": dead_letters("delay", "reminders", 60_000),
        "reminders_dl": {"durable": True},
        "scratch": {"arguments": {"x-max-length": 10}},
    }
    bindings = [
        ("unroutable", "unroutable", None, []),
        ("dl", "billing_dl", "billing", []),
        ("retry", "billing", "billing", []),
        ("retry", "billing_retry_5", "billing_retry_1", []),
        ("retry", "billing_retry_5", "billing_retry_2", []),
        ("retry", "billing_retry_90", "billing_retry_3", []),
        ("orders", "billing", "commande.payée", []),
        ("orders", "billing", "order.refunded", []),
        ("delay", "reminders", "reminders", []),
        ("dl", "reminders_dl", "reminders", []),
        ("by_region", "reminders_delay_60000", None, {"region": "eu", "tier": 2, "x-match": "any"}),
    ]
    broker.put("vhosts", vhost)
    for kind, bodies in (("exchanges", exchanges), ("queues", queues)):
        for name, body in bodies.items():
            broker.put(kind, vhost, name, body=body)
    for exchange, queue, key, arguments in bindings:
        body = {"arguments": arguments} | ({"routing_key": key} if key else {})
        broker.post("bindings", vhost, "e", exchange, "q", queue, body=body)


def test_the_conversion_is_the_very_objects_that_the_toolkit_makes(broker, vhost, write):
    if broker.version >= (4, 3):
        pytest.skip("The toolkit's file has a transient queue, which 4.3 refuses.")
    run_the_toolkit(broker, vhost)
    result = command("convert", TOOLKIT, "--vhost", vhost)
    assert result.err == ""
    with Broker(broker.url) as ours:
        plan = ours.plan(load(write("t.yml", result.out)))
    assert (plan.changes, plan.unmanaged) == ((), ())


def test_with_dl_for_the_vhost_brings_unroutable_and_a_queue_may_opt_out(write):
    text = "'%2f': {parameters: {with_dl: true}, exchanges: ~, queues: {a: ~, b: {with_dl: false}}}"
    vhost = command("convert", write("t.yml", text)).tree["vhosts"]["/"]
    assert list(vhost["exchanges"]) == ["dl", "unroutable"]
    assert list(vhost["queues"]) == ["a", "a_dl", "b", "unroutable"]


@pytest.mark.parametrize(
    ("value", "is_on", "warns"),
    [
        ("True", True, False),
        ("yes", True, False),
        ("FALSE", False, False),
        ("0", False, False),
        ("no", True, True),
        ("'false'", True, True),
    ],
)
def test_switches_are_read_as_php_reads_them(write, value, is_on, warns):
    result = command("convert", write("t.yml", f"v: {{queues: {{q: {{with_dl: {value}}}}}}}"))
    assert ("q_dl" in result.tree["vhosts"]["v"]["queues"], "reads this with_dl as true" in result.err) == (
        is_on,
        warns,
    )


def test_what_the_toolkit_ignores_or_replaces_is_reported(write):
    text = """v:
  queues:
    q:
      with_dl: true
      type: quorum
      arguments: {x-dead-letter-exchange: mine}
      bindings:
        - {exchange: x, arguments: {a: 1}}
        - x:a:b
        - {routing_key: k}
        - exchange: x
          routing_key: #
    slow: {retries: [soon]}
second: {queues: {}}
"""
    result = command("convert", write("t.yml", text))
    assert list(result.tree["vhosts"]) == ["v"]
    assert [int(line.split(":")[1]) for line in result.err.splitlines()] == [5, 6, 8, 9, 10, 12, 13, 14]
