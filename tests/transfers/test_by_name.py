"""Queues change under publishers that use their names, and under workers that poll."""

import itertools
import json
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pika
import pytest

from rabbit_setup._generated.holding import TRACE_RECORD
from tests.support.applications import consumers, running
from tests.support.brokers import RealBroker, eventually
from tests.support.ladders import LiveConsumer, PublishingThread
from tests.support.project import Project, allow, command
from tests.support.proxy import Proxy

MOVE = allow("moves-messages")
SWAP = allow("moves-messages", "interrupts-consumers", "breaks-redeclare")


class Sender(PublishingThread):
    """100 messages a second to a queue's name. As most programs do, it asks for no returns."""

    def __init__(self, broker, vhost, queue, label="m"):
        super().__init__()
        self.open_channel, self.queue, self.label = lambda: broker.channel(vhost), queue, label

    def run(self):
        numbers, started = itertools.count(), time.monotonic()
        while not self.stopping.is_set():
            with suppress(pika.exceptions.AMQPError), self.open_channel() as channel:
                while not self.stopping.wait(started + (number := next(numbers)) / 100 - time.monotonic()):
                    body = f"{self.label}{number}".encode()
                    channel.basic_publish("", self.queue, body, pika.BasicProperties(delivery_mode=2))
                    self.confirmed.append(body)


def vhost_row(broker, vhost):
    row = broker.get("vhosts", vhost, query="disable_stats=true")
    return {name: row.get(name) for name in ("tracing", "description", "tags", "default_queue_type")}


def ours(project):
    names = project.names("queues") | project.names("exchanges")
    return {name for name in names if name.startswith("rabbit-setup.move.")}


def in_the_gap(project, act, queue="q"):
    """A proxy that calls `act` while the queue is absent. If that returns true, the broker is cut off."""
    calls = []

    def interfere(request):
        if not calls and request.command == "PUT" and request.path.endswith(f"/{queue}"):
            calls.append(act())
        return any(calls) and request.answer(501)

    return Proxy(project.broker.node.http_port, interfere)


def apply_through(proxy, project, *flags):
    with proxy:
        return command("apply", project.path, "--url", proxy.url, "--yes", *flags)


def test_none_of_100_messages_a_second_is_lost_and_few_come_twice(each_project):
    project, settings = each_project, {"description": "ours", "tags": ["a"], "unroutable": True}
    project.write(queues={"q": {"type": "classic"}}, **settings).apply()
    before = vhost_row(project.broker, project.vhost)

    with LiveConsumer(project, "q") as consumer:
        with (
            Sender(project.broker, project.vhost, "q") as sender,
            Sender(project.broker, project.vhost, "none"),
        ):
            result = project.write(queues={"q": {"type": "quorum"}}, **settings).apply(*SWAP)
        eventually(lambda: set(consumer.bodies) >= set(sender.confirmed))

    assert ("the vhost is traced for a moment" in result.out, "loses-messages" in result.out) == (True, False)
    # Half a second's worth on a machine that is not busy, which benchmarks/swap.py measures.
    assert len(consumer.bodies) - len(set(consumer.bodies)) < len(sender.confirmed) / 3
    assert (vhost_row(project.broker, project.vhost), ours(project)) == (before, set())
    assert project.ready("unroutable") == 0


def test_a_message_that_comes_only_in_the_gap_arrives_whole(each_project):
    project = each_project
    project.write(queues={"q": {}}).apply()
    sent = {"content_type": "a/b", "priority": 3, "message_id": "m", "timestamp": 2**31 + 5, "reply_to": "r"}
    headers = {"ratio": 0.3, "nested": {"a": [1]}, "raw": b"\xff"}

    proxy = in_the_gap(project, lambda: project.publish("", "q", [b"\x00gap"], headers=headers, **sent))
    assert apply_through(proxy, project.write(queues={"q": {"arguments": {"x-team": "a"}}}), *MOVE).code == 0

    ((method, properties, body),) = project.broker.take_all(project.vhost, "q")
    assert (method.exchange, method.routing_key, body) == ("", "q", b"\x00gap")
    assert {name: getattr(properties, name) for name in sent} == sent
    assert properties.headers == {**headers, "rabbit-setup-exchange": ""}


def test_bindings_that_an_application_makes_just_before_the_delete_are_kept(project):
    project.write(queues={"q": {}}).apply()
    broker, vhost, keys = project.broker, project.vhost, []

    def bind_another(request):
        is_catching = request.command == "POST" and "amq.rabbitmq.trace" in request.path
        is_diverting = request.command == "DELETE" and "/amq.topic/q/q/" in request.path
        if (is_catching or is_diverting) and len(keys) < 4:
            keys.append(f"key{len(keys)}")
            broker.post("bindings", vhost, "e", "amq.topic", "q", "q", body={"routing_key": keys[-1]})

    project.write(queues={"q": {"arguments": {"x-team": "a"}}})
    result = apply_through(Proxy(broker.node.http_port, bind_another), project, *MOVE)

    bound = {row["routing_key"] for row in broker.get("queues", vhost, "q", "bindings") if row["source"]}
    assert (result.code, bound) == (0, {"key0", "key1", "key2", "key3"}), result.text


@pytest.mark.parametrize("was_traced", [False, True])
def test_the_run_after_a_kill_delivers_what_was_caught_and_ends_the_trace(project, was_traced):
    broker, vhost = project.broker, project.vhost
    project.write(queues={"q": {}, "other": {}}).apply()
    broker.put("vhosts", vhost, body={"tracing": was_traced})
    project.write(queues={"q": {"arguments": {"x-team": "a"}}})
    assert apply_through(in_the_gap(project, lambda: True), project, *MOVE).code == 3
    assert ("left-traced" in project.run("plan").err) != was_traced

    # Another run, in the same vhost, must not end the trace under the first.
    project.write(queues={"other": {"arguments": {"x-team": "a"}}}).apply(*MOVE)
    project.publish("", "q", [b"meanwhile"])
    project.write(queues={"q": {"arguments": {"x-team": "a"}}}).apply()

    assert (project.bodies("q"), ours(project)) == ([b"meanwhile"], set())
    assert vhost_row(broker, vhost)["tracing"] == was_traced


def test_a_catch_that_was_left_to_fill_up_is_reported_and_catches_again(project, monkeypatch):
    monkeypatch.setattr("rabbit_setup._transfers.replace.holding_queues.CATCH_BYTES", 5000)
    project.write(queues={"q": {}}).apply()
    project.write(queues={"q": {"arguments": {"x-team": "a"}}})
    cut = []

    def cut_off_at_the_delete(request):
        if request.command == "DELETE" and request.path.endswith("/q"):
            cut.append(request)
        return bool(cut) and request.answer(501)

    assert (
        apply_through(Proxy(project.broker.node.http_port, cut_off_at_the_delete), project, *MOVE).code == 3
    )
    for _ in range(20):
        project.publish("", "q", [b"x" * 1000])

    result = apply_through(in_the_gap(project, lambda: project.publish("", "q", [b"gap"])), project, *MOVE)

    assert (result.code, b"gap" in project.bodies("q")) == (0, True), result.text
    assert 'The catch for "q" was full' in result.err


def test_a_trace_that_is_all_that_was_left_is_ended_by_the_next_apply(project):
    broker, vhost = project.broker, project.vhost
    project.write(queues={"q": {}}).apply()
    record = json.dumps({"format": 1, "untraced": [broker.get("overview")["node"]]})
    broker.put(
        "exchanges",
        vhost,
        TRACE_RECORD,
        body={"type": "fanout", "arguments": {"x-rabbit-setup-trace": record}},
    )
    broker.put("vhosts", vhost, body={"tracing": True})

    project.apply()

    assert (vhost_row(broker, vhost)["tracing"], ours(project)) == (False, set())


def publish_until_counted(project, queue):
    """By name, until the plan knows. A busy broker's statistics can miss a lone publish."""
    sent = []

    def is_counted():
        sent.append(b"m")
        project.publish("", queue, [b"m"])
        return "loses-messages" in project.run("plan").out

    eventually(is_counted)
    return sent


def test_a_login_that_cannot_trace_is_told_only_where_something_publishes_by_name(project):
    project.write(queues={"q": {}, "other": {}}).apply()
    project.login("monitoring")
    project.write(queues={"q": {"arguments": {"x-team": "a"}}}).apply(*MOVE)

    project.write(queues={"q": {"arguments": {"x-team": "b"}}})
    publish_until_counted(project, "other")
    assert "is no administrator; apply with one" in project.refused(*MOVE)


def test_a_topic_permission_on_the_firehose_is_known_beforehand(each_broker, make_project):
    project = make_project(each_broker, "queues: {q: {}}")
    login = project.login("administrator")
    closed = {"exchange": "amq.rabbitmq.trace", "write": "", "read": "^deliver"}
    each_broker.put("topic-permissions", project.vhost, login, body=closed)

    project.write(queues={"q": {"arguments": {"x-team": "a"}}})
    sent = publish_until_counted(project, "q")
    assert 'does not cover the key "publish."' in project.refused(*MOVE)
    assert "is caught" not in project.apply(*MOVE, *allow("loses-messages")).text

    opened = {login: {"amq.rabbitmq.trace": {"write": "", "read": r"^publish\.$"}}}
    project.write(queues={"q": {"arguments": {"x-team": "b"}}}, topic_permissions=opened)
    assert "is caught" in project.apply(*MOVE, *allow("revokes-access")).text
    assert project.bodies("q") == sent


def test_a_topic_permission_that_refuses_a_binding_is_known_beforehand(project):
    def queue(key, **more):
        return {"q": {"bindings": [{"exchange": "amq.topic", "routing_key": key}], **more}}

    project.write(queues=queue("theirs")).apply()
    login = project.login("administrator")
    own = {"exchange": "amq.topic", "write": "", "read": r"^{vhost}\.{username}$"}
    project.broker.put("topic-permissions", project.vhost, login, body=own)

    project.write(queues=queue("theirs", arguments={"x-team": "a"}))
    assert 'lacks read on "theirs"' in project.refused(*MOVE)
    project.write(queues=queue("other"))
    assert 'lacks read on "other"' in project.refused()
    project.write(queues=queue(f"{project.vhost}.{login}")).apply()


@pytest.mark.long
def test_the_old_queue_of_a_rename_stays_until_its_deletion_is_allowed(project):
    project.write(queues={"old": {}}).apply()
    project.publish("", "old", [b"first"])
    project.write(queues={"new": {"renamed_from": "old"}}).apply(*MOVE)
    project.publish("", "old", [b"late"])
    project.apply()
    eventually(lambda: project.broker.get("exchanges", project.vhost, "amq.default").get("message_stats"))

    flag = f"loses-messages=queue/{project.vhost}/old"
    assert f"--allow {flag}" in project.apply(*allow("loses-messages")).err
    assert project.queue("old")
    eventually(lambda: project.apply(*allow(flag)) and project.queue("old") is None)

    # Celery publishes a retry to the exchange and key that the task came with.
    taken = project.broker.take_all(project.vhost, "new")
    assert [(m.exchange, m.routing_key, body) for m, _, body in taken] == [
        ("", "new", b"first"),
        ("", "new", b"late"),
    ]


class Poller(LiveConsumer):
    def run(self):
        while not self.stopping.wait(0.2) and not (self.only_once and self.subscriptions):
            with suppress(pika.exceptions.AMQPError), self.open_channel() as channel:
                self.subscriptions += 1
                while not self.stopping.is_set():
                    method, properties, body = channel.basic_get(self.queue)
                    self.handle(channel, method, properties, body) if method else self.stopping.wait(0.01)
                    if self.only_once and "x-team" in self.arguments():
                        break


@pytest.mark.long
@pytest.mark.parametrize("returns", [True, False])
def test_a_worker_that_polls_is_a_consumer(project, returns):
    project.write(queues={"q": {}}).apply()
    poller = Poller(project, "q", only_once=not returns)
    poller.arguments = lambda: (project.queue("q") or {}).get("arguments", ())

    with poller, Sender(project.broker, project.vhost, "q") as sender:
        eventually(lambda: "drops-consumers" in project.write(owns="all").run("plan", "--prune").out)
        project.write(queues={"q": {"arguments": {"x-team": "a"}}})
        result = project.run("apply", "--yes", *SWAP, "--wait", "25s" if returns else "12s")

    assert (result.code, "interrupts-consumers" in result.out) == (0 if returns else 3, True), result.text
    assert ("x-team" in project.queue("q")["arguments"]) == returns
    assert {*poller.bodies, *project.bodies("q")} >= set(sender.confirmed)


@pytest.fixture(scope="module", params=["4.2", pytest.param("3.13", marks=pytest.mark.soak)])
def nodes(request, start_broker):
    sandbox = start_broker("traced-cluster", request.param, nodes=3).sandbox
    yield [RealBroker(node, sandbox) for node in sandbox.nodes()]
    sandbox.down()


@pytest.mark.long
def test_every_node_is_traced_and_left_as_it_was_found(nodes, tmp_path, unique):
    project, turns = Project(tmp_path, nodes[0], unique), itertools.cycle(nodes)
    project.write(queues={"q": {}}).apply()

    def publish_on_each():
        for number, node in enumerate(nodes):
            node.publish(unique, "", "q", [b"%d" % number])

    def balance(request):
        if request.command == "PUT" and request.path.endswith("/q"):
            publish_on_each()
        status, body = request.forward(next(turns).node.http_port)
        # Behind a balancer, the nodes' own ports are out of reach.
        return request.answer(status, body.replace(b'"protocol":"http"', b'"protocol":"hidden"'))

    project.write(queues={"q": {"arguments": {"x-team": "a"}}})
    result = apply_through(Proxy(0, balance), project, *MOVE, "--amqp-url", nodes[0].node.amqp_url)
    assert (result.code, sorted(project.bodies("q"))) == (0, [b"0", b"1", b"2"]), result.text
    assert [vhost_row(node, unique)["tracing"] for node in nodes] == [False] * 3

    nodes[1].put("vhosts", unique, body={"tracing": True})
    project.write(queues={"q": {"arguments": {"x-team": "b"}}})
    result = apply_through(in_the_gap(project, publish_on_each), project, *MOVE)
    assert (result.code, sorted(project.bodies("q"))) == (0, [b"0", b"1", b"2"]), result.text
    assert [vhost_row(node, unique)["tracing"] for node in nodes] == [False, True, False]

    def hide_ports(request):
        status, body = request.forward()
        return request.answer(status, body.replace(b'"protocol":"http"', b'"protocol":"hidden"'))

    project.write(queues={"q": {"arguments": {"x-team": "c"}}})
    eventually(lambda: nodes[0].get("exchanges", unique, "amq.default").get("message_stats"))
    result = apply_through(Proxy(nodes[0].node.http_port, hide_ports), project, *MOVE)
    assert (result.code, "is out of reach" in result.err, "loses-messages" in result.err) == (1, True, True)


DEAD_LETTERS = {"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "default.XQ"}}
FRAMEWORKS = {
    "celery": (
        {"celery": {}},
        ["-m", "celery", "-q", "-A", "celery_load_app", "worker", "-P", "solo"],
        ["celery_load_app.py"],
    ),
    "dramatiq": (
        {
            "default": DEAD_LETTERS,
            "default.DQ": DEAD_LETTERS,
            "default.XQ": {"arguments": {"x-message-ttl": "7d"}},
        },
        ["dramatiq_load_app.py", "work"],
        ["dramatiq_load_app.py", "send"],
    ),
}


def become_quorum_under(framework, brokers, tmp_path, vhost):
    """The worker is on the first node, and the sender on the last."""
    queues, *programs = FRAMEWORKS[framework]
    project = Project(tmp_path, brokers[0], vhost)

    def write(default):
        return project.write(default_queue_type=default, queue_defaults={"declared_by": "app"}, queues=queues)

    write("classic").apply()
    with ExitStack() as stack:
        worker, sender = (
            stack.enter_context(
                running(
                    [sys.executable, *program],
                    tmp_path / role,
                    BROKER_URL=node.amqp_url(vhost),
                    BROKER_RELEASE=node.release,
                )
            )
            for role, program, node in zip(
                ("worker", "sender"), programs, (brokers[0], brokers[-1]), strict=True
            )
        )
        eventually(lambda: len(worker.handled()) > 200 and consumers(project, next(iter(queues))))
        result = write("quorum").apply(*allow("moves-messages", "interrupts-consumers"))
        sent = sender.handled()
        eventually(lambda: worker.handled() >= sent)
        runs = Counter(worker.output.read_bytes().splitlines())
    print(f"{framework}: {len(sent)} tasks, {runs.total() - len(runs)} run twice")

    assert ({project.queue(name)["type"] for name in queues}, "loses-messages" in result.out) == (
        {"quorum"},
        False,
    )
    if framework == "dramatiq":
        failed = {json.loads(body)["args"][0] for body in project.bodies("default.XQ")}
        assert failed >= {number for number in map(int, sent) if number % 25 == 1}


@pytest.mark.long
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_task_runs_while_the_queues_become_quorum(framework, each_broker, vhost, tmp_path):
    become_quorum_under(framework, [each_broker], tmp_path, vhost)


@pytest.mark.soak
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_and_on_three_nodes(framework, nodes, unique, tmp_path):
    become_quorum_under(framework, nodes, tmp_path, unique)
