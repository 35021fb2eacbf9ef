"""Plan and apply tell the truth about a real broker."""

import base64
import hashlib
import os
from pathlib import Path

import pytest

from rabbit_setup import Broker, PartialApplyError, RefusedError, load
from tests.support.project import Project, allow, command
from tests.support.proxy import Proxy

BOUND = {"bindings": [{"exchange": "x", "routing_key": "k"}]}


def test_a_changed_exchange_type_is_a_replacement_that_lists_its_bindings(each_project):
    project = each_project
    project.write(exchanges={"x": {"type": "direct"}}, queues={"q": BOUND}).apply()
    project.write(exchanges={"x": {"type": "topic"}}, queues={"q": BOUND})

    text = project.refused()

    assert '-/+ exchange "x"' in text
    assert 'type = "direct" -> "topic"' in text
    assert '"x" -> "q" on "k"' in text
    assert f"--allow interrupts-publishers=exchange/{project.vhost}/x" in text


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("x-consumer-timeout", 60_000, 120_000),
        ("x-team", "a", "b"),
        ("x-n", 1, True),
        ("x-n", 1, 1.0),
        ("__n", 1, "1"),
    ],
)
def test_an_argument_that_the_broker_does_not_check_is_still_a_difference(project, name, old, new):
    # From RabbitMQ 4.3, only a quorum queue takes a consumer timeout.
    queue = {"type": "quorum"} if project.broker.version >= (4, 3) else {}
    project.write(queues={"q": {**queue, "arguments": {name: old}}}).apply()
    project.write(queues={"q": {**queue, "arguments": {name: new}}})

    (field,) = project.changes()["replace", "queue", "q"]["fields"]

    assert repr(field) == repr({"path": ["arguments", name], "before": old, "after": new})


def test_drift_is_named_and_repaired(project):
    project.write(exchanges={"x": {}}, queues={"q": BOUND}).apply()
    project.broker.delete("queues", project.vhost, "q")
    project.broker.put("queues", project.vhost, "by-hand", body={"durable": True})

    result = project.run("plan", "--detailed-exitcode")

    assert result.code == 2
    assert '+ queue "q"' in result.out
    assert f"queue/{project.vhost}/by-hand" in result.out
    project.apply()
    assert project.bindings() == {("x", "q", "k")}
    assert project.names("queues") == {"q", "by-hand"}
    assert project.run("plan", "--detailed-exitcode").code == 0


def test_a_queue_with_no_type_follows_its_vhost(each_project):
    project, plain = each_project, f"{each_project.vhost}-plain"
    root = {"vhosts": {plain: {"queues": {"q": None}}}}

    project.write(
        root, default_queue_type="quorum", queues={"q": None, "short": {"auto_delete": True}}
    ).apply()

    assert (project.queue("q")["type"], project.queue("short")["type"]) == ("quorum", "classic")
    assert project.broker.get("queues", plain, "q")["type"] == "classic"
    assert project.write(queues={"q": None}).plan()["changes"] == []


def test_a_changed_password_is_one_change_and_is_never_printed(each_project, monkeypatch):
    project, user = each_project, f"{each_project.vhost}-u"
    root = {"users": {user: {"password": "${PASSWORD}", "tags": ["management"]}}}
    monkeypatch.setenv("PASSWORD", "first-é")
    project.write(root, permissions={user: {"read": "^a"}}).apply()
    monkeypatch.setenv("PASSWORD", "second-é")

    assert list(project.changes()) == [("update", "user", user)]
    assert "second" not in project.apply().text

    assert project.broker.request("GET", "whoami", login=f"{user}:second-é")["tags"] == ["management"]
    assert project.broker.get("permissions", project.vhost, user)["read"] == "^a"


def test_an_unset_secret_stops_only_the_write_that_needs_it(project, monkeypatch):
    user = f"{project.vhost}-u"
    project.write({"users": {user: {"password": "${PASSWORD}"}}})
    assert ("create", "user", user) in project.changes()
    assert "needs PASSWORD" in project.refused()

    monkeypatch.setenv("PASSWORD", "pw")
    project.apply()
    monkeypatch.delenv("PASSWORD")
    project.write({"users": {user: {"password": "${PASSWORD}", "tags": "management"}}})

    assert "not compared, since PASSWORD is not set" in project.apply().out
    assert project.broker.request("GET", "whoami", login=f"{user}:pw")["name"] == user


def test_a_hash_of_another_algorithm_is_checked_with_that_algorithm(project):
    user = f"{project.vhost}-u"
    stored = base64.b64encode(b"salt" + hashlib.sha512(b"saltpw").digest()).decode()
    project.write(
        {"users": {user: {"password_hash": stored, "hashing_algorithm": "sha512", "tags": "management"}}}
    )
    project.apply()

    assert project.broker.request("GET", "whoami", login=f"{user}:pw")["name"] == user
    assert project.write({"users": {user: {"password": "pw"}}}).changes() == {}
    assert project.write({"users": {user: {"password": stored}}}).changes() != {}


def test_requests_do_not_grow_with_queues_and_foreign_bindings_are_one_line(project):
    def requests_of_a_plan():
        with Proxy(project.broker.node.http_port) as proxy:
            result = command("plan", project.path, "--url", proxy.url)
        assert "No changes" in result.out
        return len(proxy.requests), result.out

    project.write(exchanges={"x": {}}, queues={"q0": BOUND}).apply()
    few, _ = requests_of_a_plan()
    project.write(exchanges={"x": {}}, queues={f"q{n}": BOUND for n in range(90)}).apply()
    foreign = [
        {
            "source": "x",
            "destination": f"q{n % 90}",
            "destination_type": "queue",
            "routing_key": f"app.{n}",
            "arguments": {},
        }
        for n in range(5000)
    ]
    project.broker.post("definitions", project.vhost, body={"bindings": foreign})

    many, text = requests_of_a_plan()

    assert many == few
    assert text.splitlines()[0] == "Unmanaged, and left alone: 5,000 bindings."
    assert len(text.splitlines()) == 4
    project.apply()
    assert len(project.bindings()) == 5090


@pytest.mark.parametrize(
    ("sections", "reason"),
    [
        ({"exchanges": {"x": {"type": "x-delayed-message"}}}, "no exchange type"),
        ({"queues": {"q": {"type": "quorum", "arguments": {"x-max-priority": 5}}}}, "x-max-priority"),
        ({"policies": {"p": {"pattern": "a", "definition": {"ha-mode": "all"}}}}, "ha-mode"),
        ({"queues": {"q": {"bindings": [{"exchange": "nowhere"}]}}}, "nowhere"),
        ({"permissions": {"nobody-at-all": {"read": ".*"}}}, "nobody-at-all"),
    ],
)
def test_what_the_broker_would_refuse_is_found_before_the_first_write(project, sections, reason):
    assert reason in project.write(**sections).refused()
    assert project.definitions() is None


def test_a_missing_plugin_is_found_before_the_first_write(project):
    def without_shovel(request):
        status, body = request.forward()
        return request.answer(status, body.replace(b'"rabbitmq_shovel"', b'"other"'))

    shovel = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
    with Proxy(project.broker.node.http_port, without_shovel) as proxy:
        project.url = proxy.url
        assert "enable rabbitmq_shovel" in project.write(parameters={"shovel": {"s": shovel}}).refused()
    assert proxy.writes == []


def test_without_a_terminal_apply_needs_yes(project):
    result = project.write(queues={"q": {}}).run("apply")

    assert (result.code, "--yes" in result.err, project.definitions()) == (1, True, None)


def test_a_failure_says_what_was_done_and_a_rerun_finishes(project):
    project.write().apply()
    login = project.login("management", pattern="^x$")
    project.write(exchanges={"x": {}}, queues={"q": BOUND})

    with Broker(project.url) as broker:
        plan = broker.plan(load(project.path))
        project.broker.put("exchanges", project.vhost, "unrelated", body={"type": "topic"})
        with pytest.raises(PartialApplyError) as caught:
            broker.apply(plan)
    assert caught.value.done == (f"exchange/{project.vhost}/x",)
    assert list(caught.value.failed) == [f"queue/{project.vhost}/q"]
    assert caught.value.not_done == (f"binding/{project.vhost}/x~queue~q~k",)

    project.broker.delete("exchanges", project.vhost, "x")
    result = project.run("apply", "--yes")
    assert result.code == 3
    assert all(word in result.err for word in ("Done: 1", "Not done: 1", "Failed: 1", "refused"))

    assert project.login("management") == login
    project.apply()
    assert project.bindings() == {("x", "q", "k")}


def test_the_library_refuses_a_plan_that_is_stale(project):
    project.write(queues={"q": {}})
    with Broker(project.url) as broker:
        plan = broker.plan(load(project.path))
        assert [(change.action, change.kind) for change in plan.changes] == [
            ("create", "vhost"),
            ("create", "queue"),
        ]
        broker.apply(plan)
        assert project.names("queues") == {"q"}
        assert broker.plan(load(project.path)).changes == ()
        with pytest.raises(RefusedError, match="has changed since"):
            broker.apply(plan)


def test_an_administrators_missing_permission_is_a_planned_change(each_project):
    project = each_project
    project.write().apply()
    login = project.login("administrator", pattern=None)
    assert project.changes() == {}

    project.write(queues={"q": {}})

    assert list(project.changes()) == [("create", "permission", login), ("create", "queue", "q")]
    project.apply()
    assert project.names("queues") == {"q"}


def test_an_administrators_narrow_permission_is_found_first(project):
    project.write().apply()
    project.login("administrator", pattern="^mine")

    assert 'lacks configure on "other"' in project.write(queues={"mine": {}, "other": {}}).refused()


def test_a_team_login_manages_its_own_vhost_and_no_more(each_project):
    project = each_project
    project.write().apply()
    other = f"{project.vhost}-other"
    project.broker.put("vhosts", other)
    project.login("management")
    policies = {"p": {"pattern": "^q$", "definition": {"max-length": 5}}}

    project.write(exchanges={"x": {}}, queues={"q": {**BOUND, "retry": ["1s"]}}).apply()

    assert "q.error" in project.names("queues")
    assert "policymaker" in project.write(policies=policies).refused()
    assert "may not read users" in project.write({"users": {f"{project.vhost}-u": {}}}).refused()
    assert f'no permission in the vhost "{other}"' in project.write({"vhosts": {other: {}}}).refused()
    assert "administrator" in project.write({"vhosts": {f"{other}-new": {}}}).refused()
    project.login("policymaker")
    project.write(policies=policies).apply()
    assert project.names("policies") == {"p"}


def test_a_change_to_the_logins_own_password_goes_last(project):
    project.write().apply()
    login = project.login("administrator")
    project.write({"users": {login: {"password": "new"}}}, exchanges={"x": {}}, queues={"q": BOUND})
    assert list(project.changes())[-1] == ("update", "user", login)

    assert project.run("apply", "--yes").code == 0

    assert project.bindings() == {("x", "q", "k")}
    assert project.broker.request("GET", "whoami", login=f"{login}:new")["name"] == login


def test_the_login_cannot_lock_itself_out_by_accident(project):
    project.write(queues={"q": {}}).apply()
    login = project.login("administrator")

    assert "revokes-access" in project.write({"users": {login: {"tags": []}}}).refused()
    assert "revokes-access" in project.write(permissions={login: {}}).refused()
    assert "revokes-access" in project.write({"users": {login: {"password_hash": "typo"}}}).refused()
    project.write({"owns": {"users": [login]}}, owns={"permissions": [login]}).apply("--prune")
    assert project.broker.get("permissions", project.vhost, login)["configure"] == ".*"

    project.write(permissions={login: {}}, queues={"new": {}}).apply(*allow("revokes-access"))
    assert "new" in project.names("queues")


def test_two_clusters_each_have_their_own_vhost_of_one_name(broker, start_broker, vhost, tmp_path):
    other = start_broker("shared", "3.13")
    path = tmp_path / "two.yml"
    path.write_text(f"""
        connections: {{eu: {{url: "{broker.url}"}}, us: {{host: 127.0.0.1, port: {other.node.http_port}}}}}
        users: {{{vhost}-u: {{}}}}
        vhosts:
          in-eu: {{name: {vhost}, connection: eu, queues: {{a: {{}}}}, permissions: {{{vhost}-u: {{}}}}}}
          in-us: {{name: {vhost}, connection: us, queues: {{b: {{}}}}}}
    """)
    assert command("plan", path, "--url", broker.url).code == 64
    narrowed = command("plan", path, "--connection", "us", "--format", "json").json()
    assert [change["address"] for change in narrowed["changes"]] == [
        f"us:vhost/{vhost}/{vhost}",
        f"us:queue/{vhost}/b",
    ]

    assert command("apply", path, "--yes").code == 0

    assert Project(tmp_path, broker, vhost).names("queues") == {"a"}
    assert Project(tmp_path, other, vhost).names("queues") == {"b"}
    assert broker.get("users", f"{vhost}-u") and not other.get("users", f"{vhost}-u")
    other.delete("vhosts", vhost)


def test_the_sandbox_skips_links_to_other_brokers(project, monkeypatch):
    monkeypatch.setenv("RABBIT_SETUP_URL", "http://127.0.0.1:9")
    inside = project.broker.amqp_url(project.vhost)
    upstreams = {
        "real": "amqp://127.0.0.1:9",
        "unset": "${UPSTREAM}",
        "mixed": [inside, "amqp://127.0.0.1:9"],
        "own": inside,
    }
    project.write(parameters={"federation-upstream": {name: {"uri": uri} for name, uri in upstreams.items()}})

    result = command("apply", project.path, "--sandbox", "--yes")

    assert result.code == 0
    assert result.out.count("Skipped, since it points outside the sandbox") == 3
    assert [
        row["name"] for row in project.broker.get("parameters", "federation-upstream", project.vhost)
    ] == ["own"]


@pytest.mark.skipif("RABBIT_SETUP_TEST_SAMPLES" not in os.environ, reason="needs the outside samples")
def test_a_file_of_the_original_tool_applies_unchanged(broker, tmp_path):
    path = Path(os.environ["RABBIT_SETUP_TEST_SAMPLES"], "rabbit-setup", "talk.yml")
    broker.delete("vhosts", "collector")

    assert command("apply", path, "--sandbox", "--yes").code == 0

    broker.publish("collector", "collector", "wrong", [b"lost?"])
    assert [body for _, _, body in broker.take_all("collector", "unroutable")] == [b"lost?"]
    exported = tmp_path / "exported.yml"
    exported.write_text(command("export", "--sandbox", "--vhost", "collector").out)
    for file in (path, exported):
        assert command("plan", file, "--sandbox", "--detailed-exitcode").code == 0
    broker.delete("vhosts", "collector")
