"""A rename is on the broker from its first write, so every later run sees it, with any files."""

import pytest

from rabbit_setup._generated.holding import Holding
from rabbit_setup._model.resource import Key
from tests.support.dying import apply_until
from tests.support.ladders import preload
from tests.support.project import allow, command
from tests.support.proxy import Proxy

MOVE = allow("moves-messages")


def write(project, name, **queue):
    return project.write(
        queues={name: {"type": "classic", "bindings": [{"exchange": "amq.fanout"}], **queue}}
    )


@pytest.fixture
def bodies(project):
    write(project, "a").apply()
    return preload(project, "amq.fanout", "k", 20)


def test_after_a_kill_other_files_are_refused_and_the_way_back_works(project, bodies):
    apply_until(write(project, "b", renamed_from="a"), "DELETE .*/q/a/", *MOVE)
    assert project.ready("b") == len(bodies)

    assert "A rename is under way" in project.run("plan").out
    for name, more in (("a", {}), ("c", {"renamed_from": "a"})):
        assert 'to "b" is under way' in write(project, name, **more).refused(*MOVE)
        assert 'The rename of "a" to "b" was interrupted' in project.run("status").out
    (shown,) = project.run("status", "--format", "json").json()["renames"]
    assert (shown["from"], shown["to"], shown["interrupted"], shown["ready"]) == ("a", "b", True, 0)

    write(project, "a", renamed_from="b").apply(*MOVE)
    assert project.bodies("a") == bodies
    assert [end for source, end, _ in project.bindings() if source == "amq.fanout"] == ["a"]


def test_files_that_have_dropped_renamed_from_finish_it(project, bodies):
    apply_until(write(project, "b", renamed_from="a"), "PUT .*/queues/.*/b$", *MOVE)

    write(project, "b").apply()

    assert project.bodies("b") == bodies


def test_the_first_of_two_renames_is_not_forgotten(project, bodies):
    write(project, "b", renamed_from="a").apply(*MOVE)
    project.publish("", "a", [b"early"])
    write(project, "c", renamed_from="b").apply(*MOVE)
    project.publish("", "a", [b"late"])

    write(project, "c").apply()

    assert sorted(project.bodies("c")) == sorted([*bodies, b"early", b"late"])


@pytest.mark.usefixtures("bodies")
def test_one_whose_binding_fails_is_not_recorded_as_done(project):
    def refuse(request):
        is_binding = request.command == "POST" and request.path.endswith("/q/b")
        return is_binding and request.answer(400, b'{"error": "bad_request", "reason": "no"}')

    write(project, "b", renamed_from="a")
    with Proxy(project.broker.node.http_port, refuse) as proxy:
        record = command("apply", project.path, "--url", proxy.url, "--yes", *MOVE, "--format", "json").json()

    assert (record["done"], [change["name"] for change in record["failed"]]) == ([], ["b"])


@pytest.mark.usefixtures("bodies")
def test_it_takes_the_lock_of_a_replacement(project):
    with project.broker.channel(project.vhost) as channel:
        channel.queue_declare(Holding(Key("default", "queue", project.vhost, "a")).lock.name, exclusive=True)

        assert 'Another apply is moving "a"' in write(project, "b", renamed_from="a").refused(*MOVE)
