"""`check` and `audit` after an apply was killed."""

import signal

import pytest

from rabbit_setup._generated.holding import Holding
from rabbit_setup._model.resource import Key
from tests.support.brokers import eventually
from tests.support.dying import applying
from tests.support.project import allow, command

IDS = {"left-traced", "unfinished-replacement", "unfinished-rename"}
FLAGS = allow("moves-messages")


@pytest.fixture(autouse=True)
def _among_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reported(project):
    checks = project.cli("check --format json").json()["checks"]
    assert checks
    audit = command("audit", "--url", project.url, "--vhost", project.vhost, "--format", "json").json()
    found = {check["alert"]: check for check in checks if check["alert"] in IDS}
    assert {finding["rule"] for finding in audit["findings"]} & IDS == found.keys()
    return found


@pytest.mark.long
def test_a_killed_replacement_is_reported_and_a_running_one_is_not(project):
    project.write(queues={"q": {"type": "classic"}}).apply()
    project.fill("q", [b"kept"])
    project.write(queues={"q": {"type": "quorum"}})
    with applying(project, *FLAGS) as process:
        eventually(lambda: project.broker.get("vhosts", project.vhost)["tracing"], interval=0.01)
        process.send_signal(signal.SIGSTOP)
        assert reported(project) == {}
    found = eventually(lambda: reported(project), interval=0.5)
    assert {id: check["state"] for id, check in found.items()} == {
        "left-traced": "CRITICAL",
        "unfinished-replacement": "CRITICAL",
    }
    assert 'Its catch for "q" holds' in found["left-traced"]["message"]
    assert project.cli("check").out.startswith(f"RABBITMQ CRITICAL - {project.vhost} left-traced: ")
    project.apply(*FLAGS)
    assert (reported(project), project.bodies("q")) == ({}, [b"kept"])


def test_an_unfinished_rename_is_a_warning(project):
    project.write(queues={"old": {"type": "classic"}}).apply()
    mark = Holding(Key("", "queue", project.vhost, "old")).renaming.name
    with project.broker.channel(project.vhost) as channel:
        channel.exchange_declare(mark, "fanout", durable=True, auto_delete=True)
        channel.queue_bind("old", mark, "new")
    assert reported(project).keys() == {"unfinished-rename"}
    assert project.cli("check").code == 1
