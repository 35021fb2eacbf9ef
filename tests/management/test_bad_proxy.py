"""Behind a proxy that misbehaves: a safe retry or a clear message, and never a false result."""

import itertools
import json
import math
import threading
import time

import pytest

import rabbit_setup
from rabbit_setup._generated.holding import Holding
from rabbit_setup._management import client, session
from rabbit_setup._model.resource import Key
from tests.support.plans import InstantClock
from tests.support.proxy import Proxy

HTML = b"<html><body>Please sign in</body></html>"
PASSING = {
    "drops the request": lambda request: request.drop(),
    "drops the answer": lambda request: request.forward() and request.drop(),
    "502": lambda request: request.answer(502, HTML),
    "502 after the write": lambda request: request.forward() and request.answer(502, HTML),
    "429": lambda request: request.answer(429),
}
LASTING = {
    **PASSING,
    "stalls": lambda request: time.sleep(6) or request.drop(),
    "HTML": lambda request: request.answer(200, HTML),
    "HTML 404": lambda request: request.answer(404, HTML),
    "JSON 404": lambda request: request.answer(404, b'{"error": "Object Not Found", "reason": "Not Found"}'),
}


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(client, "_BACKOFF_SECONDS", (0.01,) * 4)


def write(project, key):
    queues = {"q": {"bindings": [{"exchange": "amq.topic", "routing_key": ["kept", key]}]}}
    return project.write(owns="all", queues=queues)


@pytest.mark.parametrize("fault", PASSING)
def test_a_fault_on_the_first_try_of_every_request_is_ridden_out(project, fault):
    write(project, "old").apply()
    failed, lock = set(), threading.Lock()

    def once_each(request):
        identity = request.command, request.path, request.body
        with lock:
            is_first = identity not in failed
            failed.add(identity)
        return is_first and PASSING[fault](request)

    with Proxy(project.broker.node.http_port, once_each) as proxy:
        project.url = proxy.url
        write(project, "new").apply("--prune", "--allow", "interrupts-publishers")

    assert project.bindings() == {("amq.topic", "q", "kept"), ("amq.topic", "q", "new")}


@pytest.mark.parametrize("fault", LASTING)
def test_a_list_that_cannot_be_read_is_not_taken_for_empty(project, fault):
    write(project, "old").apply()

    with Proxy(project.broker.node.http_port, lambda r: "/queues" in r.path and LASTING[fault](r)) as proxy:
        project.url = proxy.url
        result = project.run("apply", "--yes", "--timeout", "5s")

    assert (result.code, result.out, proxy.writes) == (1, "", [])
    assert result.err.startswith("error: ") and "<html>" not in result.err


@pytest.mark.parametrize("fault", ["502", "stalls", "HTML", "says 201"])
def test_a_write_that_never_arrives_is_no_success(project, fault):
    write(project, "old").apply()
    faults = {**LASTING, "says 201": lambda request: request.answer(201)}

    with Proxy(project.broker.node.http_port, lambda r: r.command != "GET" and faults[fault](r)) as proxy:
        project.url = proxy.url
        result = write(project, "new").run("apply", "--yes", "--timeout", "5s")

    assert result.code == 3
    assert "Failed: 1\n  binding/" in result.err


def without_leader(project, times, queue="q"):
    """A proxy that says so many times that the queue has no leader."""
    failed = json.dumps({"status": "failed", "queues": [{"name": queue, "virtual_host": project.vhost}]})
    asked = itertools.count()

    def answer(request):
        is_failing = "elected-leaders" in request.path and next(asked) < times
        return is_failing and request.answer(503, failed.encode())

    return Proxy(project.broker.node.http_port, answer)


def test_an_election_is_not_taken_for_a_lost_queue(project):
    project.write(queues={"q": {"type": "quorum"}}).apply()

    with without_leader(project, times=3) as proxy:
        project.url = proxy.url

        assert project.plan()["diagnostics"] == []


def test_status_waits_for_no_election(project):
    project.write(queues={"q": {}}).set_up()
    inbox = Holding(Key("default", "queue", project.vhost, "q")).inbox.name
    project.broker.put("queues", project.vhost, inbox, body={"durable": True})

    with without_leader(project, math.inf, inbox) as proxy:
        project.url = proxy.url
        result = project.run("status")

    assert (result.code, sum("elected-leaders" in path for _, path in proxy.requests)) == (0, 1)


def test_each_run_of_one_broker_object_gives_an_election_its_time(project, monkeypatch):
    monkeypatch.setattr(session, "Clock", InstantClock)
    project.write(queues={"q": {"type": "quorum"}}).set_up()
    topology, checks = rabbit_setup.load(project.path), []

    with without_leader(project, math.inf) as proxy, rabbit_setup.Broker(proxy.url) as api:
        for _ in range(2):
            proxy.requests.clear()
            api.plan(topology)
            checks.append(sum("elected-leaders" in path for _, path in proxy.requests))

    assert checks[0] == checks[1] > 1


def test_a_new_quorum_queue_that_has_no_leader_is_no_success(project, monkeypatch):
    monkeypatch.setattr(session, "Clock", InstantClock)
    with without_leader(project, times=math.inf) as proxy:
        project.url = proxy.url
        result = project.write(queues={"q": {"type": "quorum"}}).run("apply", "--yes")

        assert (result.code, "it has no leader" in result.err) == (3, True)
        assert [found["rule"] for found in project.plan()["diagnostics"]] == ["queue-without-leader"]


def test_a_read_back_tolerates_a_node_that_lags(project):
    write(project, "old").apply()
    stale = []

    def lagging(request):
        if request.command == "GET" and "/bindings" in request.path:
            if not proxy.writes:
                stale[:] = [request.forward()] * 2
            elif stale:
                return request.answer(*stale.pop())
        return False

    with Proxy(project.broker.node.http_port, lagging) as proxy:
        project.url = proxy.url
        write(project, "new").apply()

    assert stale == []
