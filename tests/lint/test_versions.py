"""What differs on RabbitMQ 4.3, of which no build is at hand."""

import pytest

from rabbit_setup._lint import check
from rabbit_setup._model.version import Version
from tests.support.topologies import declared

MANY = {f"a.queue.with.a.long.name.{number}": {} for number in range(40)}
DELAYED = {"delayed-retry-type": "all", "delayed-retry-min": 1000}


def policy(definition, section="policies", **queue):
    return {"queues": {"q": queue}, section: {"p": {"pattern": "^q", "definition": definition}}}


@pytest.mark.parametrize(
    ("sections", "on_4_2", "on_4_3"),
    [
        (
            {"queues": MANY, "permissions": {"u": {"consume": list(MANY)}}},
            "warning over-broker-limit",
            "error over-broker-limit",
        ),
        ({"unroutable": {"except": list(MANY)}}, "warning over-broker-limit", "error over-broker-limit"),
        ({"topic_permissions": {"u": {"e": {"write": "", "read": ""}}}}, "", "error unknown-exchange"),
        (policy({"queue-master-locator": "random"}), "warning removed-feature", "error removed-feature"),
        (policy({"queue-version": 1}), "", ""),
        ({"queues": {"q": {"durable": False}}}, "warning removed-feature", "error removed-feature"),
        (policy(DELAYED, "operator_policies"), "error needs-newer-rabbitmq", ""),
        (policy({"delayed-retry-type": "all"}), None, "error invalid-policy"),
        (policy(DELAYED | {"delayed-retry-max": 5}), None, "error invalid-policy"),
        (policy(DELAYED, error_queue=True), None, "error policy-harms-generated-queue"),
        (
            {"queues": {"q": {"type": "classic", "arguments": {"x-consumer-timeout": 5}}}},
            "",
            "error wrong-queue-type",
        ),
    ],
)
def test_findings_follow_the_version(sections, on_4_2, on_4_3):
    topology = declared({"users": {"u": {}}, "vhosts": {"v": sections}})
    for minor, expected in ((2, on_4_2), (3, on_4_3)):
        found = {f"{d.severity} {d.rule}" for d in check(topology, Version(4, minor))}
        assert expected is None or ", ".join(found) == expected


def test_a_user_has_at_most_32_tags():
    topologies = (declared({"users": {"u": {"tags": [f"t{n}" for n in range(count)]}}}) for count in (32, 33))
    assert [len(check(topology)) for topology in topologies] == [0, 1]
