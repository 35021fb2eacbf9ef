"""Settings that the broker takes, and that then do not do what they seem to."""

import pytest

from rabbit_setup._lint import check
from rabbit_setup._model.version import Version
from tests.support.topologies import declared

ONWARD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"}


def findings(version=(4, 2), **sections):
    return check(declared({"vhosts": {"v": sections}}), Version(*version))


def policy(definition, **more):
    return {"p": {"pattern": "^q$", "definition": definition, **more}}


@pytest.mark.parametrize(
    ("queue", "arguments", "definition", "said"),
    [
        ({}, {"x-message-ttl": "2m", "x-expires": "1m"}, {}, "wait 2m and expires is 1m"),
        ({}, {"x-message-ttl": "2m", "x-expires": "2m"}, {}, "wait 2m and expires is 2m"),
        ({}, {"x-message-ttl": "2m", "x-expires": "1h"}, {"expires": "1m"}, "expires is 1m"),
        ({}, {"x-expires": "1m"}, {"message-ttl": "2m"}, "wait 2m"),
        ({}, {"x-message-ttl": "2m"}, {"expires": "1h"}, "a policy's expires"),
        ({"type": "quorum"}, {"x-message-ttl": "90s", "x-expires": "100s"}, {}, "a quorum queue"),
        ({"type": "quorum"}, {"x-message-ttl": "90s"}, {"expires": "100s"}, "a quorum queue"),
        ({}, {"x-message-ttl": "90s", "x-expires": "100s"}, {}, None),
        ({"declared_by": "app"}, {"x-message-ttl": "2m"}, {"expires": "1h"}, None),
        ({}, {"x-expires": "1m"}, {}, None),
    ],
)
def test_a_wait_queue_that_can_expire_is_reported(queue, arguments, definition, said):
    queues = {"work": {}, "q": {**queue, "arguments": ONWARD | arguments}}
    found = findings(queues=queues, policies=policy(definition) if definition else {})
    assert [said in d.message for d in found if d.rule == "expires-too-soon"] == ([True] if said else [])


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ([{}, {"a": 1}], "gets every message"),
        ([{"x-match": "all"}, {"a": 1}], "gets every message"),
        ([{"x-match": "any"}], "takes no message"),
        ([{}], None),
        ([{"a": 1}, {"b": 1}], None),
    ],
)
def test_a_headers_binding_with_no_header(tables, said):
    queues = {"q": {"bindings": [{"exchange": "h", "arguments": table} for table in tables]}}
    found = findings(exchanges={"h": {"type": "headers"}}, queues=queues)
    assert [said in d.message for d in found if d.rule == "ignored-header"] == ([True] if said else [])


@pytest.mark.parametrize(
    ("version", "queue_type", "rules"),
    [((4, 3), "classic", ["ignored-policy-key"]), ((4, 2), "classic", []), ((4, 3), "quorum", [])],
)
def test_only_quorum_queues_time_consumers_from_4_3(version, queue_type, rules):
    found = findings(version, queues={"q": {"type": queue_type}}, policies=policy({"consumer-timeout": "1h"}))
    assert [d.rule for d in found if "policy" in d.rule] == rules


@pytest.mark.parametrize(
    ("definition", "rules"),
    [
        ({"shards-per-node": 2, "routing-key": "1234"}, []),
        ({"shards-per-node": -1}, ["invalid-policy"]),
        ({"routing-key": "a"}, ["invalid-policy"]),
    ],
)
def test_the_sharding_plugins_keys(definition, rules):
    exchanges = {"q": {"type": "x-modulus-hash"}}
    found = findings(exchanges=exchanges, policies=policy(definition, apply_to="exchanges"))
    assert [d.rule for d in found] == rules


@pytest.mark.parametrize("key", ["src-protocol", "dest-protocol"])
def test_a_local_shovel_needs_4_2(key):
    shovel = {"src-uri": "amqp://", "dest-uri": "amqp://", "src-queue": "q", key: "local"}
    found = [findings(v, parameters={"shovel": {"s": shovel}}) for v in ((3, 13), (4, 1), (4, 2))]
    assert [[d.rule for d in each] for each in found] == [["needs-newer-rabbitmq"]] * 2 + [[]]


def test_audit_reports_a_wait_queue_that_an_application_made(project):
    project.write(queues={"work": {}}).apply()
    with project.broker.channel(project.vhost) as channel:
        for name, expires in (("doomed", 60_000), ("renewed", 180_000)):
            arguments = ONWARD | {"x-message-ttl": 120_000, "x-expires": expires}
            channel.queue_declare(name, durable=True, arguments=arguments)
    report = " ".join(project.cli("audit --vhost", project.vhost).out.split())
    assert ['"doomed" vanishes' in report, '"renewed" vanishes' in report] == [True, False]
