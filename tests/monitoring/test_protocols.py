"""One vhost that AMQP 1.0, MQTT, STOMP and stream clients use, looked at by every command."""

import json
import time

import pika
import pytest
import yaml
from proton import Message

from tests.monitoring.test_generate import prometheus
from tests.support.brokers import eventually
from tests.support.project import Project, command
from tests.support.protocols import Clients, start_with_plugins

CLASSIC = {"type": "classic"}
QUEUES = {
    "links": CLASSIC,
    "frames": CLASSIC,
    "idle": CLASSIC,
    "fed": {**CLASSIC, "alerts": {"max_silence": "1s"}},
    "log": {"type": "stream"},
}


@pytest.fixture(scope="module")
def plugin_broker(start_broker):
    return start_with_plugins(start_broker)


@pytest.fixture(scope="module")
def busy(plugin_broker, tmp_path_factory):
    broker, vhost = plugin_broker, f"protocols{time.time_ns()}"
    project = (
        Project(tmp_path_factory.mktemp("protocols"), broker, vhost).write(owns="all", queues=QUEUES).set_up()
    )
    with Clients(broker, vhost) as offline:
        offline.mqtt("asleep", "readings/#")
    with Clients(broker, vhost) as clients:
        clients.mqtt("sensor", "orders/#").publish("readings/1", b"7", qos=1).wait_for_publish(30)
        links = clients.amqp_1_0()
        receiver = links.create_receiver("/queues/links", credit=5)
        links.create_sender("/queues/fed").send(Message(body="x"))
        frames = clients.stomp()
        frames.subscribe("/topic/news", id="1")
        frames.subscribe("/amq/queue/frames", id="2", ack="client", headers={"prefetch-count": 5})
        clients.stream("log")
        channel = clients.enter_context(pika.BlockingConnection(pika.URLParameters(broker.amqp_url(vhost))))
        channel.channel().queue_declare("")

        def is_listed():
            queues = {row["name"]: row.get("messages") for row in broker.get("queues", vhost)}
            consumers = broker.get("consumers", vhost)
            is_named = sum(bool(row["channel_details"]) for row in consumers) == 4
            is_filled = queues["fed"] == queues["mqtt-subscription-asleepqos1"] == 1
            return len(consumers) == 5 and is_named and is_filled and None not in queues.values()

        eventually(is_listed)
        yield project
        receiver.close()
    broker.delete("vhosts", vhost)


def variant(project, folder, queues):
    return Project(folder, project.broker, project.vhost).write(owns="all", queues=queues)


def test_the_queues_of_plugins_are_left_alone(busy):
    exported = busy.cli("export --vhost", busy.vhost)
    assert exported.tree["vhosts"][busy.vhost]["queues"].keys() == QUEUES.keys()
    assert "subscription" not in exported.out
    assert busy.changes("--prune") == {}
    assert "subscription" not in busy.run("plan", "--drift").text


def test_destroy_keeps_the_vhost_of_an_offline_device(busy):
    result = busy.run("destroy", "--full")
    assert 'queue "idle"' in result.out
    assert "other objects" in result.text
    assert "subscription" not in result.out


def test_every_client_is_listed(busy):
    (listed,) = busy.run("status", "--clients", "--format", "json").json()["clients"]
    consumers = {one["queue"]: (one["protocol"], one["prefetch"]) for one in listed["consumers"]}
    assert consumers["links"] == ("AMQP 1-0", None)
    assert consumers["log"] == ("stream", None)
    assert consumers["frames"] == ("STOMP 1.1", 5)
    assert consumers["mqtt-subscription-sensorqos1"][0] == "MQTT 3-1-1"
    unknown = {one["protocol"] for one in listed["connected"] if one["publish_rate"] is None}
    assert unknown == {"AMQP 1-0", "MQTT 3-1-1", "stream"}


def test_no_rate_or_silence_is_read_from_counters_that_are_not_fed(busy, tmp_path):
    (row,) = (line for line in busy.run("status").out.splitlines() if line.startswith("fed"))
    assert "0.0" not in row
    assert "does not count AMQP 1-0" in row

    def judged():
        result = busy.run("check", "--state-dir", tmp_path)
        return "no publish seen yet" not in result.out and result

    result = eventually(judged, interval=0.5)
    assert result.code == 3
    assert "does not count what these publish" in result.out


def test_the_audit_blames_no_plugin_and_finds_the_transient_queue(busy):
    report = busy.cli("audit --rabbitmq 4.3 --format json --vhost", busy.vhost).json()
    found = {finding["rule"]: finding for finding in report["findings"]}
    assert not found.keys() & {"no-acknowledgements", "unlimited-prefetch", "unused-queue", "removed-feature"}
    assert "subscription" not in str(report["findings"])
    assert found["deprecated-feature"]["severity"] == "error"
    assert "amq.gen-" in found["deprecated-feature"]["evidence"]
    assert any("addresses of version 1" in gap for gap in report["not_checked"])


def test_hazards_see_consumers_of_every_protocol(busy, tmp_path):
    dropped = variant(busy, tmp_path, {"idle": CLASSIC, "fed": CLASSIC}).changes("--prune")
    for name in ("links", "frames", "log"):
        assert "drops-consumers" in str(dropped["delete", "queue", name])
    replaced = variant(busy, tmp_path, {**QUEUES, "links": {"type": "quorum"}}).run("plan")
    assert "an AMQP 1.0 client" in " ".join(replaced.out.split())


def test_a_renamed_queue_stays_while_uncounted_publishers_are_connected(busy, tmp_path):
    busy.broker.put("queues", busy.vhost, "old", body={"durable": True})
    renaming = variant(busy, tmp_path, {**QUEUES, "new": {**CLASSIC, "renamed_from": "old"}})
    try:
        for _ in range(2):
            result = renaming.run("apply", "--yes", "--allow", "moves-messages", "--allow", "alters-messages")
        assert "does not count what these publish" in " ".join(result.text.split())
        assert busy.broker.get("queues", busy.vhost, "new")
        assert busy.broker.get("queues", busy.vhost, "old")
    finally:
        for name in ("old", "new"):
            busy.broker.delete("queues", busy.vhost, name)


def test_prometheus_does_not_call_a_queue_silent_while_mqtt_publishes(busy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variant(busy, tmp_path, {"idle": {"alerts": {"max_silence": "6s"}}})
    rules = yaml.safe_load(command("generate", "prometheus").out)
    with Clients(busy.broker, busy.vhost) as clients, prometheus(rules, busy.broker) as firing:
        device = clients.mqtt("talker")

        def about_silence():
            device.publish("elsewhere", b"")
            return {name for name in firing() if "Silen" in name}

        assert eventually(about_silence, interval=0.5) == {"RabbitMQSilenceUnknown"}


def test_a_queue_that_grew_after_its_publisher_left_is_not_silent(plugin_broker, make_project, tmp_path):
    project = make_project(plugin_broker, "queues: {q: {type: classic, alerts: {max_silence: 10m}}}")
    eventually(lambda: project.run("check").code == 3 and list(tmp_path.rglob("silence/*.json")))
    (record,) = tmp_path.rglob("silence/*.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"silent_since": 0}))
    assert project.run("check").code == 2
    with Clients(plugin_broker, project.vhost) as clients:
        clients.amqp_1_0().create_sender("/queues/q").send(Message(body="x"))
    eventually(lambda: "did not count as published" in project.run("check").out, timeout=30, interval=1)


def test_an_mqtt_5_client_stops_every_kind_of_move(plugin_broker, make_project, tmp_path):
    project = make_project(plugin_broker, "queues: {q: {}, errors: {}}")
    project.fill("errors", [b"parked"])
    (tmp_path / "new").mkdir()
    new = Project(tmp_path / "new", plugin_broker, f"{project.vhost}-new")
    new.write(queues={"q": {}, "errors": {}}).set_up()
    replay = f"errors replay {project.path} --queue errors --to q --any-queue"
    with Clients(plugin_broker, project.vhost) as clients:
        clients.mqtt_5()
        eventually(lambda: "MQTT 5" in str(plugin_broker.get("vhosts", project.vhost, "connections")))
        results = [
            project.cli(replay, "--dry-run"),
            project.cli(replay),
            new.run("migrate", "--yes", "--from", project.url, "--from-vhost", project.vhost),
            project.write(queues={"q": {}, "errors": {"type": "quorum"}}).run(
                "apply", "--yes", "--allow", "moves-messages"
            ),
        ]
        for result in results:
            assert (result.code, "MQTT 5 clients" in " ".join(result.text.split())) == (1, True), result.text
        assert project.cli(replay, "--allow", "alters-messages").code == 0
    assert project.bodies("q") == [b"parked"]
