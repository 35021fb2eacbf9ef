import io
import json
import subprocess
import sys
import urllib.request

import pytest
from prometheus_client import REGISTRY

from rabbit_setup import Publisher, PublishError
from rabbit_setup._sandbox.sandbox import free_ports
from tests.support.brokers import eventually
from tests.support.commands import python
from tests.support.messaging import bodies, numbered
from tests.support.project import command, command_process

APPLICATION = """
import asyncio, pathlib, time

class DatabaseGone(Exception):
    pass

def slow(message):
    if message.body == b"1":
        print("in hand", flush=True)
        while not pathlib.Path("go on").exists():
            time.sleep(0.05)

async def slow_async(message):
    await asyncio.to_thread(slow, message)

def broken(message):
    raise DatabaseGone("no database")
"""


@pytest.fixture
def publish(monkeypatch):
    def publish(url, *arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return command("publish", "--amqp-url", url, "--exchange", "in", "--routing-key", "q", *arguments)

    return publish


@pytest.fixture
def application(tmp_path):
    (tmp_path / "app.py").write_text(APPLICATION)
    return tmp_path


def test_publish(deploy, publish, dead_url):
    project = deploy({"q": {}})
    result = publish(project.app_url, "--json", '{"price": 1.10}', "--header", "a=b=c", "--message-id", "m")
    assert result.code == 0
    assert result.out == "confirmed m\n"
    result = publish(dead_url, "--amqp-url", project.app_url, "--format", "json", stdin=b"\xff\n")
    assert result.code == 0
    [receipt] = result.json()["messages"]
    by_management = ["--url", project.broker.url, "--vhost", project.vhost]
    assert command("publish", *by_management, "--exchange", "", "--routing-key", "q", "text").code == 0

    (_, first, _), (_, second, _), _ = taken = project.take("q")
    assert bodies(taken) == [b'{"price": 1.10}', b"\xff\n", b"text"]
    assert (first.content_type, first.headers) == ("application/json", {"a": "b=c"})
    assert receipt == {"status": "confirmed", "message_id": second.message_id}


def test_any_json_value_goes_in_the_envelope(deploy, publish):
    project = deploy({"q": {}})
    assert publish(project.app_url, "--envelope", "--lines", stdin=b'"text"\n{"a": 1}').code == 0
    assert [json.loads(body)["body"] for body in bodies(project.take("q"))] == ["text", {"a": 1}]


def test_lines_as_people_save_them(deploy, publish):
    project = deploy({"q": {}})
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert (
            publish(project.app_url, "--json", "--lines", stdin='"é\u2028"\r\n\r\n[2]'.encode(encoding)).code
            == 0
        )
        assert bodies(project.take("q")) == ['"é\u2028"'.encode(), b"[2]"]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [(b"1\n\n{oops}", "line 3, column 2"), (b"1\nNaN", "line 2: NaN"), (b'1\n"\xe9"', "not UTF-8")],
)
def test_one_bad_line_stops_them_all(publish, dead_url, tmp_path, data, complaint):
    result = publish(dead_url, "--json", "--lines", "--spool", tmp_path / "spool", stdin=data)
    assert result.code == 1
    assert complaint in result.err
    assert not (tmp_path / "spool").exists()


def test_spool_commands(deploy, publish, dead_url, tmp_path):
    project, spool = deploy({"q": {}}), str(tmp_path / "spool")
    results = [command("spool", "list", spool)]
    for key in ("q", "later", "never"):
        results.append(
            publish(dead_url, "--vhost", project.vhost, "--spool", spool, "--routing-key", key, key)
        )
    drain = ["spool", "drain", spool, "--amqp-url"]
    results += [command(*drain, f"{dead_url}/{project.vhost}"), command("spool", "discard", spool, "1")]
    assert [result.code for result in results] == [1, 0, 0, 0, 1, 1]
    assert not any("secret" in result.err for result in results)

    result = command(*drain, project.app_url)
    assert result.code == 3
    assert result.out == "Sent 1 message. 0 waiting, 2 set aside.\n"
    result = command("spool", "list", spool)
    assert result.code == 0
    assert 'set aside: No queue is bound for routing key "later"' in result.out
    entries = command("spool", "list", spool, "--format", "json").json()["entries"]
    assert [(entry["entry"], entry["routing_key"]) for entry in entries] == [(2, "later"), (3, "never")]

    project.broker.post("bindings", project.vhost, "e", "in", "q", "q", body={"routing_key": "later"})
    assert command("spool", "discard", spool, "3").code == 0
    assert command(*drain, project.app_url, "--retry-refused").code == 0
    assert bodies(project.take("q")) == [b"q", b"later"]


@pytest.mark.parametrize("handler", ["app:slow", "app:slow_async"])
def test_work_serves_metrics_and_finishes_its_message_on_sigterm(deploy, application, handler):
    project, port = deploy({"q": {"error_queue": True}}), next(free_ports())
    project.publish("in", "q", numbered(4), type="t")
    arguments = ["-m", "rabbit_setup", "work", handler, "--queue", "q", "--amqp-url", project.app_url]
    with python(*arguments, "--metrics-port", port, cwd=application, stdout=subprocess.PIPE) as worker:
        assert worker.stdout.readline() == "in hand\n"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = direct.open(f"http://127.0.0.1:{port}/metrics", timeout=60).read().decode()
        worker.terminate()
        (application / "go on").touch()
        assert worker.wait(60) == 0
    assert 'rabbit_setup_handled_total{outcome="done",queue="q",type="t"} 1.0' in page
    assert 'rabbit_setup_handler_duration_seconds_count{queue="q",type="t"} 1.0' in page
    assert sorted(bodies(project.take("q", 2))) == [b"2", b"3"]


def test_work_exits_1_on_stop_and_0_on_a_budget(deploy, application):
    project = deploy({"q": {"error_queue": True}})
    project.publish("in", "q", [b"x"])
    work = ["work", "app:broken", "--queue", "q", "--time-limit", "2m", "--memory-limit", "1GiB"]
    options = {"cwd": application, "env": {"RABBIT_SETUP_AMQP_URL": project.app_url}}

    stopped = command_process(*work, "--stop-on", "app:DatabaseGone", **options)
    assert stopped.code == 1
    assert "app.DatabaseGone: no database" in stopped.err
    assert command_process(*work, "--retry-on", "Exception", "--max-messages", "1", **options).code == 0
    assert bodies(project.take("q.error", 1)) == [b"x"]


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["json:loads"], 64, "--queue"),
        (["app.py:handle", "--queue", "q"], 64, "module:name"),
        (["json:missing", "--queue", "q"], 1, "has no attribute 'missing'"),
        (["json:loads", "--queue", "q", "--memory-limit", "500"], 64, "500MB"),
        (["json:loads", "--queue", "q", "--retry-on", "len"], 64, "exception classes"),
    ],
)
def test_work_explains_wrong_usage(arguments, code, complaint, dead_url, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = command("work", *arguments, "--amqp-url", dead_url)
    assert result.code == code
    assert complaint in result.err


def test_publisher_metrics(deploy, dead_url, tmp_path, unique):
    project = deploy({"q": {}})

    def sample(name, **labels):
        return REGISTRY.get_sample_value(f"rabbit_setup_{name}", labels) or 0

    before = {to: sample("fallbacks_total", to=to) for to in ("standby", "spool")}
    with Publisher(dead_url, spool=tmp_path, metrics=True) as publisher:
        publisher.publish_many(unique, "q", numbered(3))
        eventually(lambda: sample("spool_messages", spool=str(tmp_path), state="waiting") == 3)
    with Publisher([dead_url, project.app_url], timeout=60, metrics=True) as publisher:
        publisher.publish("in", "q", b"")
        with pytest.raises(PublishError):
            publisher.publish(unique, "q", b"")
    assert [sample("published_total", exchange=unique, status=s) for s in ("spooled", "failed")] == [3, 1]
    assert {to: sample("fallbacks_total", to=to) - before[to] for to in before} == {"standby": 1, "spool": 3}
