"""`apply --format json` and `destroy --format json`."""

import json
import subprocess
from datetime import UTC, datetime

from rabbit_setup._apply.executor import Executor
from tests.support.commands import COMMAND, ROOT
from tests.support.project import allow, command
from tests.support.proxy import Proxy


def record(project, name, *flags):
    result = project.run(name, "--yes", "--format", "json", *flags)
    return result.code, result.json()


def names(document):
    return [[change["name"] for change in document[part]] for part in ("done", "failed", "not_done")]


def test_the_record_tells_what_was_done_by_whom_where_and_when(project):
    project.write(exchanges={"e": {}}, owns="all")
    start = datetime.now(UTC).replace(microsecond=0)

    code, applied = record(project, "apply")

    assert list(applied) == [
        *("format", "command", "result", "error", "started_at", "finished_at", "brokers", "overridden"),
        *("hazards", "done", "failed", "not_done", "cleaned", "notes", "diagnostics"),
    ]
    assert (code, applied["format"], applied["result"], applied["error"]) == (0, 1, "applied", None)
    assert names(applied) == [[project.vhost, "e"], [], []]
    assert project.names("exchanges") == {"e"}
    began, ended = (datetime.fromisoformat(applied[key]) for key in ("started_at", "finished_at"))
    assert start <= began < ended <= datetime.now(UTC)
    assert applied["brokers"] == [
        {
            "connection": "default",
            "url": f"http://127.0.0.1:{project.broker.node.http_port}",
            "cluster": project.broker.get("overview")["cluster_name"],
            "rabbitmq": project.broker.release,
            "login": "guest",
        }
    ]
    assert names(record(project, "apply")[1]) == [[], [], []]

    only = ["--only", f"exchange/{project.vhost}/e"]
    code, refused = record(project, "destroy", *only)
    assert (code, refused["result"], names(refused)) == (1, "refused", [[], [], ["e"]])
    assert "not allowed" in refused["error"]
    assert [(h["name"], h["allowed"]) for h in refused["hazards"]] == [("interrupts-publishers", False)]

    code, destroyed = record(project, "destroy", *only, *allow("interrupts-publishers"))
    assert (code, destroyed["command"], names(destroyed)) == (0, "destroy", [["e"], [], []])
    assert [(h["address"], h["allowed"]) for h in destroyed["hazards"]] == [(only[1], True)]
    assert project.names("exchanges") == set()


def test_the_record_of_a_saved_plan_that_is_partly_applied(project, tmp_path):
    project.write().apply()
    project.login("management", "^ok")
    project.write(exchanges={"ok": {}}, queues={"denied": {"bindings": [{"exchange": "ok"}]}})
    assert project.run("plan", "--out", tmp_path / "plan.json").code == 0

    result = command(
        "apply", "--plan", tmp_path / "plan.json", "--url", project.url, "--yes", "--format", "json"
    )

    assert (result.code, result.json()["result"]) == (3, "partly-applied")
    assert names(result.json()) == [["ok"], ["denied"], ["ok~queue~denied~"]]
    assert result.json()["failed"][0]["reason"]
    assert ":pw@" not in result.text


def test_faulty_files_leave_a_record_too(tmp_path):
    result = command("apply", tmp_path / "missing.yml", "--url", "http://127.0.0.1:9", "--format", "json")

    assert (result.code, result.json()["result"], result.json()["brokers"]) == (1, "refused", [])


def test_a_faulty_approval_leaves_a_record_too(tmp_path):
    (tmp_path / "allow.txt").write_text("loses-mesages\n")

    result = command("apply", tmp_path, "--allow-file", tmp_path / "allow.txt", "--format", "json")

    assert (result.code, result.json()["result"]) == (64, "refused")
    assert "allow.txt:1: There is no hazard" in result.json()["error"]


def test_an_error_after_a_write_is_not_recorded_as_a_refusal(project, monkeypatch):
    run = Executor.run

    def run_and_fail(*arguments):
        run(*arguments)
        raise OSError("Too many open files")

    monkeypatch.setattr(Executor, "run", run_and_fail)

    _, printed = record(project.write(exchanges={"e": {}}), "apply")

    assert project.names("exchanges") == {"e"}
    assert (printed["result"], printed["error"]) == ("partly-applied", "Too many open files")


def test_a_cancelled_job_leaves_a_record(project):
    project.write(exchanges={"e": {}})

    def cancel_at_the_first_write(request):
        if proxy.writes and not cancelled:
            cancelled.append(process.terminate())

    cancelled = []
    with Proxy(project.broker.node.http_port, cancel_at_the_first_write) as proxy:
        line = [*COMMAND, "apply", project.path, "--url", proxy.url, "--yes", "--format", "json"]
        with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
            printed = json.loads(process.communicate(timeout=60)[0])

    assert printed["result"] == "partly-applied"
    assert "Interrupted." in printed["error"]


def outline(value):
    """The place and type of each value that is not null."""
    if isinstance(value, dict):
        return {(key, *rest) for key, inner in value.items() for rest in outline(inner)}
    if isinstance(value, list):
        return {("[]", *rest) for inner in value for rest in outline(inner)}
    return set() if value is None else {(type(value).__name__,)}


def test_a_reader_of_format_1_finds_all_that_it_knows(project):
    project.write(exchanges={"ok.old": {}}).apply()
    project.login("management", "^ok")
    queues = {"denied": {"type": "classic", "bindings": [{"exchange": "ok"}]}}
    project.write(exchanges={"ok": {}, "ok.old": {"type": "fanout"}}, queues=queues)

    _, printed = record(project, "apply", *allow("interrupts-publishers"))

    stored = json.loads((ROOT / "tests/fixtures/record-format-1.json").read_text())
    assert outline(stored) <= outline(printed)
    assert (printed["format"], printed["result"]) == (stored["format"], stored["result"])
