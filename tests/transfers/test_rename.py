"""`renamed_from` on a real broker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from celery import Celery

from rabbit_setup import Broker, PartialApplyError, load
from tests.support.applications import CELERY_WORKER, running
from tests.support.brokers import eventually
from tests.support.dying import die_in_cleanup, doomed_apply
from tests.support.ladders import LiveConsumer, LivePublisher, await_count, preload, reject, rejections
from tests.support.project import Project, allow, command
from tests.support.walk import ALL_HAZARDS

MOVE = allow("moves-messages")
BOUND = {"bindings": [{"exchange": "amq.fanout"}]}


def everything(project):
    return project.names("queues") | project.names("exchanges") | project.names("policies")


@pytest.mark.long
def test_bindings_messages_attempts_and_rights_go_along_and_the_old_queue_goes_once_unused(each_project):
    project, user = each_project, f"{each_project.vhost}-u"

    def write(name, **queue):
        queues = {name: {**BOUND, "retry": ["100ms", "1h"], **queue}}
        return project.write({"users": {user: {}}}, queues=queues, permissions={user: {"consume": [name]}})

    def may_read():
        return project.broker.get("permissions", project.vhost, user)["read"]

    write("old", type="classic").apply()
    project.broker.post(
        "bindings", project.vhost, "e", "amq.topic", "q", "old", body={"routing_key": "by-app"}
    )
    project.publish("amq.fanout", "key", [b"waiting"])
    reject(project, "old", 2)
    project.publish("amq.fanout", "key", [b"parked"], expiration="1")
    await_count(project, "old.error", 1)
    project.publish("amq.fanout", "key", [b"second attempt"])
    reject(project, "old", 1)
    await_count(project, "old", 1)

    assert f"--allow moves-messages=queue/{project.vhost}/new" in write("new", renamed_from="old").refused()
    project.apply(*MOVE)

    assert {b for b in project.bindings() if b[0].startswith("amq.")} == {
        ("amq.fanout", "new", ""),
        ("amq.topic", "new", "by-app"),
    }
    assert project.bodies("new.error") == [b"parked"]
    reject(project, "new", 1)
    await_count(project, "new.retry.2.1h", 2)
    assert {
        body: (
            method.routing_key,
            properties.headers["rabbit-setup-failures"] + rejections(properties, "new"),
        )
        for method, properties, body in project.broker.take_all(project.vhost, "new.retry.2.1h")
    } == {b"waiting": ("key", 2), b"second attempt": ("key", 2)}

    project.publish("old.error", "key", [b"parked late"])
    await_count(project, "old.error", 1)
    assert '"old.error" holds 1 message' in project.run("plan").out
    project.publish("", "old", [b"late"])
    project.apply()
    with LiveConsumer(project, "old"):
        assert 'consumed by user "guest"' in project.apply().out
    assert (project.bodies("new"), "old" in everything(project), may_read()) == (
        [b"late"],
        True,
        "^(new|old)$",
    )

    flag = f"loses-messages=queue/{project.vhost}/old"
    eventually(lambda: f"--allow {flag}" in project.apply().err)
    assert "old" in everything(project)
    eventually(lambda: project.apply(*allow(flag)) and project.queue("old") is None, timeout=120)

    assert {name.partition(".")[0] for name in everything(project)} == {"new"}
    plan = write("new").plan()
    assert (may_read(), plan["changes"], plan["cleanup"]) == ("^new$", [], [])


def test_parked_messages_with_nowhere_to_go_are_named_until_they_have(project):
    project.write(queues={"a": {"error_queue": True}}).apply()
    project.publish("a.error", "key", [b"parked"])

    result = project.write(queues={"b": {"renamed_from": "a"}}).apply(*MOVE)
    assert 'Messages stay in "a.error", since "b" has no error queue.' in result.err

    result = project.write(queues={"b": {"renamed_from": "a", "error_queue": True}}).apply(*MOVE)
    assert ("Messages stay" in result.err, project.bodies("b.error")) == (False, [b"parked"])


def test_swapping_the_names_undoes_it_and_a_saved_plan_does_the_same(project, tmp_path):
    project.write(queues={"a": BOUND}).apply()
    bodies = preload(project, "amq.fanout", "k", 20)
    project.write(owns="all", queues={"b": {**BOUND, "renamed_from": "a"}}).apply("--prune", *MOVE)

    project.write(owns="all", queues={"a": {**BOUND, "renamed_from": "b"}})
    assert ("rename", "queue", "a") in project.changes("--prune", "--out", tmp_path / "plan.json")
    assert command("apply", "--plan", tmp_path / "plan.json", "--url", project.url, "--yes", *MOVE).code == 0

    assert (project.bodies("a"), project.ready("b"), project.plan("--prune")["changes"]) == (bodies, 0, [])
    assert [end for source, end, _ in project.bindings() if source == "amq.fanout"] == ["a"]


@pytest.mark.long
def test_a_celery_application_moves_to_a_new_queue_while_tasks_are_sent(project, tmp_path):
    project.write(queues={"celery": {"declared_by": "app"}}).apply()
    url, sent, queue, stopping = project.broker.amqp_url(project.vhost), [], ["celery"], threading.Event()

    def send():
        with Celery(broker=url, set_as_current=False) as client:
            client.conf.broker_transport_options = {"confirm_publish": True}
            while not stopping.wait(0.05):
                client.send_task("note", [text := str(len(sent))], queue=queue[0])
                sent.append(text.encode())

    def after_more_tasks():
        enough = len(sent) + 10
        eventually(lambda: len(sent) > enough)

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            with running(CELERY_WORKER, tmp_path / "old", BROKER_URL=url) as old:
                eventually(old.handled)
                project.write(
                    queues={"tasks": {"declared_by": "app", "renamed_from": "celery", "retry": ["1s"]}}
                )
                project.apply(*MOVE)
            after_more_tasks()
            with running([*CELERY_WORKER, "-Q", "tasks"], tmp_path / "new", BROKER_URL=url) as new:
                queue[0] = "tasks"
                after_more_tasks()
                let_go = allow(f"loses-messages=queue/{project.vhost}/celery")
                eventually(lambda: project.apply(*let_go) and project.queue("celery") is None, timeout=120)
                stopping.set()
                sending.result()
                by_old = set((tmp_path / "old").read_bytes().splitlines())
                eventually(lambda: by_old | new.handled() >= set(sent))
        finally:
            stopping.set()


def finish_and_find(project, bodies):
    project.apply_until_clean("moves-messages", f"loses-messages=queue/{project.vhost}/old")
    assert {name.partition(".")[0] for name in everything(project)} == {"new"}
    assert {*project.bodies("new"), *project.bodies("new.error")} >= set(bodies)


def with_backlog(project, count):
    project.write(queues={"old": {**BOUND, "type": "classic", "error_queue": True}}).apply()
    project.publish("old.error", "k", [b"parked"])
    bodies = [b"parked", *preload(project, "amq.fanout", "k", count)]
    project.write(owns="all", queues={"new": {**BOUND, "renamed_from": "old", "error_queue": True}})
    return bodies


@pytest.mark.long
@pytest.mark.parametrize(
    "points",
    [
        pytest.param([99, 9, 4], id="some"),
        pytest.param([99, *range(25, 0, -1)], id="all", marks=pytest.mark.soak),
    ],
)
def test_killed_in_the_rename_and_in_the_cleanup(broker, vhost, tmp_path, points):
    def prepared(writes):
        (folder := tmp_path / str(writes)).mkdir()
        project = Project(folder, broker, f"{vhost}-{writes}")
        return writes, project, with_backlog(project, 20)

    def trial(cleanup_writes, writes, project, bodies):
        allowed = [*ALL_HAZARDS, f"loses-messages=queue/{project.vhost}/old"]
        doomed = partial(doomed_apply, project.url, project.path, allow=allowed, prune=True)
        codes = []

        def rerun():
            with Broker(project.url, timeout=120) as api:
                api.apply(api.plan(load(project.path)), allow=["moves-messages"])

        def has_reached_the_cleanup():
            """The statistics decide which run that is."""
            codes.append(doomed(cleanup_writes, die=die_in_cleanup))
            return codes[-1] or project.queue("old") is None

        with LivePublisher(project, "amq.fanout", "k", pause=0.2) as publisher:
            if rename := doomed(writes):
                rerun()  # after a whole rename, this one might clean up
            eventually(has_reached_the_cleanup, timeout=120)
            is_half_done = len(project.names("queues") & {"old", "old.error"}) == 1
            rerun()
        finish_and_find(project, [*bodies, *publisher.confirmed])
        assert publisher.returned == 0
        return rename, codes[-1], is_half_done

    with ThreadPoolExecutor(10) as pool:
        given = [prepared(writes) for writes in points]
        trials = [pool.submit(trial, number, *each) for number, each in enumerate(given, 1)]
        renames, cleanups, half_done = zip(*(each.result() for each in trials), strict=True)

    assert set(renames) == {-9, 0} >= set(cleanups)
    assert (renames[0], cleanups[0], half_done[0]) == (0, -9, True)


@pytest.mark.soak
def test_the_broker_is_killed_while_messages_are_carried(own_broker, vhost, tmp_path):
    project = Project(tmp_path, own_broker, vhost)
    bodies = with_backlog(project, 20_000)

    with Broker(project.url) as broker, ThreadPoolExecutor(1) as pool:
        applying = pool.submit(broker.apply, broker.plan(load(project.path)), allow=["moves-messages"])
        eventually(lambda: project.queue("new") and project.ready("new"), interval=0.02)
        own_broker.kill()
        with pytest.raises(PartialApplyError):
            applying.result()
    own_broker.start()

    finish_and_find(project, bodies)
