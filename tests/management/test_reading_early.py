"""The broker is read while the files are checked."""

import socket
import subprocess
import sys
import threading
import time

import pytest

from rabbit_setup._files import topology
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.session import Session
from rabbit_setup._management.target import Target
from rabbit_setup._management.tokens import TokenCommand
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._monitoring.commands import status
from tests.support.project import command, command_process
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


def test_the_program_ends_without_the_lists_that_a_needless_reading_waits_for():
    program = """
import threading
from rabbit_setup._management.client import in_background, in_parallel

asked = threading.Event()
in_background(lambda: in_parallel(lambda _: (asked.set(), threading.Event().wait()), ["queues"]))
asked.wait()
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60, check=False).returncode == 0


def test_a_failure_waits_for_the_work_that_is_under_way():
    has_started, finished = threading.Event(), []

    def work(item):
        if item == "fails":
            assert has_started.wait(60)
            raise BrokerError("refused")
        has_started.set()
        time.sleep(0.1)
        finished.append(item)

    with pytest.raises(BrokerError, match="refused"):
        in_parallel(work, ["fails", "writes"])

    assert finished == ["writes"]


@pytest.mark.parametrize(("text", "runs"), [("vhosts: {v: {queus: {}}}", 0), ("vhosts: {v: {}}", 1)])
def test_a_token_command_runs_only_for_sound_files_and_not_again_after_it_failed(
    tmp_path, monkeypatch, text, runs
):
    path, started, before = tmp_path / "t.yml", [], set(threading.enumerate())
    path.write_text(text)

    def fail(self):
        started.append(self)
        raise BrokerError("The token command failed.")

    monkeypatch.setattr(TokenCommand, "_run", fail)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        result = command("plan", path, "--url", url, "--token-command", "log-in")
    for thread in set(threading.enumerate()) - before:
        thread.join(60)

    assert (result.code, len(started)) == (1, runs)


def test_a_watch_shows_no_reading_from_before_an_outage(project, monkeypatch):
    project.write(queues={"q": {}}).set_up()
    is_back, frames, frame = threading.Event(), [], status._frame

    def two_frames(*arguments):
        frames.append(frame(*arguments))
        if is_back.is_set():
            raise KeyboardInterrupt
        time.sleep(0.5)  # for a reading that was begun to end
        project.broker.put("queues", project.vhost, "late", body={"durable": True})
        is_back.set()
        return ""

    monkeypatch.setattr(status, "_frame", two_frames)
    with Proxy(project.broker.node.http_port, lambda r: not is_back.is_set() and r.answer(401)) as proxy:
        project.path.write_text(
            f"""
            connections: {{down: {{url: "{proxy.url}"}}, up: {{url: "{project.url}"}}}}
            vhosts:
              absent: {{connection: down}}
              {project.vhost}: {{connection: up, queues: {{late: {{}}}}}}
            """
        )
        command("status", project.path, "--watch", "--interval", "10ms")

    assert ["late" in text for text in frames] == [False, True]
    assert "does not exist" not in frames[1]
