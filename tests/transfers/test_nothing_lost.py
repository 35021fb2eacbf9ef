"""A message is never put where it can be dropped, unless a consumer is there to take it."""

import signal
import time

import pika
import pytest

from rabbit_setup._management.counts import is_polled
from rabbit_setup._sandbox.sandbox import Sandbox
from tests.support.brokers import RealBroker, eventually
from tests.support.dying import applying
from tests.support.ladders import (
    DispatchingConsumer,
    LiveConsumer,
    LivePublisher,
    PollingConsumer,
    TransactionalPublisher,
    preload,
)
from tests.support.project import Project, allow
from tests.support.proxy import Proxy

MOVE = allow("moves-messages")
SWAP = allow("moves-messages", "interrupts-consumers", "breaks-redeclare")


def write(project, name="q", **queue):
    queues = {name: {"type": "classic", "bindings": [{"exchange": "x"}], **queue}}
    return project.write(exchanges={"x": {"type": "fanout"}}, queues=queues)


def fed_by_x(project):
    return {end for source, end, _ in project.bindings() if source == "x"}


def await_all(sent, *consumers):
    eventually(lambda: set(sent) <= {body for consumer in consumers for body in consumer.bodies})


def test_a_new_length_limit_whose_consumer_stays_away_is_taken_back(project):
    write(project).apply()
    bodies = preload(project, "x", "k", 1000)

    with (
        LiveConsumer(project, "q", 0.05, only_once=True) as consumer,
        LivePublisher(project, "x", "k") as live,
    ):
        result = write(project, arguments={"x-max-length": 300}).run("apply", "--yes", *SWAP, "--wait", "3s")

    assert (result.code, "The old queue is back" in result.err) == (3, True), result.text
    assert {*consumer.bodies, *project.bodies("q")} >= {*bodies, *live.confirmed}


@pytest.mark.long
@pytest.mark.parametrize("setting", ["x-message-ttl", "x-expires"])
def test_a_slow_deploy_leaves_the_old_consumers_at_work(project, setting):
    arguments = {setting: 5000}
    write(project, "a", arguments=arguments).set_up()

    with LiveConsumer(project, "a") as old, LiveConsumer(project, "b").trying() as new:
        new.queue = "not deployed yet"
        with LivePublisher(project, "x", "k") as live:
            write(project, "b", renamed_from="a", arguments=arguments)
            result = project.run("apply", "--yes", *MOVE, "--wait", "1s")
            assert (result.code, "keeps its bindings" in result.err) == (0, True), result.text
            time.sleep(6)
            assert fed_by_x(project) == {"a"}

            new.queue = "b"
            project.apply(*MOVE, "--wait", "20s")
        await_all(live.confirmed, old, new)

    assert (fed_by_x(project), live.returned) == ({"b"}, 0)


def test_a_rename_waits_where_no_counter_would_show_a_worker_that_polls(uncounted, vhost, tmp_path):
    project, ttl = Project(tmp_path, uncounted, vhost), {"x-message-ttl": 600_000}
    write(project, "a", arguments=ttl).apply()
    bodies = preload(project, "x", "k", 3)
    write(project, "b", renamed_from="a", arguments=ttl)

    assert "may poll the old queue unseen" in project.apply(*MOVE, "--wait", "1s").err
    assert (project.ready("b"), fed_by_x(project)) == (0, {"a"})

    project.apply(*allow("moves-messages", "loses-messages"))
    assert (project.bodies("b"), fed_by_x(project)) == (bodies, {"b"})


def test_a_replacement_is_a_hazard_where_no_counter_would_show_a_worker_that_polls(
    uncounted, vhost, tmp_path
):
    project, ttl = Project(tmp_path, uncounted, vhost), {"x-message-ttl": 600_000}
    write(project, arguments=ttl).apply()

    with PollingConsumer(project, "q"):
        eventually(lambda: uncounted.get("vhosts", vhost, "connections"))
        text = write(project, arguments={**ttl, "x-team": "a"}).refused(*MOVE)

    assert ("--allow loses-messages" in text, "a worker may poll it" in text) == (True, True), text


@pytest.mark.long
def test_a_rename_leaves_a_backlog_under_a_ttl_to_the_worker_that_polls_it(project):
    write(project, "a", arguments={"x-message-ttl": 600_000}).apply()
    preload(project, "x", "k", 500)

    with PollingConsumer(project, "a", 0.1):
        eventually(
            lambda: is_polled(project.broker.get("queues", project.vhost, "a").get("message_stats", {}))
        )
        write(project, "b", renamed_from="a").apply(*MOVE)

    assert (project.ready("a") > 0, project.ready("b"), fed_by_x(project)) == (True, 0, {"b"})


def test_a_queue_stays_if_a_dead_letter_falls_due_after_the_plan(project):
    wait = {
        "arguments": {"x-message-ttl": "1h", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
    }
    project.write(queues={"q": {"type": "classic"}, "wait": wait}).apply()

    def feed(request):
        if request.command == "PUT" and request.path.endswith(".backlog"):
            project.publish("", "wait", [b"m"])

    with Proxy(project.broker.node.http_port, feed) as proxy:
        project.url = proxy.url
        result = project.write(queues={"q": {"type": "quorum"}, "wait": wait}).run("apply", "--yes", *MOVE)

    assert '"wait" dead-letters to "q" by name' in result.err, result.text
    assert project.queue("q")["type"] == "classic"


def test_the_bindings_stay_until_a_small_backlog_has_shown_that_copies_are_handled(project):
    limit = {"x-max-length": 100}
    write(project, "b", arguments=limit, bindings=[]).apply()
    write(project, "a").apply()
    bodies = preload(project, "x", "k", 3)

    with DispatchingConsumer(project, "b"):
        write(project, "b", renamed_from="a", arguments=limit).run("apply", "--yes", *MOVE, "--wait", "1s")

    assert (project.ready("b") > 0, project.bodies("a"), fed_by_x(project)) == (True, bodies, {"a"})


@pytest.mark.long
def test_a_consumer_that_fails_on_copies_is_no_success_and_loses_none(project):
    write(project).apply()
    bodies = preload(project, "x", "k", 300)

    with DispatchingConsumer(project, "q", 0.05) as consumer, LivePublisher(project, "x", "k", 0.1) as live:
        result = write(project, type="quorum").run("apply", "--yes", *SWAP, "--wait", "8s")

    assert (result.code, "comes through another exchange" in result.err) == (3, True), result.text
    assert {*consumer.bodies, *project.bodies("q")} >= {*bodies, *live.confirmed}


@pytest.mark.long
def test_what_waits_behind_untaken_copies_does_not_expire_with_them(project):
    class Stalling(LiveConsumer):
        def handle(self, channel, method, properties, body):
            if method.exchange != "x" and self.pause:
                self.pause = 0
                self.stopping.wait(1.5)
                project.publish("", "q", [b"behind"])
                self.stopping.wait(6)
            super().handle(channel, method, properties, body)

    write(project).apply()
    bodies = preload(project, "x", "k", 300)

    with Stalling(project, "q", 0.1) as consumer:
        write(project, arguments={"x-message-ttl": 5000}).apply(*SWAP)
        await_all([*bodies, b"behind"], consumer)


def test_a_backlog_enters_a_shorter_queue_only_as_its_consumer_makes_room(project):
    write(project, "a").apply()
    bodies = preload(project, "x", "k", 1000)
    write(project, "b", renamed_from="a", arguments={"x-max-length": 500})

    with LiveConsumer(project, "not deployed yet").trying() as consumer:
        with LivePublisher(project, "x", "k") as live:
            project.apply(*MOVE, "--wait", "1s")
            assert (project.ready("b"), fed_by_x(project)) == (0, {"a"})
            consumer.queue = "b"
            project.apply(*MOVE)
        await_all([*bodies, *live.confirmed], consumer)

    assert fed_by_x(project) == {"b"}


@pytest.mark.long
def test_a_limit_that_never_bit_does_not_bite_in_the_refill(project):
    write(project, type="quorum", arguments={"x-max-length": 100}).apply()

    with LiveConsumer(project, "q", 0.005) as consumer:
        with LivePublisher(project, "x", "k") as live:
            write(project, arguments={"x-max-length": 100}).apply(*SWAP)
        await_all(live.confirmed, consumer)


def test_a_transaction_on_rabbitmq_3_is_a_hazard_that_names_its_client(start_broker, vhost, tmp_path):
    project = Project(tmp_path, start_broker("shared", "3.13"), vhost)
    write(project).apply()

    with TransactionalPublisher(project, "x", "k", pause=2):
        text = write(project, type="quorum").refused(*MOVE)

    assert ("--allow loses-messages" in text, "transaction" in text, '"ledger"' in text) == (True,) * 3, text
    project.broker.delete("vhosts", vhost)


def test_a_low_delivery_limit_is_one_hazard_for_every_move(project, tmp_path):
    low = {"type": "quorum", "arguments": {"x-delivery-limit": 2}}
    write(project, **low).apply()
    project.publish("x", "k", [b"m"])
    (tmp_path / "new").mkdir()
    elsewhere = write(Project(tmp_path / "new", project.broker, f"{project.vhost}-new")).set_up()

    texts = [
        write(project).refused(*MOVE),
        write(project, "b", renamed_from="q").refused(*MOVE),
        elsewhere.refused("--from", project.url, "--from-vhost", project.vhost, name="migrate"),
        project.cli("errors discard --yes --any-queue --queue q --vhost", project.vhost).text,
    ]

    for text in texts:
        assert "has a delivery limit of 2 and no dead-letter exchange" in text
        assert "--allow loses-messages" in text
    assert project.bodies("q") == [b"m"]


def test_priorities_that_the_queue_ignores_do_not_change_the_order(project):
    write(project).apply()
    sent = [(b"%d" % number, number % 10) for number in range(60)]
    project.send("x", [("k", body, pika.BasicProperties(priority=priority)) for body, priority in sent])

    write(project, arguments={"x-team": "a"}).apply(*MOVE)

    assert [(body, properties.priority) for _, properties, body in project.take("q")] == sent


def test_sigterm_says_what_is_half_done(project):
    write(project).apply()
    bodies = preload(project, "x", "k", 10)

    with applying(write(project, type="quorum"), *MOVE) as process:
        eventually(lambda: any(name.endswith(".backlog") for name in project.names("queues")))
        process.send_signal(signal.SIGTERM)
        errors = process.communicate()[1]

    assert (process.returncode, "half replaced" in errors) == (3, True), errors
    project.apply(*MOVE)
    assert project.bodies("q") == bodies


@pytest.fixture
def cluster(tmp_path):
    sandbox = Sandbox(tmp_path / "cluster")
    try:
        yield [RealBroker(node, None) for node in sandbox.up(nodes=3)]
    finally:
        sandbox.down()


@pytest.mark.long
@pytest.mark.server
def test_a_classic_queue_keeps_its_node_and_waits_for_it_if_it_dies(cluster, tmp_path):
    first, _, third = cluster
    node = third.get("overview")["node"]
    write(Project(tmp_path, third, "v")).apply()
    project = Project(tmp_path, first, "v")
    bodies = preload(project, "x", "k", 50)

    write(project, arguments={"x-team": "a"}).apply(*MOVE)
    assert project.queue("q")["node"] == node

    def kill_before_the_delete(request):
        if request.command == "DELETE" and request.path.endswith("/queues/v/q") and third.node.is_running():
            third.kill()

    with Proxy(first.node.http_port, kill_before_the_delete) as proxy:
        project.url = proxy.url
        result = write(project, arguments={"x-team": "b"}).run("apply", "--yes", *MOVE)

    assert (result.code, node in result.err) == (3, True), result.text
    assert [end.rpartition(".")[2] for end in fed_by_x(project)] == ["in"]
    project.publish("x", "k", [b"meanwhile"])
    third.start()
    project.url = first.url
    project.apply(*MOVE)
    # The killed node may not have written down its last acks, and then those messages come twice.
    assert list(dict.fromkeys(project.bodies("q"))) == [*bodies, b"meanwhile"]
    assert project.queue("q")["node"] == node
