"""Policies that tie, shadow, vanish queues or harm ladders, in the files and on a broker."""

import re

import pytest
import yaml

from rabbit_setup._lint import check
from rabbit_setup._model.version import Version
from tests.support.project import Project
from tests.support.topologies import as_live, in_vhost

DEAD_LETTERS = {"pattern": "^orders", "definition": {"dead-letter-exchange": "dead"}}
LENGTH = {"pattern": ".*", "definition": {"max-length": 1000}}
PARKING = {"exchanges": {"dead": {"type": "fanout"}}}
QUEUES = {"orders": {}, "parked": {"bindings": [{"exchange": "dead"}]}}
V3_13, V4_2 = Version(3, 13), Version(4, 2)


def found(topology, version=V4_2, live=None):
    return [(d.severity, d.rule) for d in check(topology, version, live)]


def test_a_tie_and_then_a_shadow():
    tied = in_vhost(**PARKING, queues=QUEUES, policies={"dead": DEAD_LETTERS, "length": LENGTH})
    assert found(tied) == [("warning", "policy-tie")]
    raised = in_vhost(
        **PARKING, queues=QUEUES, policies={"dead": DEAD_LETTERS, "length": LENGTH | {"priority": 1}}
    )
    (shadow,) = check(raised)
    assert (shadow.severity, shadow.rule) == ("warning", "shadowed-policy")
    assert '"orders" loses its dead-letter-exchange' in shadow.message


def test_plan_warns_of_a_shadow_that_only_the_broker_has(broker, vhost, tmp_path):
    project = Project(tmp_path, broker, vhost).write(
        **PARKING, queues=QUEUES, policies={"dead": DEAD_LETTERS}
    )
    project.apply()
    broker.put("policies", vhost, "length", body=LENGTH | {"priority": 1})
    result = project.run("plan")
    assert result.code == 0
    assert 'warning[shadowed-policy]: The undeclared policy "length"' in result.err
    assert '"orders" loses its dead-letter-exchange' in result.err
    assert project.queue("orders")["policy"] == "length"


def test_mirroring_is_a_warning_on_3_and_stops_an_apply_on_4(broker, vhost, tmp_path):
    sections = {
        "queues": {"orders": {}},
        "policies": {"ha": {"pattern": ".*", "definition": {"ha-mode": "all"}}},
    }
    assert found(in_vhost(**sections), V3_13) == [("warning", "removed-feature")]
    assert found(in_vhost(**sections), V4_2) == [("error", "removed-feature")]
    project = Project(tmp_path, broker, vhost).write(root={"rabbitmq": "3.13"}, **sections)
    assert "error[removed-feature]" in project.refused()


def test_a_short_expiry_gives_the_unit():
    (finding,) = check(
        in_vhost(queues={"orders": {}}, policies={"p": {"pattern": "", "definition": {"expires": 2}}})
    )
    assert re.search('milliseconds.*"orders" will vanish.*2ms', finding.message)


@pytest.mark.parametrize("pattern", ["^orders", "", "orders|x", "^orders|^x", "it's|order"])
@pytest.mark.parametrize("key", ["message-ttl", "expires", "max-length", "delivery-limit"])
def test_the_pattern_in_the_help_spares_generated_queues_and_no_other(pattern, key):
    def topology(pattern):
        definition = {key: 100_000, "overflow": "reject-publish"}
        policy = {"pattern": pattern, "apply_to": "queues", "definition": definition}
        return in_vhost(unroutable=True, queues={"orders": {"retry": ["1h"]}}, policies={"p": policy})

    (error,) = check(topology(pattern))
    assert (error.severity, error.rule) == ("error", "policy-harms-generated-queue")
    # A policy that no longer matched `orders` would be reported as unused.
    assert check(topology(yaml.safe_load(error.help.partition("the pattern ")[2]))) == []


@pytest.mark.parametrize("section", ["policies", "operator_policies"])
def test_a_live_policy_that_harms_a_ladder_is_a_warning_at_the_retry_line(section):
    topology = in_vhost(queues={"orders": {"retry": ["1h"]}})
    live = as_live(in_vhost(**{section: {"p": {"pattern": "^orders", "definition": {"expires": 10**6}}}}))
    (warning,) = check(topology, V4_2, live)
    assert (warning.severity, warning.rule) == ("warning", "policy-harms-generated-queue")
    assert '"retry"' in topology.sources[warning.path].lines[warning.line - 1]


@pytest.mark.parametrize("priority", [0, 1, 2])
def test_a_live_policy_must_be_declared_beside_a_dead_letter_policy(priority):
    queues = {"orders": {"retry": ["1s"], "dead_letter_via": "policy"}}
    policies = {
        "slow": {"pattern": "^orders$", "priority": priority, "definition": {"consumer-timeout": 10**6}}
    }
    live = as_live(in_vhost(policies=policies))
    assert ("error", "dead-letter-policy-conflict") in found(in_vhost(queues=queues), live=live)
    assert found(in_vhost(queues=queues, policies=policies), live={}) == []


def test_overrides_and_ties_that_change_nothing_are_quiet():
    policies = {
        "all": LENGTH,
        "big": {"pattern": "^orders", "priority": 1, "definition": {"max-length": 5000}},
        "age": {"pattern": "^events", "definition": {"message-ttl": 5000}},
    }
    topology = in_vhost(exchanges={"events": {"type": "fanout"}}, queues={"orders": {}}, policies=policies)
    assert check(topology) == []
