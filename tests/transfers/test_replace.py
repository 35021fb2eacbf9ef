"""Replacing queues and exchanges on a live broker."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from rabbit_setup import Broker, PartialApplyError, RefusedError, load
from rabbit_setup._amqp import counts, requests
from rabbit_setup._transfers.replace import context, observing
from tests.support.brokers import eventually
from tests.support.commands import COMMAND
from tests.support.dying import doomed_apply
from tests.support.ladders import LivePublisher, await_count, preload, reject, rejections
from tests.support.project import Project, allow, command
from tests.support.proxy import Proxy

MOVE = allow("moves-messages")
FANOUT = {"x": {"type": "fanout"}}
BOUND = {"bindings": [{"exchange": "x"}]}


def with_queue(project, policies=None, **queue):
    return project.write(exchanges=FANOUT, queues={"q": {**BOUND, **queue}}, policies=policies or {})


def leftovers(project):
    sections = ("queues", "exchanges", "policies", "operator-policies")
    names = {name for section in sections for name in project.names(section)}
    return {name for name in names if name.startswith("rabbit-setup.move.")}


def apply_with_library(url, path):
    with Broker(url, timeout=120) as broker:
        broker.apply(broker.plan(load(path)), allow=["moves-messages"])
        assert broker.plan(load(path)).changes == ()


def die_at(url, paths, points):
    """The apply of each file dies after its own number of steps."""

    def exit_code(path, steps):
        return doomed_apply(url, path, steps, allow=["moves-messages", "interrupts-publishers"])

    with ThreadPoolExecutor(len(paths)) as pool:
        codes = list(pool.map(exit_code, paths, points))
    assert set(codes) == {-9, 0}, f"some runs must be killed, and the last must finish: {codes}"


def test_a_new_ttl_needs_consent_and_keeps_the_messages(each_project):
    project = each_project
    project.write(queues={"delayed": {"arguments": {"x-message-ttl": 300_000}}}).apply()
    bodies = [b"%d" % n for n in range(10)]
    project.publish("", "delayed", bodies)
    project.write(queues={"delayed": {"arguments": {"x-message-ttl": 600_000}}, "other": {}})

    text = project.refused()
    assert '-/+ queue "delayed"  # 10 messages, 0 consumers' in text
    assert "x-message-ttl = 300000 (5m) -> 600000 (10m)" in text
    flag = f"moves-messages=queue/{project.vhost}/delayed"
    assert f"--allow {flag}" in text
    project.refused(*allow(f"moves-messages=queue/{project.vhost}/other", "loses-messages"))

    project.apply(*allow(flag))
    assert project.queue("delayed")["arguments"]["x-message-ttl"] == 600_000
    # A consumer such as Celery publishes its retry to the exchange that the message came through.
    taken = project.broker.take_all(project.vhost, "delayed")
    assert [(method.exchange, body) for method, _, body in taken] == [("", body) for body in bodies]
    assert leftovers(project) == set()


def test_every_binding_returns_and_messages_keep_their_properties(each_project):
    project = each_project
    queue = {"bindings": [{"exchange": "x", "routing_key": ["a", "b"]}]}
    project.write(exchanges={"x": {"auto_delete": True}}, queues={"q": queue}).apply()
    project.broker.post("bindings", project.vhost, "e", "x", "q", "q", body={"routing_key": "by-app"})
    sent = {
        "content_type": "text/x",
        "correlation_id": "c",
        "expiration": "900000",
        "priority": 3,
        "message_id": "m",
    }
    project.publish(
        "x", "a", [b"\xff"], headers={"ratio": 0.3, "nested": {"a": [1]}}, user_id="guest", **sent
    )

    project.write(
        exchanges={"x": {"auto_delete": True}}, queues={"q": {**queue, "arguments": {"x-team": "a"}}}
    )
    project.apply(*MOVE)

    ((method, properties, body),) = project.broker.take_all(project.vhost, "q")
    assert (method.routing_key, body) == ("a", b"\xff")
    assert {name: getattr(properties, name) for name in sent} == sent
    ours = {"rabbit-setup-exchange": "x", "rabbit-setup-user-id": "guest"}
    assert properties.headers == {"ratio": 0.3, "nested": {"a": [1]}, **ours}
    for key in ("a", "b", "by-app"):
        project.publish("x", key, [key.encode()])
    assert project.bodies("q") == [b"a", b"b", b"by-app"]


def test_classic_to_quorum_and_back_under_a_live_publisher(each_project):
    project = each_project
    with_queue(project, type="classic").apply()
    bodies = preload(project, "x", "k", 1000)

    with LivePublisher(project, "x", "k") as publisher:
        for queue_type in ("quorum", "classic"):
            with_queue(project, type=queue_type).apply(*MOVE)
            assert project.queue("q")["type"] == queue_type

    received = project.bodies("q")
    assert received[:1000] == bodies
    assert set(received) == {*bodies, *publisher.confirmed}
    assert publisher.returned == 0


@pytest.mark.long
@pytest.mark.parametrize(
    "points",
    [
        pytest.param([3, 12, 18, 24, 999], id="some"),
        pytest.param([*range(1, 45), 999], id="all", marks=pytest.mark.soak),
    ],
)
def test_killed_and_rerun(each_project, tmp_path, points):
    project, names = each_project, [f"q{point}" for point in points]
    project.write(exchanges=FANOUT, queues={name: {**BOUND, "type": "classic"} for name in names}).apply()
    bodies = preload(project, "x", "k", 300)  # more than one batch of a hop
    paths = [tmp_path / f"{name}.yml" for name in names]

    with LivePublisher(project, "x", "k", pause=0.2) as publisher:
        for queue_type in ("quorum", "classic"):
            for name, path in zip(names, paths, strict=True):
                path.write_text(
                    json.dumps({"vhosts": {project.vhost: {"queues": {name: {**BOUND, "type": queue_type}}}}})
                )
            die_at(project.url, paths, points)

            project.write(exchanges=FANOUT, queues={name: {**BOUND, "type": queue_type} for name in names})
            assert (
                project.run("plan").out.count("A replacement is under way")
                == len([name for name in leftovers(project) if name.endswith(".in")])
                > 2
            )
            with ThreadPoolExecutor(len(paths)) as pool:
                list(pool.map(lambda path: apply_with_library(project.url, path), paths))
            assert {project.queue(name)["type"] for name in names} == {queue_type}
            assert leftovers(project) == set()

    assert publisher.returned == 0
    for name in names:
        assert set(project.bodies(name)) == {*bodies, *publisher.confirmed}, name


@pytest.mark.long
def test_the_broker_is_killed_half_way(each_own_broker, vhost, tmp_path):
    project = Project(tmp_path, each_own_broker, vhost)
    with_queue(project, type="classic").apply()
    bodies = preload(project, "x", "k", 1000)

    def backlog_is_full():
        backlogs = [name for name in project.names("queues") if name.endswith(".backlog")]
        return backlogs and project.ready(backlogs[0]) >= 1000

    with LivePublisher(project, "x", "k") as publisher, ThreadPoolExecutor(1) as pool:
        for queue_type in ("quorum", "classic"):
            with_queue(project, type=queue_type)
            applying = pool.submit(apply_with_library, project.url, project.path)
            eventually(backlog_is_full)
            project.broker.kill()
            with pytest.raises(PartialApplyError):
                applying.result()
            project.broker.start()
            project.apply()
            assert project.queue("q")["type"] == queue_type

    assert set(project.bodies("q")) >= {*bodies, *publisher.confirmed}
    assert leftovers(project) == set()


def test_attempts_and_steps_survive_in_work_wait_and_error_queues(each_project):
    project = each_project
    with_queue(project, type="classic", retry=["100ms", "1h"]).apply()
    project.publish("x", "key", [b"waiting"])
    reject(project, "q", 2)
    project.publish("x", "key", [b"parked"], expiration="1")
    await_count(project, "q.error", 1)
    project.publish("x", "key", [b"second attempt"])
    reject(project, "q", 1)
    await_count(project, "q", 1)
    for name in ("q.error", "q.retry.2.1h"):
        # Give the generated queues a difference, as an older hand-made ladder would have.
        taken, live = project.broker.take_all(project.vhost, name), project.queue(name)
        with project.broker.channel(project.vhost) as channel:
            channel.queue_delete(name)
            channel.queue_declare(name, durable=True, arguments={**live["arguments"], "x-team": "old"})
            for _, properties, body in taken:
                channel.basic_publish("", name, body, properties)

    with_queue(project, type="quorum", retry=["100ms", "1h"]).apply(*MOVE)

    assert project.bodies("q.error") == [b"parked"]
    ((_, method, properties, body),) = reject(project, "q", 1)
    assert (body, method.routing_key, properties.headers["rabbit-setup-failures"]) == (
        b"second attempt",
        "key",
        1,
    )
    await_count(project, "q.retry.2.1h", 2)
    attempts = {
        body: properties.headers["rabbit-setup-failures"] + rejections(properties, "q")
        for _, properties, body in project.broker.take_all(project.vhost, "q.retry.2.1h")
    }
    assert attempts == {b"waiting": 2, b"second attempt": 2}


def test_consumers_are_named_and_wait_lets_them_leave(project):
    with_queue(project).apply()
    with_queue(project, arguments={"x-team": "a"})
    parameters = pika.URLParameters(project.broker.amqp_url(project.vhost))
    parameters.client_properties = {"connection_name": "thumbnailer-7"}
    connection = pika.BlockingConnection(parameters)
    connection.channel().basic_consume("q", lambda *_: None)

    text = project.refused(*MOVE)
    assert 'has 1 consumer: "thumbnailer-7" of user "guest"' in text

    threading.Timer(3, connection.close).start()
    project.apply(*MOVE, "--wait", "2m")
    assert project.queue("q")["arguments"]["x-team"] == "a"


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_an_unacknowledged_message_stops_it_and_the_queue_stays_whole(project, queue_type):
    with_queue(project, type=queue_type).apply()
    project.publish("x", "k", [b"held", b"ready"])
    with_queue(project, type=queue_type, arguments={"x-team": "a"})

    with project.broker.channel(project.vhost) as channel:
        channel.basic_get("q")
        text = project.refused(*MOVE)

    assert ("1 consumer" if queue_type == "quorum" else "1 unacknowledged message") in text
    assert 'user "guest" at 127.0.0.1' in text

    await_count(project, "q", 2)
    assert sorted(project.bodies("q")) == [b"held", b"ready"]


def test_a_holding_queue_that_wrongly_counts_0_is_not_deleted(project, monkeypatch):
    with_queue(project).apply()
    bodies = preload(project, "x", "k", 20)
    lies = iter(range(12))

    def slow_to_answer(real):
        def count(connection, queue):
            is_wrong = queue.endswith(".backlog") and next(lies, None) is not None
            return requests.QueueCounts(0, 0) if is_wrong else real(connection, queue)

        return count

    for module in (observing, counts):
        monkeypatch.setattr(module, "sure_counts_on", slow_to_answer(module.sure_counts_on))
    with_queue(project, type="quorum").apply(*MOVE)

    assert project.bodies("q") == bodies


def test_a_second_apply_cannot_move_the_same_queue(project):
    with_queue(project).apply()
    with_queue(project, type="quorum")
    with project.broker.channel(project.vhost) as channel:
        channel.basic_consume("q", lambda *_: None)
        arguments = [*COMMAND, "apply", project.path, "--url", project.url, "--yes", *MOVE, "--wait", "5m"]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
            try:
                eventually(lambda: any(name.endswith(".lock") for name in project.names("queues")))
                assert "Another apply is moving" in project.refused(*MOVE)
            finally:
                first.kill()

    project.apply(*MOVE)


@pytest.mark.parametrize(
    "arguments",
    [{"x-max-length": 3}, {"x-max-length-bytes": 3}, {"x-message-ttl": 1000}, {"x-expires": 600_000}],
)
def test_a_new_limit_never_eats_the_backlog_in_silence(project, arguments):
    with_queue(project).apply()
    project.publish("x", "k", [b"m"] * 5)

    assert "--allow loses-messages" in with_queue(project, arguments=arguments).refused(*MOVE)
    assert project.ready("q") == 5


def test_a_limit_that_the_backlog_outgrows_meanwhile_undoes_the_replacement(project):
    with_queue(project).apply()
    project.publish("x", "k", [b"m"] * 2)
    with_queue(project, arguments={"x-max-length": 3})

    with Broker(project.url) as broker, ThreadPoolExecutor(1) as pool:
        applying = pool.submit(broker.apply, broker.plan(load(project.path)), allow=["moves-messages"])
        eventually(lambda: leftovers(project))
        project.publish("x", "k", [b"m"] * 3)
        with pytest.raises(PartialApplyError, match="max-length 3, but its backlog comes to"):
            applying.result()

    assert project.ready("q") >= 5
    assert (project.bindings(), leftovers(project)) == ({("x", "q", "")}, set())


def test_a_backlog_that_cannot_fit_is_refused_whatever_is_allowed(project):
    with_queue(project).apply()
    project.publish("x", "k", [b"m"] * 5)
    with_queue(project, arguments={"x-max-length": 3, "x-overflow": "reject-publish"})

    assert "refuses more than 3 messages" in project.refused(*MOVE, *allow("loses-messages"))


@pytest.mark.parametrize("section", ["policies", "operator_policies"])
def test_no_policy_trims_the_holding_queues(project, section):
    harsh = {
        section: {"others": {"pattern": "^(?!q$)", "apply_to": "queues", "definition": {"max-length": 1}}}
    }
    project.write(exchanges=FANOUT, queues={"q": BOUND}, **harsh).apply()
    bodies = preload(project, "x", "k", 50)

    project.write(exchanges=FANOUT, queues={"q": {**BOUND, "type": "quorum"}}, **harsh).apply(*MOVE)

    assert project.bodies("q") == bodies
    assert leftovers(project) == set()


@pytest.mark.parametrize(
    ("queue", "flags", "why"),
    [
        ({"type": "stream"}, [], "a stream cannot be drained"),
        ({"auto_delete": True}, [], "an auto-delete queue would vanish"),
        ({}, ["--amqp-url", "amqp://127.0.0.1:9"], "there is no AMQP access"),
    ],
)
def test_where_messages_cannot_be_carried_the_plan_says_why(project, queue, flags, why):
    with_queue(project, **queue).apply()
    project.broker.post("bindings", project.vhost, "e", "amq.topic", "q", "q", body={"routing_key": "by-app"})
    with_queue(project, **queue, arguments={"x-team": "a"})

    assert why in project.refused(*MOVE, *flags)

    project.apply(*allow("loses-messages", "drops-consumers"), *flags)
    assert project.bindings() == {("x", "q", ""), ("amq.topic", "q", "by-app")}


def test_an_amqp_address_of_another_cluster_is_not_relied_on(project, start_broker):
    other = start_broker("shared", "3.13")
    other.put("vhosts", project.vhost)
    with_queue(project).apply()

    text = with_queue(project, type="quorum").refused(*MOVE, "--amqp-url", other.node.amqp_url)

    assert "is the cluster" in text
    other.delete("vhosts", project.vhost)


def test_a_login_that_may_not_make_holding_queues_is_told_the_pattern(project):
    with_queue(project).apply()
    project.login("monitoring", pattern="^(q|x)$")

    assert r"Add ^rabbit-setup\.move\. to its" in with_queue(project, type="quorum").refused(*MOVE)


def test_an_exchange_gets_back_its_bindings_and_topic_permissions_even_if_killed(each_project, tmp_path):
    project, broker, vhost = each_project, each_project.broker, each_project.vhost
    names, user = [f"x{n}" for n in range(10)], f"{vhost}-u"
    project.write({"users": {user: {}}}, exchanges={name: {} for name in names}, queues={"q": {}}).apply()
    paths = [tmp_path / f"{name}.yml" for name in names]
    for name, path in zip(names, paths, strict=True):
        broker.put("exchanges", vhost, f"from-{name}", body={"type": "fanout", "auto_delete": True})
        broker.post("bindings", vhost, "e", f"from-{name}", "e", name)
        broker.post("bindings", vhost, "e", name, "q", "q", body={"routing_key": "a.*"})
        broker.put("topic-permissions", vhost, user, body={"exchange": name, "write": "^a", "read": "^b"})
        path.write_text(json.dumps({"vhosts": {vhost: {"exchanges": {name: {"type": "topic"}}}}}))
    bindings = project.bindings()

    die_at(project.url, paths, range(1, 11))
    project.write(exchanges={name: {"type": "topic"} for name in names}).apply(
        *allow("interrupts-publishers")
    )

    assert (project.bindings(), leftovers(project)) == (bindings, set())
    assert sorted(row["exchange"] for row in broker.get("topic-permissions", vhost, user)) == names
    for name in names:
        project.publish(f"from-{name}", "a.b", [b"m"])
    assert project.ready("q") == len(names)


def fail_to_declare_the_new_queue(project, status, body=b""):
    def interfere(request):
        is_new = request.command == "PUT" and request.path.endswith("/q") and b"x-team" in request.body
        return is_new and request.answer(status, body)

    with Proxy(project.broker.node.http_port, interfere) as proxy:
        return command("apply", project.path, "--url", proxy.url, "--yes", *MOVE)


def test_if_the_broker_refuses_the_new_queue_the_old_one_comes_back(project):
    with_queue(project).apply()
    bodies = preload(project, "x", "k", 20)
    before = project.definitions()
    with_queue(project, arguments={"x-team": "a"})

    result = fail_to_declare_the_new_queue(project, 400, b'{"error": "bad_request", "reason": "no"}')

    assert (result.code, project.definitions(), project.bodies("q")) == (3, before, bodies)


def test_a_limit_added_before_resuming_is_a_hazard_too(project):
    with_queue(project).apply()
    bodies = preload(project, "x", "k", 20)
    with_queue(project, arguments={"x-team": "a"})
    assert (fail_to_declare_the_new_queue(project, 501).code, project.queue("q")) == (3, None)

    assert "loses-messages" in with_queue(project, arguments={"x-max-length-bytes": 10}).refused()
    assert "it holds 20 messages" in with_queue(project, arguments={"x-max-length": 10}).refused()

    with_queue(project, arguments={"x-max-length": 20}).apply()
    assert project.bodies("q") == bodies


@pytest.mark.usefixtures("needs_4_3")
def test_messages_that_no_longer_fit_with_their_headers_wait_for_a_higher_limit(project):
    with_queue(project, arguments={"x-max-length-bytes": 1000}).apply()
    bodies = preload(project, "x", "k", 50)

    with_queue(project, type="quorum", arguments={"x-max-length-bytes": 1000})
    for _ in range(2):
        result = project.run("apply", "--yes", *MOVE)
        assert result.code == 3
        assert "the rest wait in holding queues" in result.err

    with_queue(project, type="quorum", arguments={"x-max-length-bytes": 100_000}).apply(*MOVE)
    assert sorted(project.bodies("q")) == sorted(bodies)


def test_arguments_are_checked_against_the_type_that_the_queue_will_keep(project):
    with_queue(project, type="quorum").apply()

    assert "x-max-priority" in with_queue(project, arguments={"x-max-priority": 5}).refused(*MOVE)


def test_the_holding_queues_must_fit_the_vhosts_limit(project):
    project.write(limits={"max-queues": 3}, queues={"q": {}}).apply()

    assert "needs 6 at once" in project.write(queues={"q": {"type": "quorum"}}).refused(*MOVE)


def test_bindings_that_do_not_fit_an_exchanges_new_type_must_be_pruned(project):
    def write(exchange_type, key):
        queues = {"q": {"bindings": [{"exchange": "x", "routing_key": key}]}}
        return project.write(owns="all", exchanges={"x": {"type": exchange_type}}, queues=queues)

    write("direct", "a").apply()

    assert "only a number" in write("x-consistent-hash", "1").refused(*allow("interrupts-publishers"))
    project.apply("--prune", *allow("interrupts-publishers"))
    assert project.bindings() == {("x", "q", "1")}


@pytest.mark.parametrize("section", ["exchanges", "queues"])
def test_a_binding_that_the_login_could_not_restore_stops_a_replacement(project, section):
    project.write(
        exchanges=FANOUT, queues={"q": {"bindings": [{"exchange": "amq.topic"}]}, "theirs": BOUND}
    ).apply()
    project.login("monitoring", pattern=r"^(q|x|rabbit-setup\.move\..*)$")
    changed = {"exchanges": {"x": {"type": "topic"}}, "queues": {"q": {"type": "quorum"}}}

    text = project.write(**{section: changed[section]}).refused(*MOVE, *allow("interrupts-publishers"))

    assert "could not restore binding/" in text


def test_a_backlog_that_builds_during_the_wait_meets_no_new_ttl(project):
    with_queue(project).apply()
    with_queue(project, arguments={"x-message-ttl": 1000})

    with Broker(project.url) as broker, ThreadPoolExecutor(1) as pool:
        with project.broker.channel(project.vhost) as channel:
            channel.basic_consume("q", lambda *_: None)
            applying = pool.submit(
                broker.apply, broker.plan(load(project.path)), allow=["moves-messages"], wait=120
            )
            eventually(lambda: len(project.names("queues")) > 1)
            project.publish("x", "k", [b"m"] * 20)
        with pytest.raises(RefusedError, match="loses-messages"):
            applying.result()

    assert project.ready("q") == 20


def test_a_queue_that_dead_letters_to_it_by_name_is_a_hazard(project):
    wait = {
        "arguments": {"x-message-ttl": "1h", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
    }
    project.write(queues={"q": {}, "wait": wait}).apply()
    project.publish("", "wait", [b"m"])

    assert '"wait" may dead-letter' in project.write(queues={"q": {"type": "quorum"}, "wait": wait}).refused(
        *MOVE
    )
    assert "loses-messages" in project.write(owns="all", queues={"wait": wait}).refused("--prune")


def test_queues_under_a_policy_never_wait_for_each_other(project, monkeypatch):
    # With one write at a time, a few queues contend as a hundred do on a busy machine.
    monkeypatch.setattr(context, "PARALLEL_WRITES", 1)
    policies = {"ttl": {"pattern": ".*", "definition": {"message-ttl": 600_000}}}
    names = [f"q{number}" for number in range(6)]

    def write(queue_type):
        queues = {name: {**BOUND, "type": queue_type} for name in names}
        return project.write(exchanges=FANOUT, queues=queues, policies=policies)

    write("classic").apply()
    project.publish("x", "", [b"kept"])
    write("quorum").apply(*MOVE)
    assert [project.broker.ready(project.vhost, name) for name in names] == [1] * len(names)
