"""The broker is read while the files are checked."""

import socket
import threading

import pytest

from rabbit_setup._files import topology
from rabbit_setup._management.session import Session
from rabbit_setup._management.target import Target
from tests.support.project import command_process
from tests.support.proxy import Proxy


@pytest.mark.parametrize("line", ["plan", "apply --yes", "status"])
def test_the_queues_are_asked_for_once_and_before_the_files_are_checked(project, monkeypatch, line):
    project.write(queues={"q": {}}).apply()
    asked, validate, lists = threading.Event(), topology.validate, []

    def note(request):
        if request.path.startswith(f"/api/queues/{project.vhost}?"):
            lists.append(request.path)
            asked.set()

    def validate_once_asked(*arguments):
        assert asked.wait(60)
        validate(*arguments)

    monkeypatch.setattr(topology, "validate", validate_once_asked)
    with Proxy(project.broker.node.http_port, note) as proxy:
        project.url = proxy.url
        result = project.run(*line.split())

    assert (result.code, len(lists)) == (0, 1)


@pytest.mark.parametrize("name", ["plan", "status"])
def test_a_silent_broker_does_not_hold_up_an_error_in_the_files(tmp_path, name):
    path = tmp_path / "t.yml"
    path.write_text("vhosts: {v: {queus: {}}}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"

        result = command_process(name, path, "--url", url, "--timeout", "1h", timeout=120)

    assert (result.code, 'Unknown key "queus"' in result.err) == (1, True)


def test_what_was_begun_is_never_taken_for_a_later_reading(broker, vhost):
    broker.put("vhosts", vhost)
    has_read = threading.Semaphore(0)

    def queue_names(session, vhosts):
        names = {key.name for key in session.read_objects(vhosts).resources if key.kind == "queue"}
        has_read.release()
        return names

    with Session(Target(f"http://127.0.0.1:{broker.node.http_port}", "127.0.0.1")) as session:
        for vhosts in ({vhost}, {vhost, "absent"}):
            session.begin(queue_names, vhosts)
            assert has_read.acquire(timeout=60)
        broker.put("queues", vhost, "new", body={"durable": True})

        assert session.finish(queue_names, {vhost}) == set()
        assert session.finish(queue_names, {vhost}) == {"new"}
        assert session.finish(queue_names, {vhost, "absent"}) == {"new"}
