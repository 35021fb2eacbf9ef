"""A queue under replacement is one object, holding queues and all, to every rule and every command."""

import subprocess

import pytest

from rabbit_setup import Broker, load
from tests.support.brokers import eventually
from tests.support.ladders import preload
from tests.support.project import Project, allow, command
from tests.support.proxy import Proxy

MOVE = allow("moves-messages")


def write(project, exchange="topic", keys=("k",), policies=None, **queue):
    bindings = [{"exchange": "x", "routing_key": keys}]
    return project.write(
        owns="all",
        exchanges={"x": {"type": exchange}},
        queues={"q": {"bindings": bindings, **queue}},
        policies=policies or {},
    )


def stop_at(project, method, path_end, *flags):
    """Apply, with the broker out of reach from that request on."""
    cut = []

    def interfere(request):
        if request.command == method and request.path.partition("?")[0].endswith(path_end):
            cut.append(request)
        return bool(cut) and request.answer(501)

    with Proxy(project.broker.node.http_port, interfere) as proxy:
        assert command("apply", project.path, "--url", proxy.url, "--yes", *MOVE, *flags).code == 3


@pytest.fixture
def bodies(project):
    """The queue is deleted and not declared again, and these wait in its holding queue."""
    write(project, keys=["k", "spare"]).apply()
    bodies = preload(project, "x", "k", 100)
    stop_at(write(project, keys=["k", "spare"], arguments={"x-team": "a"}), "PUT", "/q")
    assert project.queue("q") is None
    return bodies


def test_messages_in_holding_count_for_every_policy_and_every_command(project, bodies):
    def policy(pattern, definition):
        return {"p": {"pattern": pattern, "apply_to": "queues", "definition": definition}}

    assert "holds 100 messages" in write(project, policies=policy("^q$", {"max-length": 10})).refused()
    for pattern in ("^q$", "^rabbit"):
        text = project.write(policies=policy(pattern, {"message-ttl": 100})).refused()
        assert 'message-ttl on "q", which holds 100 messages' in text

    (status,) = write(project).run("status", "--format", "json").json()["queues"]
    assert (status["exists"], status["ready"]) == (True, 100)
    exported = command("export", "--url", project.url, "--vhost", project.vhost).out
    assert ("spare" in exported, "rabbit-setup.move" in exported) == (True, False)
    assert "under way" in project.refused(*allow("loses-messages", "interrupts-publishers"), name="destroy")


def test_a_rollback_to_a_limit_counts_what_the_new_queue_has_got_since(project):
    write(project, arguments={"x-max-length": 10}).apply()
    stop_at(write(project), "DELETE", ".return")
    preload(project, "x", "k", 20)

    assert "the new max-length may discard" in write(project, arguments={"x-max-length": 10}).refused()


def test_a_message_that_reached_the_holding_queue_late_is_kept(project):
    write(project).apply()
    stop_at(write(project, arguments={"x-team": "a"}), "DELETE", ".return")
    project.publish("", holding_queue(project, ".in"), [b"late"])

    project.apply()

    assert project.bodies("q") == [b"late"]


def test_one_apply_finishes_it_while_it_replaces_the_exchange_and_prunes_a_binding(project, bodies):
    stop_at(write(project, "direct"), "PUT", "/q", *allow("interrupts-publishers"))
    project.publish("x", "k", [b"meanwhile"])

    project.apply("--prune", *allow("interrupts-publishers"))

    assert (project.bodies("q"), project.bindings()) == ([*bodies, b"meanwhile"], {("x", "q", "k")})


def test_an_exchange_and_its_binding_are_pruned_from_under_it(project, bodies):
    project.write(owns="all", queues={"q": {}}).apply("--prune", *allow("interrupts-publishers"))

    assert (project.bodies("q"), project.names("exchanges"), project.names("queues")) == (
        bodies,
        set(),
        {"q"},
    )


def test_a_half_replaced_exchange_outlives_a_queue_that_was_bound_to_it(project):
    write(project).apply()
    stop_at(write(project, "direct"), "PUT", "/x", *allow("interrupts-publishers"))
    project.broker.delete("queues", project.vhost, "q")

    project.write(exchanges={"x": {}}).apply()

    assert project.names("exchanges") == {"x"}


def test_a_refusal_for_an_alarm_comes_before_the_first_write(own_broker, vhost, tmp_path):
    project = Project(tmp_path, own_broker, vhost)
    write(project).apply()
    bodies = preload(project, "x", "k", 5)
    own_broker.ctl("set_vm_memory_high_watermark", "0.00001")
    try:
        eventually(lambda: "broker-alarm" in write(project, type="quorum").run("plan").err)
        assert "blocks publishers (memory on" in project.refused(*MOVE)
    finally:
        own_broker.ctl("set_vm_memory_high_watermark", "0.6")
    assert project.bodies("q") == bodies


def lose_leader(project, name):
    """As a crash in its first moments leaves a quorum queue: listed, with nobody to answer."""
    find = f'rabbit_amqqueue:lookup(rabbit_misc:r(<<"{project.vhost}">>, queue, <<"{name}">>))'
    try:
        project.broker.ctl(
            "eval", f"{{ok, Q}} = {find}, ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q))."
        )
    except subprocess.CalledProcessError as error:
        pytest.fail(error.stderr)


def holding_queue(project, role):
    return next(name for name in project.names("queues") if name.endswith(role))


@pytest.mark.long
def test_holding_queues_with_no_leader_are_made_again_if_they_hold_nothing(each_project):
    project = each_project
    write(project).apply()
    bodies = preload(project, "x", "k", 5)
    stop_at(write(project, arguments={"x-team": "a"}), "PUT", ".return")
    lose_leader(project, holding_queue(project, ".in"))

    with Broker(project.url, timeout=20) as broker:
        broker.apply(broker.plan(load(project.path)))

    assert (project.bodies("q"), project.names("queues")) == (bodies, {"q"})


def test_a_holding_queue_with_messages_and_no_leader_is_named_before_any_write(project, bodies):
    lose_leader(project, holding_queue(project, ".backlog"))

    assert "which has no leader. Bring its nodes back" in project.refused()


def test_a_new_queue_with_no_leader_is_declared_again(project):
    write(project).apply()
    bodies = preload(project, "x", "k", 5)
    stop_at(write(project, type="quorum"), "POST", ".return/q/q")
    lose_leader(project, "q")

    with Broker(project.url, timeout=10) as broker:
        broker.apply(broker.plan(load(project.path)))

    assert project.bodies("q") == bodies
