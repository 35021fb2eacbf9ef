"""Each fault beside a healthy look-alike, on real brokers."""

import time
from contextlib import ExitStack
from pathlib import Path

import pika
import pytest

from tests.support.brokers import eventually
from tests.support.project import Project, allow, command

QUORUM = {"x-queue-type": "quorum"}
# Before 4.1, no leader shows as missing while its node runs. There the queue is marked as down.
STOP_QUEUE = {
    True: "ra:stop_server(quorum_queues, {'%s_headless', node()}).",
    False: 'rabbit_amqqueue:update(rabbit_misc:r(<<"%s">>, queue, <<"headless">>), '
    "fun(Q) -> amqqueue:set_state(Q, stopped) end).",
}
RAISE_ALARM_AND_ADD_FLAG = (
    "rabbit_alarm:set_alarm({{resource_limit, disk, node()}, []}), "
    "rabbit_feature_flags:inject_test_feature_flags("
    "#{left_off => #{provided_by => rabbit, stability => stable}})."
)
UNDO_BOTH = (
    "rabbit_alarm:clear_alarm({resource_limit, disk, node()}), "
    "rabbit_feature_flags:clear_injected_test_feature_flags(), "
    "rabbit_ff_registry_factory:initialize_registry()."
)
FAULTS = {
    "dropping-unroutable": {"leaky", "amq.direct"},
    "dead-letters-lost": {"orphan"},
    "no-acknowledgements": {"careless"},
    "no-confirms": {"reckless"},
    "no-leader": {"headless"},
    "link-down": {"bad-shovel", "bad-upstream"},
    "no-consumer": {"backlog"},
    "unlimited-prefetch": {"greedy"},
    "unused-queue": {"forgotten"},
    "unused-exchange": {"abandoned"},
    "unused-user": {"retired"},
}


def audit(url, vhost, *flags):
    return command("audit", "--url", url, "--vhost", vhost, *flags)


def findings(broker, vhost, *flags):
    return audit(broker.url, vhost, "--format", "json", *flags).json()["findings"]


def by_rule(found, vhost):
    names = {}
    for finding in found:
        own = (item["name"].removeprefix(f"{vhost}-") for item in finding["objects"])
        names.setdefault(finding["rule"], set()).update(own)
    return names


class Builder:
    def __init__(self, broker, vhost):
        self.broker, self.vhost = broker, vhost
        broker.put("vhosts", vhost)

    def queue(self, name, arguments=None, *, source=None, durable=True):
        self.broker.put("queues", self.vhost, name, body={"durable": durable, "arguments": arguments or {}})
        if source:
            self.broker.post("bindings", self.vhost, "e", source, "q", name, body={"routing_key": "known"})

    def exchange(self, name, type="direct", **arguments):
        body = {"type": type, "durable": True, "arguments": arguments}
        self.broker.put("exchanges", self.vhost, name, body=body)

    def policy(self, name, pattern, definition):
        self.broker.put("policies", self.vhost, name, body={"pattern": pattern, "definition": definition})

    def parameter(self, component, name, value):
        self.broker.put("parameters", component, self.vhost, name, body={"value": value})

    def user(self, name, tags=""):
        name = f"{self.vhost}-{name}"
        self.broker.put("users", name, body={"password": "pw", "tags": tags})
        rights = dict.fromkeys(("configure", "write", "read"), ".*")
        self.broker.put("permissions", self.vhost, name, body=rights)
        return f"{name}:pw"

    def connect(self, name, login="guest:guest"):
        parameters = pika.URLParameters(self.broker.amqp_url(self.vhost, login))
        parameters.client_properties, parameters.heartbeat = {"connection_name": name}, 0
        return pika.BlockingConnection(parameters)


def build_faults(make, stack):
    broker, vhost = make.broker, make.vhost
    for name in ("leaky", "returning", "abandoned", "federated"):
        make.exchange(name)
    for name in ("net", "graveyard"):
        make.exchange(name, "fanout")
    make.exchange("caught", **{"alternate-exchange": "net"})
    make.queue("strays", source="net")
    make.queue("rejects", source="graveyard")
    make.queue("orphan", {"x-dead-letter-exchange": "nowhere"})
    make.queue("served", {"x-dead-letter-exchange": "graveyard"}, source="leaky")
    make.queue("delay", {"x-message-ttl": 10**7, "x-dead-letter-exchange": "graveyard"})
    for name in ("careless", "greedy", "backlog", "forgotten"):
        make.queue(name)
    make.queue("led", QUORUM)
    make.queue("headless", QUORUM if broker.version >= (4, 1) else {})
    good, bad = broker.amqp_url(vhost), broker.amqp_url(vhost, "guest:hunter2")
    for name, uri in (("good", good), ("bad", bad)):
        ends = {"src-uri": uri, "src-queue": "shovelled", "dest-uri": good, "dest-queue": "served"}
        make.parameter("shovel", f"{name}-shovel", ends)
        make.parameter("federation-upstream", f"{name}-upstream", {"uri": uri, "exchange": "amq.match"})
    make.policy("federate", "^federated$", {"federation-upstream-set": "all"})
    make.user("retired")

    worker = stack.enter_context(make.connect("worker", make.user("active")))
    worker.channel().basic_consume("careless", lambda *_: None, auto_ack=True)
    worker.channel().basic_consume("greedy", lambda *_: None)
    careful = worker.channel()
    careful.basic_qos(prefetch_count=1)
    for queue in ("served", "orphan", "led"):
        careful.basic_consume(queue, lambda *_: None)
    careful.basic_consume(careful.queue_declare("", exclusive=True).method.queue, lambda *_: None, True)

    reckless = stack.enter_context(make.connect("reckless")).channel()
    for queue in ("backlog", "rejects", "delay", "served", "served"):
        reckless.basic_publish("", queue, b"")
    for exchange in ("leaky", "caught", "amq.direct"):
        reckless.basic_publish(exchange, "typo", b"")
    make.queue("served", {"x-dead-letter-exchange": "graveyard"}, source="returning")
    make.queue("served", {"x-dead-letter-exchange": "graveyard"}, source="federated")
    confirming = stack.enter_context(make.connect("confirming")).channel()
    confirming.confirm_delivery()
    for exchange in ("returning", "federated"):
        confirming.basic_publish(exchange, "known", b"")


def test_each_fault_is_found_and_its_look_alike_is_not(each_own_broker, vhost):
    broker, make = each_own_broker, Builder(each_own_broker, vhost)

    def faults():
        found = by_rule(findings(broker, vhost), vhost)
        return {rule: found.get(rule) for rule in FAULTS}

    with ExitStack() as stack:
        build_faults(make, stack)
        broker.ctl("eval", STOP_QUEUE[broker.version >= (4, 1)] % vhost)
        deadline = time.monotonic() + 45
        while (found := faults()) != FAULTS and time.monotonic() < deadline:
            time.sleep(1.5)
        assert found == FAULTS
        assert "alarm" not in by_rule(findings(broker, vhost), vhost)

        before = broker.get("definitions")
        text = audit(broker.url, vhost, "--verbose")
        assert text.code == 1
        titles = [line.split()[0] for line in text.out.split("\n\n")]
        assert titles == ["RabbitMQ", "Losing", "Stuck", "Risks", "Unused", "Not"]
        assert len(text.out.splitlines()) <= 50
        assert '"leaky" took 1 and routed 0' in audit(broker.url, vhost, "--format", "markdown").out
        assert "hunter2" not in text.text
        assert "GET http" in text.err
        assert [word for word in ("POST ", "PUT ", "DELETE ", "AMQP") if word in text.err] == []
        assert broker.get("definitions") == before

        login = make.user("viewer", "management")
        blind = audit(f"http://{login}@127.0.0.1:{broker.node.http_port}", vhost).out.partition("Not checked")
        assert ("no-confirms" in blind[0], "no-leader" in blind[0]) == (False, True)
        assert [word for word in ("monitoring", "policymaker", "administrator") if word not in blind[2]] == []

    broker.ctl("eval", RAISE_ALARM_AND_ADD_FLAG)
    try:
        text = audit(broker.url, vhost, "--rabbitmq", "4.3").out
    finally:
        broker.ctl("eval", UNDO_BOTH)
    assert "an alarm: disk" in text
    assert 'may not start: "left_off".' in text


def test_every_cure_in_yaml_applies_and_cures(each_broker, vhost, tmp_path):
    if each_broker.version >= (4, 3):
        pytest.skip("RabbitMQ 4.3 refuses the objects that stand in the way of an upgrade to it")
    broker, make = each_broker, Builder(each_broker, vhost)
    is_old = broker.version < (4, 0)
    for name in ("events", "half-bound"):
        make.exchange(name)
    make.policy("other", "^events$", {"federation-upstream-set": "all"})
    make.queue("orphan", {**QUORUM, "x-dead-letter-exchange": "nowhere"}, source="events")
    make.queue("by-name", {**QUORUM, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "gone"})
    make.queue("mismatch", {**QUORUM, "x-dead-letter-exchange": "half-bound"})
    make.queue("limited", {**QUORUM, "x-delivery-limit": 3}, source="half-bound")
    make.queue("transient", durable=False)
    make.queue("plain: [é]", {"x-message-ttl": 60_000})
    make.queue("capped", {"x-max-length": 1000})
    make.queue("ranked", {"x-max-priority": 5})
    if is_old:
        make.policy("mirror", "^nothing$", {"ha-mode": "all"})
        make.policy("mixed", "^nothing-else$", {"ha-mode": "all", "max-length": 9})
    with make.connect("legacy") as legacy, make.connect("modern") as modern:
        old_channel, channel = legacy.channel(), modern.channel()
        channel.basic_qos(prefetch_count=5)
        expected = {"dropping-unroutable", *(["global-prefetch"] if is_old else [])}

        def is_reported():
            # The broker's statistics can miss what a channel does only once.
            old_channel.basic_qos(prefetch_count=5, global_qos=True)
            channel.basic_publish("amq.topic", "typo", b"")
            return expected <= {f["rule"] for f in findings(broker, vhost, "--rabbitmq", "4.3")}

        eventually(is_reported, 60, 1.5)
        report = audit(broker.url, vhost, "--rabbitmq", "4.3", "--format", "json").json()
    found = by_rule(report["findings"], vhost)
    assert found.get("global-prefetch") == ({"legacy"} if is_old else None)
    assert any(gap.startswith("Global prefetch") for gap in report["not_checked"]) != is_old
    assert ("no-direct-upgrade" in found, "feature-flags-off" in found) == (is_old, False)
    assert "no-direct-upgrade" not in audit(broker.url, vhost, "--rabbitmq", "4.2").out
    assert found["removed-feature"] == {"transient", *(["mirror", "mixed"] if is_old else [])}
    assert found["cannot-become-quorum"] == {"transient", "ranked"}
    assert found["can-become-quorum"] == {"plain: [é]", "capped"}

    project = Project(tmp_path, broker, vhost)
    assert command("export", "--url", broker.url, "--vhost", vhost, "-o", project.path).code == 0
    curable = [finding for finding in report["findings"] if finding["topology"]]
    assert by_rule(curable, vhost) == {
        "dropping-unroutable": {"amq.topic"},
        "drops-unroutable": {"events"},
        "dead-letters-lost": {"orphan", "by-name", "mismatch"},
        "delivery-limit-drops": {"limited"},
        **{rule: found[rule] for rule in ("removed-feature", "can-become-quorum")},
    }
    overlays = []
    for number, finding in enumerate(curable):
        Path(path := tmp_path / f"{number}.yml").write_text(finding["topology"], encoding="utf-8")
        alone = command("lint", path)
        assert alone.code == 0, alone.text
        overlays += ["--overlay", path]
    applied = project.run("apply", "--yes", *["--prune"] * is_old, *overlays, *allow("moves-messages"))
    assert applied.code == 0, applied.text

    after = by_rule(findings(broker, vhost, "--rabbitmq", "4.3"), vhost)
    assert [rule for rule, names in by_rule(curable, vhost).items() if names & after.get(rule, set())] == []
    for exchange in ("amq.topic", "events"):
        project.publish(exchange, "typo", [b""])
    with broker.channel(vhost) as channel:
        for queue in ("orphan", "by-name", "mismatch", "limited"):
            channel.basic_publish("", queue, b"")
            channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue=False)
    ends = {"unroutable": 3, "nowhere.parked": 1, "gone": 1, "limited.error": 1}
    eventually(lambda: {queue: project.ready(queue) for queue in ends} == ends, interval=0.5)


def test_exit_codes_are_lints(broker, vhost):
    make = Builder(broker, vhost)
    assert audit(broker.url, vhost, "--strict").code == 0
    make.exchange("events")
    assert [audit(broker.url, vhost, *flags).code for flags in ([], ["--strict"])] == [0, 1]
    assert audit(broker.url, vhost, "--rabbitmq", "new").code == 64
    assert audit(broker.url, "nowhere").code == 1
