"""Dead-lettering that is wired by hand."""

import pytest

from rabbit_setup._lint import check
from rabbit_setup._model.version import Version
from tests.support.brokers import eventually
from tests.support.topologies import in_vhost, send

SAFE = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}


def rules(version=(4, 2), **sections):
    return [d.rule for d in check(in_vhost(**sections), Version(*version))]


def to(queue, **arguments):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue, **arguments}


def test_a_quorum_queue_drops_at_its_limit_unless_a_policy_gives_it_somewhere_to_go():
    queues = {"orders": {"type": "quorum"}, "parked": {}}
    assert rules(queues=queues) == ["delivery-limit-drops"]
    definition = {"dead-letter-exchange": "", "dead-letter-routing-key": "parked"}
    assert rules(queues=queues, policies={"p": {"pattern": "^orders$", "definition": definition}}) == []


def test_a_negative_limit_drops_on_3_and_never_stops_on_4():
    queues = {"orders": {"type": "quorum", "arguments": {"x-delivery-limit": -1}}}
    assert rules((3, 13), queues=queues) == ["delivery-limit-drops"]
    assert rules((4, 2), queues=queues) == ["no-delivery-limit"]


@pytest.mark.parametrize(("wait", "rejects_to"), [("wait", to("wait")), ("resize.later", {})])
def test_a_wait_queue_that_returns_through_a_fanout(wait, rejects_to):
    bound = {"bindings": [{"exchange": "pictures"}]}
    waiting = {"type": "quorum", "arguments": {"x-message-ttl": 500, **SAFE}}

    def found(way_back):
        queues = {"resize": bound | {"arguments": rejects_to}, "dedupe": bound}
        queues[wait] = waiting | {"arguments": waiting["arguments"] | way_back}
        return rules(exchanges={"pictures": {"type": "fanout"}}, queues=queues)

    assert found({"x-dead-letter-exchange": "pictures"}) == ["retry-through-shared-exchange"]
    assert found(to("resize")) == []


def test_a_delay_before_a_fanout_is_no_retry():
    bound = {"bindings": [{"exchange": "news"}]}
    later = {"type": "quorum", "arguments": {"x-message-ttl": 500, "x-dead-letter-exchange": "news", **SAFE}}
    assert (
        rules(exchanges={"news": {"type": "fanout"}}, queues={"mail": bound, "push": bound, "later": later})
        == []
    )


def test_a_dead_letter_keeps_its_key_unless_the_queue_gives_it_another():
    def found(parked_key):
        work = {"bindings": [{"exchange": "amq.topic", "routing_key": ["a.b", "c.*"]}]}
        queues = {
            "work": work | {"arguments": {"x-dead-letter-exchange": "dead"}},
            "parked": {"bindings": [{"exchange": "dead", "routing_key": parked_key}]},
        }
        return rules(exchanges={"dead": {"type": "topic"}}, queues=queues)

    assert found("work") == ["dead-letters-lost"]
    assert found("a.*") == []


def test_a_missing_and_an_unbound_dead_letter_exchange():
    queues = {"work": {"arguments": {"x-dead-letter-exchange": "dead"}}}
    assert rules(queues=queues) == rules(queues=queues, exchanges={"dead": {}}) == ["dead-letters-lost"]


def test_the_broker_does_drop_what_the_cycle_rule_says(each_broker, vhost):
    queues = {
        "work": {"arguments": to("wait", **{"x-message-ttl": 50})},
        "wait": {"arguments": {"x-message-ttl": 50, "x-dead-letter-exchange": "back"}},
        "witness": {"bindings": [{"exchange": "back"}]},
    }
    queues["work"]["bindings"] = [{"exchange": "back"}]
    topology = in_vhost(vhost, exchanges={"back": {"type": "fanout"}}, queues=queues)
    assert [d.rule for d in check(topology)].count("dead-letter-cycle") == 1
    send(each_broker, topology.resources.values())
    for lap in (1, 2, 3):
        each_broker.publish(vhost, "", "work", [b"m"])
        eventually(lambda lap=lap: each_broker.ready(vhost, "witness") >= lap)
    assert [each_broker.ready(vhost, name) for name in queues] == [0, 0, 3]
