"""The states of a broker that are slow or impossible to bring about on a real one."""

import pytest

from rabbit_setup._audit.activity import Activity, Drops, FeatureFlag, Traffic
from rabbit_setup._audit.output import audit_markdown, audit_text
from rabbit_setup._audit.report import report
from rabbit_setup._management.clients import clients_from
from rabbit_setup._model.clients import Client, Consumer, VhostClients
from rabbit_setup._model.connection import DEFAULT_CONNECTION
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Cluster
from rabbit_setup._model.version import parse_version
from tests.support.topologies import in_vhost

VHOST = Key(DEFAULT_CONNECTION, "vhost", "v", "v")
CLIENT = Client("c", "app", "10.0.0.1", 5000)


def audited(now="4.2", target=None, sections=None, **activity):
    cluster = Cluster("c", parse_version(now), "admin", frozenset({"administrator"}))
    seen = Activity(cluster, **{"clients": {VHOST: VhostClients(consumers={})}, **activity})
    return report(in_vhost(**sections or {}), seen, target and parse_version(target))


def of_rule(audit, rule):
    return [result for result in audit.results if result.rule == rule]


@pytest.mark.parametrize(
    ("now", "target", "cure"),
    [
        ("3.10", "4.3", "Go by way of 3.11, 3.12, 3.13, 4.2,"),
        ("3.12", "4.0", "Go by way of 3.13,"),
        ("4.1", "4.3", "Go by way of 4.2,"),
        ("4.2", "3.13", "Build a new cluster"),
        *((now, target, None) for now, target in [("3.13", "4.2"), ("4.2", "4.3"), ("4.3", "4.3")]),
    ],
)
def test_the_way_to_a_version(now, target, cure):
    found = of_rule(audited(now, target), "no-direct-upgrade")
    assert [result.cure[: len(cure or "")] for result in found] == ([cure] if cure else [])


def test_feature_flags():
    flags = {
        "old": FeatureFlag(True, True),
        "new": FeatureFlag(False, True),
        "trial": FeatureFlag(False, False),
    }
    (found,) = of_rule(audited("3.13", "4.2", feature_flags=flags), "feature-flags-off")
    assert (found.severity, found.evidence.rpartition(": ")[2]) == ("error", '"new".')
    assert of_rule(audited("3.13", "4.2", feature_flags={"khepri_db": flags["old"]}), "no-direct-upgrade")


@pytest.mark.parametrize(
    ("queue", "definition", "consumer", "obstacle"),
    [
        ({"auto_delete": True}, {}, {}, "auto-delete"),
        ({"arguments": {"x-queue-mode": "lazy"}}, {}, {}, "x-queue-mode"),
        ({}, {"overflow": "reject-publish-dlx"}, {}, "reject-publish-dlx"),
        ({}, {"ha-mode": "all", "message-ttl": 5}, {}, "take message-ttl along"),
        ({}, {}, {"has_global_prefetch": True}, "global prefetch"),
        ({}, {}, {"is_exclusive": True}, "exclusive"),
        ({"arguments": {"x-message-ttl": 5}}, {"ha-mode": "all"}, {}, None),
    ],
)
def test_what_keeps_a_queue_classic(queue, definition, consumer, obstacle):
    sections = {"queues": {"q": queue}, "policies": {"p": {"pattern": "q", "definition": definition}}}
    clients = {VHOST: VhostClients(consumers={"q": [Consumer(CLIENT, 1, **consumer)]})}
    audit = audited("3.13", "4.2", sections, clients=clients)
    assert [obstacle in result.evidence for result in of_rule(audit, "cannot-become-quorum")] == [
        True
    ] * bool(obstacle)
    assert len(of_rule(audit, "can-become-quorum")) == (not obstacle)


def test_drops_that_a_wide_exchange_hides_are_still_reported():
    exchange = VHOST.sibling("exchange", "events")
    audit = audited(
        sections={"exchanges": {"events": {"type": "topic"}}},
        traffic={exchange: Traffic(10, 18)},
        drops={VHOST: Drops(1)},
    )
    assert [(r.objects, r.severity) for r in of_rule(audit, "dropping-unroutable")] == [
        ((exchange,), "warning")
    ]


def test_what_the_broker_hides_is_not_checked():
    audit = audited(
        sections={"queues": {"q": {}}}, queues={VHOST.sibling("queue", "q"): Counts()}, target="9"
    )
    assert [gap.split()[0] for gap in audit.unchecked] == [
        "Dropped",
        "Backlog",
        "Alarms:",
        "Feature",
        "Global",
        "Deprecated",
        *["RabbitMQ"] * 4,
        "What",
    ]
    assert not of_rule(audit, "unused-queue")


def test_thousands_of_findings_stay_short_and_names_stay_text():
    names = [f"<b>{number}\n# x" for number in range(3_000)]
    queues = {VHOST.sibling("queue", name): Counts(1, 1, 0, 0) for name in names}
    audit = audited(queues=queues)
    assert len(audit_text(audit).splitlines()) < 12
    assert "and 2,997 more" in audit_text(audit)
    assert "<b>" not in audit_markdown(audit)
    assert "\n# x" not in audit_markdown(audit)


def test_a_backlog_that_only_a_name_excuses_is_not_checked():
    dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work.dlq"}
    queues = {
        "parking-tickets": {},
        "spark-jobs": {},
        "work_skipped": {},
        "work.dlq": {},
        "work": {"arguments": dead_letters},
    }
    backlog = {VHOST.sibling("queue", name): Counts(ready=5, consumers=0, publish_rate=0) for name in queues}
    audit = audited(sections={"queues": queues}, queues=backlog)
    assert [result.objects[0].name for result in of_rule(audit, "no-consumer")] == ["spark-jobs", "work"]
    (gap,) = (gap for gap in audit.unchecked if "unread" in gap)
    assert [name for name in queues if f'"{name}"' in gap] == ["parking-tickets", "work_skipped"]


@pytest.mark.parametrize(("target", "severities"), [("4.0", []), ("4.1", ["error"])])
def test_a_small_frame_max(target, severities):
    rows = [
        {"name": name, "peer_host": name, "protocol": protocol, "frame_max": size}
        for name, protocol, size in [
            ("old", "AMQP 0-9-1", 4096),
            ("enough", "AMQP 0-9-1", 8192),
            ("unlimited", "AMQP 0-9-1", 0),
            ("link", "AMQP 1-0", 512),
        ]
    ]
    audit = audited("3.13", target, clients={VHOST: clients_from(rows, [], [])})
    assert [result.severity for result in of_rule(audit, "small-frame-max")] == severities


@pytest.mark.parametrize(("target", "severity"), [("4.2", "warning"), ("4.3", "error")])
def test_the_brokers_list_of_deprecated_features(target, severity):
    audit = audited("4.1", target, deprecated_in_use=["ram_node_type", "transient_nonexcl_queues"])
    (found,) = of_rule(audit, "deprecated-feature")
    assert (found.severity, "ram_node_type" in found.evidence) == (severity, True)


def test_only_the_breaking_changes_on_the_way_are_listed():
    assert "message may have 16 MiB" in str(audited("3.13", "4.0").unchecked)
    listed = {gap[:12] for gap in audited("4.0", "4.2").unchecked if gap.startswith("RabbitMQ")}
    assert listed == {"RabbitMQ 4.1", "RabbitMQ 4.2"}


@pytest.mark.parametrize(
    ("protocol", "is_counted"),
    [("AMQP 0-9-1", True), ("AMQP 1-0", False), ("MQTT 5-0", False)],
)
def test_an_exchange_is_unused_only_if_every_client_is_counted(protocol, is_counted):
    audit = audited(
        sections={"exchanges": {"events": {"type": "topic"}}},
        traffic={VHOST.sibling("exchange", "events"): Traffic(0, 0)},
        clients={VHOST: clients_from([{"name": "c", "peer_host": "h", "protocol": protocol}], [], [])},
    )
    assert bool(of_rule(audit, "unused-exchange")) == is_counted
