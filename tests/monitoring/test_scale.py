import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from rabbit_setup._monitoring.worker_locks import read_others
from tests.support.brokers import eventually
from tests.support.commands import COMMAND
from tests.support.messaging import numbered

QUEUE = (
    "queues: {jobs: {type: classic, workers: {%s}}, other: {type: classic, workers: {max: 9, uses: {db: 2}}}}"
)
BUDGET = "budgets: {db: {limit: 17, reserved: 10}}"
NEVER_CONSUMES = ["sleep", "600"]
HANDLER = """
import os, pathlib, time

pathlib.Path(f"started.{os.getpid()}").touch()

def handle(message):
    while not os.path.exists("go"):
        time.sleep(0.2)
    with open(f"done.{os.getpid()}", "ab") as file:
        file.write(message.body + b"\\n")
"""


@pytest.fixture
def scale():
    """Runs `scale`, and ends the workers after the test."""
    pids = []

    def scale(project, *words, then=NEVER_CONSUMES):
        report = project.cli("scale --queue jobs --format json --wait 0", *words, then=then).json()
        pids.extend(report["pids"])
        return report

    yield scale
    for pid in pids:
        with suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG) == (0, 0):
                os.kill(pid, signal.SIGKILL)


def test_a_burst_takes_the_workers_to_the_maximum_and_they_leave_when_idle(broker, make_project):
    project = make_project(broker, "queues: {jobs: {error_queue: true, workers: {max: 3}}}")
    Path("handler.py").write_text(HANDLER)
    project.fill("jobs", numbered(5_000))
    worker = [
        *COMMAND,
        "work",
        "handler:handle",
        "--queue",
        "jobs",
        "--idle-timeout",
        "2s",
        "--timeout",
        "2m",
    ]
    worker += ["--amqp-url", broker.amqp_url(project.vhost)]

    def start(machine):
        options = ["--url", broker.url, "--state-dir", machine, "--wait", "3m", "--format", "json"]
        return subprocess.Popen(
            [*COMMAND, "scale", "--queue", "jobs", *options, "--", *worker], stdout=subprocess.PIPE
        )

    try:
        runs = [start(machine) for machine in ("here", "here", "there")]
        assert sum(json.loads(run.communicate()[0])["started"] for run in runs) == 3
        assert project.counts("jobs")[1] == 3
        assert "Started none" in project.cli("scale --queue jobs", then=worker).out
    finally:
        Path("go").touch()
    eventually(lambda: project.counts("jobs") == (0, 0), timeout=240, interval=0.5)
    assert len(list(Path().glob("started.*"))) == 3
    assert sorted(line for path in Path().glob("done.*") for line in path.read_bytes().split()) == sorted(
        numbered(5_000)
    )
    for machine in ("here", "there"):
        eventually(
            lambda m=machine: (
                " 0 workers running" in project.cli("scale --queue jobs --dry-run --state-dir", m).out
            )
        )


def test_workers_count_before_they_consume_and_not_after_they_die(broker, make_project, scale):
    project = make_project(broker, QUEUE % "min: 1, max: 4, messages_per_worker: 10", BUDGET)
    assert (scale(project, "--dry-run")["started"], scale(project, "--dry-run")["pids"]) == (1, [])
    with broker.channel(project.vhost) as elsewhere:
        elsewhere.basic_qos(prefetch_count=1)
        elsewhere.basic_consume("jobs", lambda *_: None)
        assert scale(project)["started"] == 0
        project.fill("jobs", numbered(22))
        first = scale(project)
        assert (first["ready"], first["wanted"], first["started"]) == (21, 3, 2)
        assert scale(project)["started"] == 0
        project.fill("jobs", numbered(500))
        assert [scale(project)["started"] for _ in range(2)] == [1, 0]
        os.kill(first["pids"][0], signal.SIGKILL)
        assert eventually(lambda: scale(project)["started"]) == 1


def test_it_stays_within_a_budget_that_other_queues_share(broker, make_project, scale):
    project = make_project(broker, QUEUE % "min: 9, max: 9, uses: {db: 1}", BUDGET)
    with broker.channel(project.vhost) as channel:
        for _ in range(2):
            channel.basic_consume("other", lambda *_: None)
        report = scale(project)
        assert (report["started"], report["limited_by"]) == (3, "db")
        assert scale(project)["started"] == 0
    assert eventually(lambda: scale(project, "--dry-run")["started"] == 4)


def test_the_command_runs_word_for_word_and_its_failure_is_reported(broker, make_project):
    project = make_project(broker, QUEUE % "min: 1, max: 1", BUDGET)
    words = ["$(touch x); *", "--queue", "--", "two words"]
    program = [sys.executable, "-c", "import sys; print(sys.argv[1:]); sys.exit(7)", *words]
    result = project.cli("scale rabbit-setup.yml --queue jobs --log out.log --wait 2m", then=program)
    assert (result.code, Path("out.log").read_text()) == (1, f"{words}\n")
    assert "exit code 7" in result.out


def test_a_login_that_may_only_read_the_queue_is_enough(broker, make_project, scale, unique):
    project = make_project(broker, QUEUE % "min: 1, max: 1", BUDGET)
    broker.put("users", unique, body={"password": "p", "tags": "monitoring"})
    broker.put(
        "permissions", project.vhost, unique, body={"configure": "^$", "write": "^$", "read": "^jobs$"}
    )
    assert scale(project, "-u", unique, "-p", "p")["started"] == 1


@pytest.mark.parametrize(
    ("queue", "then", "reason"),
    [
        ("jobs", [], "after --"),
        ("jobs", ["python worker.py"], "no shell"),
        ("job", NEVER_CONSUMES, 'Those that do: "jobs", "other"'),
    ],
)
def test_wrong_usage(offline, queue, then, reason):
    offline.write_text(QUEUE % "max: 1", BUDGET)
    result = offline.cli("scale --url http://127.0.0.1:9 --queue", queue, then=then)
    assert result.code == 64
    assert reason in result.err


def test_the_slot_format_is_still_read():
    assert read_others(Path(__file__).with_name("worker-1.slot")) == 2
