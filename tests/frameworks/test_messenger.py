"""With the real Symfony Messenger."""

import time

import pytest
import yaml

from tests.support.brokers import eventually
from tests.support.php import SERIALIZERS, Messenger, dsn
from tests.support.project import allow

pytestmark = pytest.mark.parametrize("serializer", SERIALIZERS)
QUICKLY = {"max_retries": 2, "delay": 50}


def declare(project, defaults=None, root=None, messages=None, **sections):
    """Messenger's default layout. `messages` adds to the entry of that queue."""
    fanout = {"type": "fanout"}
    queues = {
        "messages": {"bindings": [{"exchange": "messages"}], **(messages or {})},
        "failed": {"bindings": [{"exchange": "failed"}]},
    }
    return project.write(
        root,
        **{
            "exchanges": {"messages": fanout, "failed": fanout},
            "queue_defaults": {"framework": "symfony-messenger", "error_queue": "failed", **(defaults or {})},
            "queues": queues,
            **sections,
        },
    )


def application(project, serializer, retry=QUICKLY, login="guest:guest", **options):
    transports = {
        "async": {"dsn": dsn(project, "messages", login), "retry_strategy": retry, "options": options},
        "failed": {"dsn": dsn(project, "failed", login)},
    }
    parking = {"failure_transport": "failed"} if retry["max_retries"] else {}
    return Messenger(project.path.parent, transports, serializer=serializer, **parking)


def errors(project, line, *words):
    return project.cli(f"errors {line}", *words, "--vhost", project.vhost)


def delay_queues(project):
    return {name for name in project.names("queues") if name.startswith("delay_")}


def test_export_drift_and_audit_pass_over_delay_queues(project, serializer):
    project.write().set_up()
    app = application(project, serializer)
    app.run("setup")
    app.send("async", ["later"], delay=20_000)

    exported = project.cli("export --vhost", project.vhost).tree
    vhost = exported["vhosts"][project.vhost]
    frameworks = {name: queue["framework"] for name, queue in vhost["queues"].items()}
    assert frameworks == {"messages": "symfony-messenger", "failed": "symfony-messenger"}
    project.path.write_text(yaml.safe_dump({"vhosts": {project.vhost: {**vhost, "owns": "all"}}}))
    app.send("async", ["later still"], delay=30_000)
    assert len(delay_queues(project)) == 2
    assert [change for change in project.changes("--prune") if change[1] != "permission"] == []
    drift = project.run("plan", "--drift")
    assert "delay" not in drift.text, drift.text

    audit = project.cli("audit --format json --rabbitmq 4.2 --vhost", project.vhost).text
    assert "can-become-quorum" in audit
    assert [word for word in ("short-expires", "error_queue", "delay_", '"delays') if word in audit] == []


def test_failures_are_listed_replayed_and_parked_again_with_least_privilege(project, serializer):
    worker, web = f"{project.vhost}-worker", f"{project.vhost}-web"
    declare(
        project,
        root={"users": {name: {"password": "secret"} for name in (worker, web)}},
        messages={"alerts": {"max_errors": 0, "max_error_age": "1h"}},
        permissions={worker: {"consume": ["messages"]}, web: {"publish": ["messages"]}},
    ).set_up()
    name = "it's \\0 é"
    application(project, serializer, login=f"{web}:secret").send("async", [name], failures=9, delay=10)
    app = application(project, serializer, login=f"{worker}:secret")
    with app.working("async"):
        project.await_ready("failed", 1)
        (shown,) = errors(project, "show --format json --queue failed").json()["messages"]
        assert (shown["cause"], shown["failed_queue"]) == ("App\\JobFailed", "messages")
        assert shown["exception_text"] == f'Cannot do "{name}"'
        listed = errors(project, "list --queue failed --exception JobFailed --type Job --newer-than 1m").out
        assert "App\\JobFailed  App\\Job " in listed

        by_day = errors(project, "list --queue failed --group-by day").out
        assert shown["parked_at"][:10] in by_day

        # Its delay queues still exist, and `x-death` names one.
        assert delay_queues(project)
        for attempts, to in ((6, ["--to", "messages"]), (9, [])):
            assert errors(project, "replay --yes --queue failed", *to).code == 0
            eventually(lambda: len(app.attempts()) == attempts and project.ready("failed"))  # noqa: B023
        eventually(lambda: "1 parked" in project.run("check").out)
        eventually(lambda: '"parked": 1' in project.run("status", "--format", "json").out)
        assert project.cli(f"errors replay {project.path} --yes --queue messages").code == 0
        eventually(lambda: app.handled() == [name])
    assert (len(app.attempts()), project.ready("failed")) == (10, 0)


def test_a_look_at_a_work_queue_needs_consent_and_takes_what_it_shows(project, serializer, tmp_path):
    declare(project).set_up()
    app = application(project, serializer)
    app.send("async", list("abcde"))
    for line in ("show --limit 1", "list", "export", "replay --yes"):
        refused = errors(project, f"{line} --queue messages")
        assert refused.code == 1
        assert "redelivered" in refused.text or "--any-queue" in refused.text
    assert "App\\Job" in errors(project, "show --queue messages --work-queue --limit 1").out
    assert [method.redelivered for method, _, _ in project.take("messages")] == [True, *[False] * 4]

    app.send("async", list("fg"))
    assert errors(project, "export --queue messages --work-queue -o", tmp_path / "backup").code == 0
    project.take("messages", 2)
    assert errors(project, "replay --yes --from-file", tmp_path / "backup").code == 0
    with app.working("async"):
        eventually(lambda: app.handled() == list("fg"))


def test_a_ladder_is_refused_until_messenger_s_own_retries_are_off(project, serializer):
    ladder = {"retry": ["50ms", "50ms"]}
    declare(project).set_up()
    assert "max_retries: 0" in declare(project, messages=ladder).refused()
    declare(project, messages={**ladder, "framework_retries": False}).apply()
    app = application(project, serializer, {"max_retries": 0})
    app.send("async", ["bad"], failures=99)
    app.send("async", ["once"], failures=1)
    with app.working("async"):
        project.await_ready("messages.error", 1)
    assert sorted(app.attempts()) == ["bad"] * 3 + ["once"] * 2


@pytest.mark.long
def test_the_move_to_quorum_loses_no_retry(project, serializer):
    web = f"{project.vhost}-web"

    def declare_for(queue, **sections):
        permissions = {project.vhost: {"consume": [queue]}, web: {"publish": ["messages"]}}
        users = {name: {"password": "secret"} for name in permissions}
        return declare(project, root={"users": users}, permissions=permissions, **sections)

    declare_for("messages", default_queue_type="classic").set_up()
    login = f"{project.vhost}:secret"
    retry = {"max_retries": 3, "delay": 2000, "multiplier": 1}
    application(project, serializer).run("setup")
    old = application(project, serializer, retry, login, auto_setup=False)
    new = application(project, serializer, retry, login, auto_setup=False, queues={"messages.v2": []})
    publisher = application(project, serializer, retry, f"{web}:secret", auto_setup=False)
    sent = []

    def send():
        names = [f"m{len(sent) + n}" for n in range(10)]
        publisher.send("async", names, failures=1)
        sent.extend(names)

    with old.working("async"):
        send()
        eventually(lambda: delay_queues(project))
        declare_for("messages", default_queue_type="quorum")
        changes = {change["name"]: change for change in project.plan()["changes"]}
        for name, reason in ((project.vhost, "delay queues vanish"), ("messages", "return to it by name")):
            assert "loses-messages" in changes[name]["hazards"]
            assert reason in str(changes[name])

        renamed = {"renamed_from": "messages", "type": "quorum", "bindings": [{"exchange": "messages"}]}
        queues = {"messages.v2": renamed, "failed": {"bindings": [{"exchange": "failed"}]}}
        declare_for("messages.v2", default_queue_type="classic", queues=queues)
        send()
        project.apply(*allow("moves-messages"))
        send()
    with new.working("async"):
        send()
        time.sleep(retry["delay"] / 1000)  # the last retries of the old workers return to the old queue
        project.apply()
        eventually(lambda: set(new.handled()) == set(sent))
    types = {
        name: project.queue(name)["type"] for name in ("messages.v2", "delay_messages_messages.v2_2000_retry")
    }
    assert list(types.values()) == ["quorum", "classic"]


def test_audit_reports_delay_queues_that_are_quorum(project, serializer):
    declare(project, default_queue_type="quorum").set_up()
    application(project, serializer).send("async", ["later"], delay=20_000)
    audit = project.cli("audit --vhost", project.vhost).text
    assert ("expires-too-soon" in audit, "short-expires" in audit, "error_queue" in audit) == (
        True,
        False,
        False,
    )


@pytest.mark.long
def test_a_renamed_queue_keeps_its_workers_rights_until_it_is_deleted(project, serializer):
    def declare_for(name, **more):
        return declare(
            project,
            root={"users": {project.vhost: {"password": "secret"}}},
            permissions={project.vhost: {"consume": [name]}},
            queues={
                name: {"bindings": [{"exchange": "messages"}], **more},
                "failed": {"bindings": [{"exchange": "failed"}]},
            },
        )

    declare_for("old").set_up()
    declare_for("new", renamed_from="old").apply(*allow("moves-messages"))
    assert project.broker.get("permissions", project.vhost, project.vhost)["read"].startswith(
        "^(failed|messages|new|old)$|^delays$|"
    )
    project.apply_until_clean(f"loses-messages=queue/{project.vhost}/old")
    assert project.broker.get("permissions", project.vhost, project.vhost)["read"].startswith(
        "^(failed|messages|new)$|^delays$|"
    )
