"""A binding with a void value, which asks only that a header is there."""

import json

from tests.support.project import allow

MOVE = allow("moves-messages")
PRESENT = {"x-match": "all", "tenant": None}
AS_TEXT = {"x-match": "all", "a-rather-long-header-name": "undefined", "n": 7, "on": True, "e": ""}


def write(project, name="q", arguments=PRESENT, exchange=None, **queue):
    bindings = [{"exchange": "in", "arguments": arguments}]
    exchanges = {"in": {"type": "headers", **(exchange or {})}}
    return project.write(owns="all", exchanges=exchanges, queues={name: {"bindings": bindings, **queue}})


def routed(project, queue):
    project.publish("in", "", [b"with"], headers={"tenant": "t7"})
    project.publish("in", "", [b"without"], headers={"other": "t7"})
    return project.bodies(queue)


def exported(project):
    vhost = project.cli("export --vhost", project.vhost).tree["vhosts"][project.vhost]
    return vhost["queues"]["q"]["bindings"]


def test_it_is_applied_exported_and_kept_through_every_change(each_project):
    project = each_project
    write(project).apply()
    assert routed(project, "q") == [b"with"]
    assert exported(project) == [{"exchange": "in", "arguments": PRESENT}]

    write(project, type="quorum").apply(*MOVE)
    assert routed(project, "q") == [b"with"]
    changed = {"arguments": {"note": "x"}}
    write(project, type="quorum", exchange=changed).apply(*allow("interrupts-publishers", "breaks-redeclare"))
    assert routed(project, "q") == [b"with"]
    write(project, "new", exchange=changed, renamed_from="q").apply(*MOVE)
    assert (routed(project, "new"), project.bodies("q")) == ([b"with"], [])


def test_it_is_told_from_the_word_that_the_broker_lists_it_as(each_project):
    project = each_project
    saved = project.path.with_name("plan.json")
    write(project).run("plan", "--out", saved)
    assert project.cli("apply --yes --plan", saved).code == 0
    assert routed(project, "q") == [b"with"]

    write(project, arguments=AS_TEXT).apply("--prune", *allow("interrupts-publishers"))
    assert routed(project, "q") == []
    assert exported(project) == [{"exchange": "in", "arguments": AS_TEXT}]


def test_a_null_routing_key_is_exported_as_none_at_all(project):
    project.write(queues={"q": {}}).apply()
    project.broker.post("bindings", project.vhost, "e", "amq.fanout", "q", "q", body={"routing_key": None})

    assert exported(project) == [{"exchange": "amq.fanout"}]


def test_routes_follow_it(offline):
    routes = [
        {"exchange": "in", "headers": {"tenant": "t7"}, "reaches": ["q"]},
        {"exchange": "in", "headers": {"other": "t7"}, "reaches": []},
    ]
    queues = {"q": {"bindings": [{"exchange": "in", "arguments": PRESENT}]}}
    result = offline.write(exchanges={"in": {"type": "headers"}}, queues=queues, routes=routes).cli("lint")

    assert result.code == 0, result.text


def test_definitions_that_no_broker_loads_are_not_written(offline):
    result = write(offline).cli("convert --to definitions", offline.path)

    assert (result.code, result.out) == (1, "")
    assert "cannot hold the null" in " ".join(result.err.split())


def test_it_is_read_from_the_definitions_that_a_broker_exports(offline):
    ends = {"vhost": "/", "source": "amq.headers", "destination": "q", "destination_type": "queue"}
    binding = {**ends, "arguments": {"x-match": "all", "tenant": "undefined"}}
    path = offline.path.with_name("definitions.json")
    path.write_text(json.dumps({"queues": [{"vhost": "/", "name": "q"}], "bindings": [binding]}))

    (read,) = offline.cli("convert", path).tree["vhosts"]["/"]["queues"]["q"]["bindings"]
    assert read["arguments"] == PRESENT
