import json
import re
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from rabbit_setup._sandbox.install import conda_prefix
from rabbit_setup._sandbox.sandbox import free_ports
from tests.support.brokers import eventually
from tests.support.debian import unpacked
from tests.support.project import command

ODD_NAME = "{{ é }}"
# A classic queue: RabbitMQ 4.2.5 writes such a quorum queue's name unescaped, which fails the whole scrape.
QUOTED_NAME = 'a"b\\c'
ALERTS = f"""
    unroutable: true
    exchanges: {{uploads: {{type: topic}}}}
    queues:
      '{ODD_NAME}':
        error_queue: true
        alerts: {{max_depth: 0, max_errors: 0, max_error_age: 1h, max_silence: 8s}}
      '{QUOTED_NAME}': {{type: classic, alerts: {{min_consumers: 1}}}}
"""


@contextmanager
def prometheus(rules, broker):
    """A real Prometheus that scrapes the broker. It refuses to start on a rule that is not valid."""
    for group in rules["groups"]:
        for rule in group["rules"]:
            rule["for"] = "0s"
    Path("rules.yml").write_text(yaml.safe_dump(rules))
    target = [{"targets": [f"127.0.0.1:{broker.node.prometheus_port}"]}]
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [
            {"job_name": path, "metrics_path": path, "static_configs": target}
            for path in ("/metrics", "/metrics/per-object")
        ],
    }
    Path("prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{next(free_ports())}"
    program = conda_prefix("prometheus", "2.34") / "bin" / "prometheus"

    def firing():
        assert process.poll() is None
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(f"http://{address}/api/v1/alerts") as reply:
            return {
                a["labels"]["alertname"]: a["annotations"]["summary"]
                for a in json.load(reply)["data"]["alerts"]
            }
        return {"not started": ""}

    with subprocess.Popen([program, f"--web.listen-address={address}", "--log.level=error"]) as process:
        try:
            yield firing
        finally:
            process.kill()


def test_the_rules_fire_and_clear_in_a_real_prometheus(own_broker, make_project):
    project = make_project(own_broker, ALERTS)
    rules = yaml.safe_load(command("generate", "prometheus").out)
    project.send("", [(ODD_NAME, b"", None), (f"{ODD_NAME}.error", b"", None)])
    project.send("uploads", [("k", b"", None)])
    expected = ("QueueTooDeep", "TooFewConsumers", "TooManyErrors", "UnroutableMessages", "QueueSilent")
    with prometheus(rules, own_broker) as firing:
        eventually(
            lambda: firing().keys() == {f"RabbitMQ{name}" for name in expected}, timeout=120, interval=1
        )
        assert (
            firing()["RabbitMQQueueTooDeep"] == f"{ODD_NAME} in vhost {project.vhost} has 1 ready messages."
        )
        project.take(f"{ODD_NAME}.error")
        project.take("unroutable")
        with own_broker.channel(project.vhost) as channel:
            channel.basic_consume(ODD_NAME, lambda *_: None, auto_ack=True)
            eventually(lambda: channel.basic_get(QUOTED_NAME) and "RabbitMQTooFewConsumers" not in firing())
            eventually(
                lambda: channel.basic_publish("", ODD_NAME, b"") or not firing(), timeout=120, interval=1
            )
        own_broker.delete("queues", project.vhost, "unroutable")
        eventually(lambda: "RabbitMQMetricsMissing" in firing(), interval=1)


def test_every_metric_is_one_that_the_broker_exposes(each_broker, make_project):
    project = make_project(each_broker, ALERTS, 'rabbitmq: "{}.{}"'.format(*each_broker.version))
    project.send("", [(ODD_NAME, b"", None)])
    result = command("generate", "prometheus")
    assert "No rule for max_error_age" in result.err
    assert ("# No rule for max_silence" in result.out) == (each_broker.version < (4, 0))
    used = set(re.findall(r"rabbitmq_\w+", result.out))

    def exposed():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        address = f"http://127.0.0.1:{each_broker.node.prometheus_port}/metrics"
        text = b"".join(opener.open(address + path).read() for path in ("", "/per-object")).decode()
        return set(
            re.findall(rf'^(\w+)(?: |{{protocol=|{{.*vhost="{project.vhost}",.*queue=)', text, re.MULTILINE)
        )

    assert len(used) >= 5
    if each_broker.version < (4, 0):
        used = {name for name in used if not name.startswith("rabbitmq_queue_get_")}
    with each_broker.channel(project.vhost) as channel:
        eventually(lambda: channel.basic_get(QUOTED_NAME) and used <= exposed(), interval=2)


def test_the_detailed_rules_use_what_the_detailed_endpoint_exposes(broker, make_project):
    project = make_project(broker, ALERTS)
    project.send("", [(ODD_NAME, b"", None)])
    used = set(re.findall(r"rabbitmq_\w+", command("generate", "prometheus", "--detailed").out))
    of_queues = {name for name in used if not name.startswith(("rabbitmq_alarms_", "rabbitmq_global_"))}

    def exposed():
        families = "family=queue_coarse_metrics&family=queue_consumer_count&family=queue_exchange_metrics"
        families += "&family=queue_delivery_metrics&family=channel_queue_metrics"
        address = f"http://127.0.0.1:{broker.node.prometheus_port}/metrics/detailed?vhost={project.vhost}&{families}"
        text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read().decode()
        return set(re.findall(r"^(\w+){.*queue=", text, re.MULTILINE))

    assert len(of_queues) == 11
    with broker.channel(project.vhost) as channel:
        eventually(lambda: channel.basic_get(QUOTED_NAME) and of_queues <= exposed(), interval=2)


@pytest.mark.server
def test_promtool_accepts_the_rules(offline):
    offline.write_text(ALERTS)
    Path("rules.yml").write_text(offline.cli("generate prometheus --label job=mq").out)
    promtool = unpacked("prom", ["prometheus"]) / "usr/bin/promtool"
    subprocess.run([promtool, "check", "rules", "rules.yml"], check=True)


def test_a_label_narrows_every_series(offline):
    offline.write_text(ALERTS)
    groups = yaml.safe_load(offline.cli("generate prometheus --label job=mq").out)["groups"]
    text = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    assert set(re.findall(r"rabbitmq_\w+(.{9})", text)) == {'{job="mq"'}
    assert offline.cli("generate prometheus --label a-b=c").code == 64


def test_keda_gets_the_same_rule(offline):
    offline.write_text(
        "queues: {thumbnails: {workers: {min: 1, max: 5, messages_per_worker: 20}}, plain: {}}"
    )
    trigger = {"vhostName": "media", "queueName": "thumbnails", "mode": "QueueLength", "value": "20"}
    trigger["protocol"] = "http"
    assert yaml.safe_load(offline.cli("generate keda").out) == {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": "media-thumbnails"},
        "spec": {
            "scaleTargetRef": {"name": "media-thumbnails"},
            "minReplicaCount": 1,
            "maxReplicaCount": 5,
            "triggers": [{"type": "rabbitmq", "metadata": trigger | {"hostFromEnv": "RABBIT_SETUP_URL"}}],
        },
    }
    chosen = yaml.safe_load(
        offline.cli("generate keda --namespace n --deployment thumbnails=d --authentication a").out
    )
    assert (chosen["metadata"]["namespace"], chosen["spec"]["scaleTargetRef"]) == ("n", {"name": "d"})
    assert chosen["spec"]["triggers"] == [
        {"type": "rabbitmq", "metadata": trigger, "authenticationRef": {"name": "a"}}
    ]
    assert offline.cli("generate keda --deployment plain=d").code == 64


def test_keda_counts_unacknowledged_messages_over_http(offline):
    offline.write_text("queues: {rare: {workers: {max: 5}}, busy: {workers: {min: 1, max: 5}}}")
    result = offline.cli("generate keda")
    assert offline.cli("generate keda --unacknowledged").out == result.out
    triggers = [found["spec"]["triggers"][0]["metadata"] for found in yaml.safe_load_all(result.out)]
    assert [(t["protocol"], t["hostFromEnv"]) for t in triggers] == [("http", "RABBIT_SETUP_URL")] * 2
    assert result.err == ""


def test_keda_stops_workers_only_for_an_empty_queue_where_it_can(offline):
    offline.write_text("queues: {rare: {workers: {max: 5}}, busy: {workers: {min: 1, max: 5}}}")
    specs = (found["spec"] for found in yaml.safe_load_all(offline.cli("generate keda").out))
    never_down = {"horizontalPodAutoscalerConfig": {"behavior": {"scaleDown": {"selectPolicy": "Disabled"}}}}
    assert {spec["minReplicaCount"]: spec.get("advanced") for spec in specs} == {0: never_down, 1: None}


def test_any_queue_gets_a_name_that_kubernetes_takes(offline):
    queues = ["a.b", "a_b", "A-B", "é", "x" * 200, "x" * 201, "1e3", "y"]
    offline.write_text(
        json.dumps({"name": "/", "queues": {name: {"workers": {"max": 1}} for name in queues}})
    )
    text = offline.cli("generate keda").out
    names = {document["metadata"]["name"] for document in yaml.safe_load_all(text)}
    assert len(names) == len(queues)
    assert all(re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,52}[a-z0-9])?", name) for name in names)
    assert {"queueName: '1e3'", "queueName: 'y'"} <= set(map(str.strip, text.splitlines()))


def test_keda_is_refused_a_budget_that_it_would_overrun(offline):
    offline.write_text(
        "queues: {q: {workers: {max: 5, uses: {db: 2}}}}", "budgets: {db: {limit: 12, reserved: 3}}"
    )
    result = offline.cli("generate keda")
    assert (result.code, result.out) == (1, "")
    assert '3 reserved + 5 x 2 ("q") = 13' in result.err


@pytest.mark.parametrize(("version", "has_rule"), [("4.0", False), ("4.1", True)])
def test_no_silence_rule_where_the_metric_may_lack_its_labels(offline, version, has_rule):
    offline.write_text("queues: {q: {alerts: {max_silence: 1m}}}", f'rabbitmq: "{version}"')
    text = offline.cli("generate prometheus").out
    assert ("messages_published_total" in text, "No rule for max_silence" in text) == (has_rule, not has_rule)
