"""Many objects are created together."""

import socket
from dataclasses import replace

from rabbit_setup._apply import bulk
from rabbit_setup._management.journal import Journal
from rabbit_setup._management.session import Session
from tests.support.proxy import Proxy


def test_many_objects_are_imported_together_and_come_out_as_single_ones_do(each_project):
    project, arguments = each_project, {"float": 1.0, "flag": True, "nested": {"é": [1, "2"]}}
    project.write(default_queue_type="quorum").apply()
    bindings = [{"exchange": "amq.headers", "routing_key": "a/%é", "arguments": arguments}]
    queues = {f"q/é{n}": {"type": "classic", "arguments": arguments, "bindings": bindings} for n in range(60)}
    exchanges = {f"x{n}": {"type": "topic", "internal": True, "auto_delete": True} for n in range(60)}

    with Proxy(project.broker.node.http_port) as proxy:
        project.url = proxy.url
        project.write(exchanges=exchanges, queues={**queues, "untyped": {}}).apply()

    assert len(proxy.writes) == 3
    assert (project.queue("untyped")["type"], len(project.bindings())) == ("quorum", 60)
    assert repr(project.queue("q/é0")["arguments"]["float"]) == "1.0"


def test_if_an_import_fails_the_objects_are_written_singly(project):
    with Proxy(project.broker.node.http_port, lambda r: "/definitions" in r.path and r.answer(413)) as proxy:
        project.url = proxy.url
        project.write(queues={f"q{n}": {} for n in range(60)}).apply()

    assert len(project.names("queues")) == 60


def many_bindings(project):
    """Returns those that only HTTP makes as they are declared."""
    plain = [{"exchange": "x", "routing_key": key} for key in ("", "é ~/%", *map(str, range(200)))]
    others = [{"exchange": "x", "arguments": {"n": 1}}, {"exchange": "x", "routing_key": "a\tb"}]
    exchanges = {"x": {"type": "topic"}, "next": {"type": "fanout", "bindings": plain[:2]}}
    project.write(exchanges=exchanges, queues={"q": {"bindings": plain + others}})
    return others


def bound_keys(project):
    rows = project.broker.get("bindings", project.vhost)
    return sorted((row["destination"], row["routing_key"]) for row in rows if row["source"])


BOUND = sorted(
    [("next", ""), ("next", "é ~/%"), *(("q", k) for k in ("", "", "é ~/%", "a\tb", *map(str, range(200))))]
)


def test_many_bindings_are_made_over_amqp(each_project, monkeypatch):
    monkeypatch.setattr(bulk, "_CONNECT_SECONDS", 60)
    others = many_bindings(each_project)
    with Proxy(each_project.broker.node.http_port) as proxy:
        each_project.url = proxy.url
        each_project.apply()

    assert [method for method, _ in proxy.writes].count("POST") == len(others)
    assert bound_keys(each_project) == BOUND


def test_many_bindings_need_no_amqp(project):
    many_bindings(project)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project.apply("--amqp-url", f"amqp://127.0.0.1:{silent.getsockname()[1]}", "--timeout", "1h")

    assert bound_keys(project) == BOUND


def test_many_bindings_need_few_channels(project):
    many_bindings(project)
    project.broker.put("vhosts", project.vhost)
    project.broker.put("user-limits", project.login("management"), "max-channels", body={"value": 2})

    project.apply("--amqp-url", f"amqp://127.0.0.1:{project.broker.node.amqp_port}")

    assert bound_keys(project) == BOUND


def test_no_binding_is_made_on_another_cluster_of_the_same_name(project, start_broker, monkeypatch):
    other = start_broker("shared", "3.13")
    other.put("vhosts", project.vhost)
    other.put("exchanges", project.vhost, "x", body={"type": "topic"})
    other.put("queues", project.vhost, "q", body={"durable": True})
    # Other tests use these brokers, so neither is renamed.
    read, name = Session.cluster.func, other.get("cluster-name")["name"]
    monkeypatch.setattr(Session.cluster, "func", lambda session: replace(read(session), name=name))
    monkeypatch.setattr(bulk, "_CONNECT_SECONDS", 60)
    many_bindings(project)

    project.apply("--amqp-url", other.node.amqp_url)

    assert bound_keys(project) == BOUND
    assert not other.get("exchanges", project.vhost, "x", "bindings", "source")
    other.delete("vhosts", project.vhost)


def test_an_interrupt_stops_the_bindings_that_are_waiting(project, monkeypatch):
    succeed = Journal.succeed

    def interrupt_at_a_binding(journal, key):
        if key.kind == "binding":
            raise KeyboardInterrupt
        succeed(journal, key)

    monkeypatch.setattr(Journal, "succeed", interrupt_at_a_binding)
    monkeypatch.setattr(bulk, "_CONNECT_SECONDS", 60)
    bindings = [{"exchange": "amq.direct", "routing_key": str(n)} for n in range(3000)]

    result = project.write(queues={"q": {"bindings": bindings}}).run("apply", "--yes")

    assert result.code == 3
    assert 0 < len(project.bindings()) < len(bindings)
