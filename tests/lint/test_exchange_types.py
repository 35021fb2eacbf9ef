"""The exchange types that ship with RabbitMQ beside the four of AMQP."""

from urllib.error import HTTPError

import pytest

from rabbit_setup._lint import check
from rabbit_setup._model.version import Version
from tests.support.topologies import in_vhost, send

HASH, HISTORY, JMS, LOCAL = "x-consistent-hash", "x-recent-history", "x-jms-topic", "x-local-random"
PLUGINS = ("random_exchange", "recent_history_exchange", "jms_topic_exchange", "sharding")


def selector(text, key=""):
    return {"routing_key": key, "arguments": {"rjms_erlang_selector": text}}


def topology(kind, bindings, arguments=None, queue_type="classic", vhost="v", name="e"):
    queue = {"type": queue_type, "bindings": [{"exchange": name, **binding} for binding in bindings]}
    return in_vhost(
        vhost, exchanges={name: {"type": kind, "arguments": arguments or {}}}, queues={name: queue}
    )


def keys(*texts):
    return [{"routing_key": text} for text in texts]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ((HASH, keys("1", "9")), ["repeated-binding"]),
        ((HASH, [{"routing_key": "1"}, {"routing_key": "1", "arguments": {"a": 1}}]), ["repeated-binding"]),
        ((HASH, keys("10000")), []),
        ((HASH, keys("10001")), ["invalid-binding"]),
        ((JMS, [selector("true."), selector("false.")]), ["repeated-binding"]),
        ((JMS, [selector("true.", "a"), selector("false.", "b")]), []),
        ((HISTORY, keys("order.*")), ["ignored-routing-key"]),
        ((HISTORY, keys(""), {"recent-history-length": 5}), ["unknown-argument"]),
        (("x-modulus-hash", keys("5")), ["ignored-routing-key"]),
        (("x-random", keys("a", "b")), []),
        (("x-random", [{"arguments": {"x-match": "all"}}]), ["ignored-header"]),
        (("x-modulus-hash", keys(""), {"hash-header": "id"}), ["unknown-argument"]),
        (
            ("x-delayed-message", keys("1"), {"x-delayed-type": HASH, "hash-header": "id"}),
            ["delayed-message-plugin"],
        ),
        (("x-consistent-hashing", keys("1")), ["unknown-exchange-type"]),
    ],
)
def test_what_the_broker_takes_and_ignores_is_a_warning(case, expected):
    found = [d for d in check(topology(*case)) if d.rule != "drops-unroutable"]
    assert [(d.rule, d.severity) for d in found] == [(rule, "warning") for rule in expected]


def test_local_random_needs_version_4():
    found = check(topology(LOCAL, keys("")), Version(3, 13))
    assert [d.rule for d in found if d.severity == "error"] == ["unknown-exchange-type"]


CASES = [
    *(
        (HASH, keys("1"), {"hash-property": name})
        for name in ("message_id", "timestamp", "messageId", "type")
    ),
    (HASH, keys("1"), {"hash-header": "id"}),
    (HASH, keys("1"), {"hash-header": ["id"]}),
    (HASH, keys("1"), {"hash-header": "id", "hash-property": "message_id"}),
    *((HISTORY, keys(""), {"x-recent-history-length": length}) for length in (5, 0, -1)),
    *((kind, keys("a")) for kind in ("x-random", "x-modulus-hash", LOCAL, JMS)),
    (JMS, [selector("true.")]),
    *((LOCAL, keys(""), None, queue_type) for queue_type in ("classic", "quorum")),
]


def test_an_error_is_exactly_what_the_broker_refuses_or_cannot_route(own_broker, vhost):
    own_broker.ctl("enable", *(f"rabbitmq_{name}" for name in PLUGINS), program="rabbitmq-plugins")
    own_broker.put("vhosts", vhost)
    message = {"routing_key": "a", "properties": {}, "payload": "", "payload_encoding": "string"}
    for number, case in enumerate(CASES):
        declared = topology(*case, vhost=vhost, name=f"e{number}")
        try:
            send(own_broker, [r for r in declared.resources.values() if r.key.kind != "vhost"])
            works = own_broker.post("exchanges", vhost, f"e{number}", "publish", body=message)["routed"]
        except HTTPError:
            works = False
        assert works == all(d.severity != "error" for d in check(declared, Version(4, 2))), case
