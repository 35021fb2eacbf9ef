"""`retry`, `error_queue`, `unroutable` and compiled permissions, with bare pika on the other side."""

import itertools
import re
import threading
import time

import pika
import pytest

from tests.support.brokers import eventually
from tests.support.commands import ROOT
from tests.support.ladders import await_count, preload, reject, rejections
from tests.support.project import Project, allow, command

TOPIC = {"x": {"type": "topic"}}


def with_queue(project, policies=None, **queue):
    bound = {"bindings": [{"exchange": "x", "routing_key": "#"}]}
    return project.write(
        owns="all", exchanges=TOPIC, queues={"q": {**bound, **queue}}, policies=policies or {}
    )


@pytest.mark.parametrize("queue_type", ["quorum", "classic"])
def test_a_consumer_that_only_rejects_gets_each_step_and_then_the_error_queue(each_project, queue_type):
    project = each_project
    with_queue(project, retry=["1s", "2s", "3s"], type=queue_type).apply()
    project.publish("x", "picture.new", [b"bad"])

    seen = reject(project, "q", 4)

    assert [method.routing_key for _, method, _, _ in seen] == ["picture.new"] * 4
    assert [rejections(properties, "q") for _, _, properties, _ in seen] == [0, 1, 2, 3]
    waits = [later[0] - earlier[0] for earlier, later in itertools.pairwise(seen)]
    assert all(waited >= delay - 0.05 for waited, delay in zip(waits, (1, 2, 3), strict=True))
    await_count(project, "q.error", 1)
    ((method, properties, body),) = project.broker.take_all(project.vhost, "q.error")
    assert (method.routing_key, rejections(properties, "q"), body) == ("picture.new", 4, b"bad")
    assert project.ready("q") == 0


def test_expired_and_over_limit_messages_go_straight_to_the_error_queue(each_project):
    project = each_project
    with_queue(project, retry=["1h"], arguments={"x-delivery-limit": 1}).apply()

    project.publish("x", "k", [b"expired"], expiration="1")
    await_count(project, "q.error", 1)
    project.publish("x", "k", [b"poison"])
    with project.broker.channel(project.vhost) as channel:
        for _ in range(2):
            channel.basic_reject(eventually(lambda: channel.basic_get("q")[0]).delivery_tag, requeue=True)

    await_count(project, "q.error", 2)
    assert project.bodies("q.error") == [b"expired", b"poison"]


def test_a_retry_reaches_no_sibling(each_project):
    project, bound = each_project, {"bindings": [{"exchange": "x"}]}
    project.write(
        exchanges={"x": {"type": "fanout"}}, queues={"resize": {**bound, "retry": ["200ms"]}, "dedupe": bound}
    )
    project.apply()
    project.publish("x", "k", [b"m"])

    reject(project, "resize", 1)

    await_count(project, "resize", 1)
    assert project.bodies("dedupe") == [b"m"]


def test_a_short_wait_does_not_queue_behind_a_long_one(each_project):
    project = each_project
    with_queue(project, retry=["1s", "2h"]).apply()
    project.publish("x", "k", [b"long"])
    reject(project, "q", 2)
    await_count(project, "q.retry.2.2h", 1)

    project.publish("x", "k", [b"short"])
    reject(project, "q", 1)

    await_count(project, "q", 1)
    assert project.bodies("q") == [b"short"]


@pytest.mark.long
def test_killing_the_broker_under_retrying_messages_loses_none(each_own_broker, vhost, tmp_path):
    project = Project(tmp_path, each_own_broker, vhost)
    with_queue(project, retry=["1s", "2s", "3s"]).apply()
    time.sleep(2)  # a younger quorum queue may not survive a crash
    bodies = preload(project, "x", "k", 1500)
    rejected, stopping = [], threading.Event()

    def consume():
        while not stopping.wait(0.2):
            try:
                with project.broker.channel(vhost) as channel:
                    channel.basic_qos(prefetch_count=100)
                    for method, _, body in channel.consume("q", inactivity_timeout=0.2):
                        if stopping.is_set():
                            return
                        if method:
                            channel.basic_reject(method.delivery_tag, requeue=False)
                            rejected.append(body)
            except (pika.exceptions.AMQPError, OSError):
                pass

    consumer = threading.Thread(target=consume, daemon=True)
    consumer.start()
    parked = set()
    try:
        eventually(lambda: len(rejected) > 2000)
        with project.broker.prompt_forwarder():
            project.broker.kill()
            project.broker.start()
            eventually(lambda: parked.update(project.bodies("q.error")) or parked == set(bodies), 180, 1)
    finally:
        stopping.set()
        consumer.join()


def test_via_policy_adds_retries_to_a_live_classic_queue_and_keeps_its_policy(each_project):
    project = each_project
    policies = {"ttl": {"pattern": "^q$", "priority": 3, "definition": {"message-ttl": "1h"}}}
    with_queue(project, policies, type="classic").apply()
    project.publish("x", "k", [b"1", b"2"])

    with_queue(project, policies, type="classic", retry=["200ms"], dead_letter_via="policy")
    assert {action for action, _, _ in project.changes()} == {"create"}
    project.apply()

    def definition():
        return project.broker.get("queues", project.vhost, "q").get("effective_policy_definition")

    eventually(lambda: definition() == {"message-ttl": 3_600_000, "dead-letter-exchange": "q.dead"})
    reject(project, "q", 4)
    await_count(project, "q.error", 2)

    with_queue(project, policies, type="classic").apply()
    assert project.names("policies") == {"ttl"}
    assert project.ready("q.error") == 2


def test_the_plan_says_how_to_keep_a_classic_queue(project):
    with_queue(project).apply()

    assert "`type: classic` keeps it" in with_queue(project, retry=["1s"]).run("plan").out


@pytest.mark.parametrize(
    ("edit", "retired", "deliveries_left"),
    [
        ({"retry": ["100ms", "200ms"]}, {"q.retry.2.8s"}, 1),
        ({"retry": ["100ms", "8s", "100ms"]}, set(), 2),
        ({"retry": ["100ms"]}, {"q.retry.2.8s", "q.retry.2"}, 2),
        ({"error_queue": True}, {"q.retry.1.100ms", "q.retry.1", "q.retry.2.8s", "q.retry.2"}, 1),
    ],
    ids=["change a delay", "add a step", "drop a step", "keep only the error queue"],
)
def test_editing_a_ladder_while_messages_wait(each_project, edit, retired, deliveries_left):
    project = each_project
    with_queue(project, retry=["100ms", "8s"]).apply()
    bodies = [b"%d" % n for n in range(5)]
    project.publish("x", "k", bodies)
    reject(project, "q", 10)

    with_queue(project, **edit).apply("--prune")

    plan = project.plan("--prune")
    assert ({entry["name"] for entry in plan["cleanup"]}, plan["unmanaged"]) == (retired, [])
    await_count(project, "q", 5)
    reject(project, "q", 5 * deliveries_left)
    await_count(project, "q.error", 5)
    assert sorted(project.bodies("q.error")) == bodies


def test_removing_retry_keeps_waiting_messages_and_a_later_apply_cleans_up(each_project):
    project = each_project
    with_queue(project, type="classic", retry=["100ms", "1h"]).apply()
    project.publish("x", "k", [b"waits"])
    reject(project, "q", 2)
    await_count(project, "q.retry.2.1h", 1)

    with_queue(project, type="classic").apply(*allow("moves-messages"))
    assert project.names("queues") == {"q", "q.error", "q.retry.1.100ms", "q.retry.2.1h"}
    project.apply()

    assert project.names("queues") == {"q", "q.error", "q.retry.2.1h"}
    assert ("q.retry.2", "q", "") in project.bindings()
    assert project.bodies("q.retry.2.1h") == [b"waits"]
    project.apply()
    assert (project.names("queues"), project.names("exchanges")) == ({"q", "q.error"}, {"x", "q.error"})
    assert project.plan()["cleanup"] == []


def test_a_stray_binding_out_of_a_ladder_goes_without_prune(project):
    with_queue(project, retry=["1s"]).apply()
    project.broker.post("bindings", project.vhost, "e", "q.dead", "q", "q", body={"arguments": {"a": "b"}})

    project.apply()

    assert ("q.dead", "q", "") not in project.bindings()


def test_the_plan_folds_a_ladder_under_its_line(project):
    with_queue(project, retry=["1s", "5s"])

    folded, full = project.run("plan").out, project.run("plan", "--full").out

    assert "+ retry: [1s, 5s]  # adds 6 exchanges, 3 queues, 9 bindings" in folded
    assert "q.retry.2.5s" not in folded
    assert '+ queue "q.retry.2.5s"' in full


def test_a_wrong_key_is_caught_also_under_another_policy(each_project):
    project = each_project
    project.write(
        unroutable={"except": ["quiet*"]},
        exchanges={"plain": {}, "federated": {}, "quiet.one": {}},
        policies={"links": {"pattern": "^federated$", "definition": {"federation-upstream-set": "all"}}},
    ).apply()

    for exchange in ("plain", "federated", "quiet.one", "amq.direct", ""):
        project.publish(exchange, "wrong", [exchange.encode()])

    assert project.bodies("unroutable") == [b"plain", b"federated"]


def test_compiled_permissions_allow_the_work_and_nothing_else(each_project):
    project, user = each_project, f"{each_project.vhost}-u"
    project.write(
        {"users": {user: {"password": "pw"}}},
        exchanges={"a.x": {}, "aXx": {}},
        queues={"q": {"retry": ["1s"], "bindings": [{"exchange": "a.x"}]}, "qq": {}},
        permissions={user: {"consume": ["q"], "publish": ["a.x"]}},
    ).apply()

    def as_user():
        return project.broker.channel(project.vhost, f"{user}:pw")

    with as_user() as channel:
        channel.basic_publish("a.x", "", b"m")
        channel.basic_publish("q.resend", "", b"parked")
        assert eventually(lambda: channel.basic_get("q", auto_ack=True)[2]) == b"m"
    for forbidden in (
        lambda channel: channel.basic_publish("aXx", "", b""),
        lambda channel: channel.basic_publish("", "q", b""),
        lambda channel: channel.basic_get("qq"),
        lambda channel: channel.basic_get("q.error"),
        lambda channel: channel.queue_delete("q"),
    ):
        with as_user() as channel, pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
            forbidden(channel)


def test_the_company_example_applies_and_one_team_leaves_the_others_alone(own_broker, monkeypatch):
    company = ROOT / "examples" / "company"
    files = sorted(company.rglob("*.yml"))
    for name in re.findall(r"\$\{(\w*PASSWORD\w*)", "".join(file.read_text() for file in files)):
        monkeypatch.setenv(name, "pw")
    before = {kind: {row["name"] for row in own_broker.get(kind)} for kind in ("vhosts", "users")}

    def definitions():
        exported = own_broker.get("definitions")
        return {kind: sorted(map(repr, rows)) for kind, rows in exported.items() if isinstance(rows, list)}

    try:
        applied = command("apply", company, "--url", own_broker.url, "--yes")
        assert applied.code == 0, applied.text
        assert command("plan", company, "--url", own_broker.url, "--prune", "--detailed-exitcode").code == 0
        queues = [row["name"] for row in own_broker.get("queues", query="disable_stats=true")]
        assert sum(".retry.1." in name for name in queues) >= 90
        whole = definitions()

        teams = [file for file in files if "queues:" in file.read_text() and "owns:" in file.read_text()]
        assert len(teams) >= 3
        for team in teams:
            result = command("apply", team, "--url", own_broker.url, "--yes", "--prune")
            assert (result.code, "No changes" in result.out) == (0, True), result.text
        assert definitions() == whole
    finally:
        for kind, names in before.items():
            for name in {row["name"] for row in own_broker.get(kind)} - names:
                own_broker.delete(kind, name)


def test_another_team_may_listen_on_an_error_fanout(project):
    ladder = {"q": {"retry": ["1s"]}}
    project.write(queues={**ladder, "alerts": {"bindings": [{"exchange": "q.error"}]}}).apply()

    assert project.write(owns={"queues": ["q"]}, queues=ladder).changes("--prune") == {}


def test_a_ladders_policy_rises_before_the_one_that_it_carries(project):
    def write(priority):
        policies = {"base": {"pattern": "^q$", "priority": priority, "definition": {"message-ttl": "1h"}}}
        return with_queue(project, policies, type="classic", retry=["1h"], dead_letter_via="policy")

    write(0).apply()

    assert [name for _, _, name in write(5).changes()] == ["rabbit-setup.dead-letter.q", "base"]
