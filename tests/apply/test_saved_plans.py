"""`plan --out` and `apply --plan`."""

import json

import pytest

import rabbit_setup
from rabbit_setup._generated.holding import MARKER, unfinished
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._plan.plans import parse_saved_plan
from tests.support.commands import ROOT
from tests.support.project import allow, command

FIXTURES = ROOT / "tests" / "fixtures"
POLICY = {"pattern": "^none$", "definition": {"max-length": 5}}


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "plan.json"


def apply_saved(project, saved, *flags):
    return command("apply", "--plan", saved, "--url", project.url, "--yes", *flags)


def test_a_saved_plan_holds_references_and_applies_without_the_files(project, saved, monkeypatch):
    user = f"{project.vhost}-u"
    root = {
        "variables": {"port": 9},
        "connections": {
            "default": {"host": "127.0.0.1", "port": project.broker.node.http_port, "password": "${LOGIN}"}
        },
        "users": {user: {"password": "${PASSWORD}", "tags": "management"}},
    }
    upstream = {"federation-upstream": {"up": {"uri": "amqp://u:${PASSWORD}@127.0.0.1:${port}"}}}
    project.write(root, queues={"q": {"retry": ["1s"]}}, parameters=upstream)
    monkeypatch.setenv("LOGIN", "guest")
    assert command("plan", project.path, "--out", saved, "--var", "PASSWORD=at-plan-time").code == 0
    assert "at-plan-time" not in saved.read_text()
    project.path.rename(project.path.with_suffix(".moved"))

    assert "needs PASSWORD" in command("apply", "--plan", saved, "--yes").err
    assert command("apply", "--plan", saved, "--yes", "--var", "PASSWORD=p@ss/word").code == 0

    assert project.names("queues") == {"q", "q.error", "q.retry.1.1s"}
    assert project.broker.request("GET", "whoami", login=f"{user}:p@ss/word")["name"] == user
    live = project.broker.get("parameters", "federation-upstream", project.vhost, "up")
    assert live["value"]["uri"] == "amqp://u:p%40ss%2Fword@127.0.0.1:9"


@pytest.mark.parametrize("password", ["written", "${UNSET:-written}", "${in_file}", "half-${HOME}"])
def test_a_secret_written_in_the_files_is_refused(project, saved, password):
    project.write(
        {"variables": {"in_file": "written"}, "users": {f"{project.vhost}-u": {"password": password}}}
    )

    result = project.run("plan", "--out", saved)

    assert (result.code, "Move it into a variable" in result.err, saved.exists()) == (1, True, False)


@pytest.mark.parametrize(("drifted", "code"), [("p", 1), ("unrelated", 0)])
def test_only_drift_in_what_the_plan_touches_voids_it(project, saved, drifted, code):
    project.write(policies={"p": POLICY}).apply()
    project.write(policies={"p": {**POLICY, "priority": 2}}, queues={"q": {}}).run("plan", "--out", saved)
    project.broker.put("policies", project.vhost, drifted, body={**POLICY, "priority": 9})

    result = apply_saved(project, saved)

    assert result.code == code, result.text
    assert project.names("queues") == (set() if code else {"q"})


def test_a_plan_is_tied_to_its_cluster(project, saved, start_broker):
    other = start_broker("shared", "3.13")
    project.write().run("plan", "--out", saved)

    result = command("apply", "--plan", saved, "--url", other.url, "--yes")

    assert (result.code, "another cluster" in result.err, other.get("vhosts", project.vhost)) == (
        1,
        True,
        None,
    )
    assert command("apply", "--plan", saved, "--yes").code == 64


def test_a_saved_plan_replaces_and_prunes_under_the_same_guards(project, saved):
    old = {"q": {"bindings": [{"exchange": "amq.topic", "routing_key": "old"}]}, "gone": {}}
    project.write(queues=old).apply()
    project.publish("amq.topic", "old", [b"m"])
    project.write(owns="all", queues={"q": {"type": "quorum"}}).run("plan", "--prune", "--out", saved)
    assert "--allow moves-messages" in apply_saved(project, saved).err

    result = apply_saved(project, saved, *allow("moves-messages", "interrupts-publishers"))

    assert result.code == 0, result.text
    assert (project.names("queues"), project.bindings(), project.bodies("q")) == ({"q"}, set(), [b"m"])


def test_format_1_opens_whole():
    plan = parse_saved_plan(
        (FIXTURES / "plan-format-1.json").read_bytes(), {"PASSWORD": "pw", "MQ_PASSWORD": "x"}
    )

    steps = {(step.action, step.key.kind, step.key.name): step for step in plan.changeset.steps}
    assert {action for action, _, _ in steps} == {"create", "update", "replace", "delete"}
    assert steps["create", "user", "mailer"].after["password"].value == "pw"
    assert steps["replace", "queue", "orders"].hazards[0].name == "moves-messages"
    assert steps["replace", "queue", "orders"].method == "move"
    assert plan.connections["default"].settings["password"].value == "x"
    live = {"type": "classic", "durable": True, "auto_delete": False, "arguments": {}}
    replacement = steps["replace", "queue", "orders"]
    assert plan.is_unchanged(replacement, Resource(replacement.key, live))
    assert not plan.is_unchanged(replacement, Resource(replacement.key, {**live, "durable": False}))


def test_format_2_opens_whole():
    (step,) = parse_saved_plan((FIXTURES / "plan-format-2.json").read_bytes(), {}).changeset.steps

    assert (step.method, step.app_declares) == ("move", "with its type")
    assert {hazard.name: hazard.only_with for hazard in step.hazards} == {
        "moves-messages": None,
        "interrupts-consumers": "interrupts-consumers",
        "breaks-redeclare": None,
    }


def test_a_marker_of_format_1_is_resumed():
    inbox = Key("default", "queue", "shop", "rabbit-setup.move.e217bc6ec5a6c19e.in")
    marker = (FIXTURES / "move-marker-format-1.json").read_text()

    (found,) = unfinished({inbox: Resource(inbox, {"arguments": {MARKER: marker}})}).values()

    assert (found.was.key.name, found.was["type"], found.carries_messages) == ("orders", "classic", True)


def edited(change):
    document = json.loads((FIXTURES / "plan-format-1.json").read_text())
    change(document)
    return json.dumps(document).encode()


def with_half_a_name(kind, attributes):
    action, fingerprint = ("create", None) if attributes else ("delete", "0" * 32)
    step = {"action": action, "key": ["default", kind, "shop", "a"], "attributes": attributes}
    return edited(lambda plan: plan["steps"][0].update(step, secrets=[], fingerprint=fingerprint))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (lambda: b"vhosts: {}", "not JSON"),
        (lambda: b"[" * 100_000, "not JSON"),
        (lambda: b'{"format": 1, "changes": []}', "does not fit the schema"),
        (lambda: edited(lambda plan: plan.update(format=4)), "newer rabbit-setup"),
        (lambda: edited(lambda plan: plan["steps"][0].update(attributes=None)), "does not fit its kind"),
        (lambda: with_half_a_name("topic_permission", {"write": "", "read": ""}), "does not fit its kind"),
        (lambda: with_half_a_name("parameter", None), "does not fit its kind"),
        (lambda: with_half_a_name("binding", None), "does not fit its kind"),
        (lambda: with_half_a_name("no_such_kind", None), "does not fit its kind"),
        (lambda: edited(lambda plan: plan["steps"][0]["key"].__setitem__(0, "other")), "connection"),
    ],
)
def test_what_is_no_saved_plan_is_refused(data, reason):
    with pytest.raises(RefusedError, match=reason):
        parse_saved_plan(data(), {})


def test_a_planned_change_of_password_is_not_skipped_when_its_variable_is_unset(project, saved):
    project.write({"users": {f"{project.vhost}-u": {"password": "${PW}"}}}).run(
        "apply", "--yes", "--var", "PW=old"
    )
    project.run("plan", "--out", saved, "--var", "PW=new")

    result = apply_saved(project, saved)

    assert (result.code, "needs PW" in result.err) == (1, True)


def test_format_3_keeps_the_variables_that_the_environment_overrode():
    assert parse_saved_plan((FIXTURES / "plan-format-3.json").read_bytes(), {}).changeset.overridden == (
        "LIMIT",
    )


def test_a_secret_among_a_queues_arguments_is_refused():
    document = json.loads((FIXTURES / "plan-format-3.json").read_text())
    secret = {"path": ["arguments", "x-a"], "was_set": True, "reference": "${PASSWORD}", "is_uri": False}
    document["steps"][0]["secrets"] = [secret]
    with pytest.raises(rabbit_setup.RefusedError, match="does not fit its kind"):
        parse_saved_plan(json.dumps(document).encode(), {"PASSWORD": "pw"})
