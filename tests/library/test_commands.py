import io
import json
import subprocess
import sys
import urllib.request

import pytest
from prometheus_client import REGISTRY

from rabbit_setup import Publisher, PublishError
from rabbit_setup._cli import run
from rabbit_setup._sandbox.sandbox import free_ports
from tests.support.brokers import eventually
from tests.support.commands import rabbit_setup
from tests.support.messaging import bodies, numbered
from tests.support.runtime import python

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
        return run(
            ["publish", "--amqp-url", url, "--exchange", "in", "--routing-key", "q", *map(str, arguments)]
        )

    return publish


@pytest.fixture
def application(tmp_path):
    (tmp_path / "app.py").write_text(APPLICATION)
    return tmp_path


def test_publish(deploy, publish, dead_url, capsys):
    site = deploy({"q": {}})
    assert publish(site.url, "--json", '{"price": 1.10}', "--header", "a=b=c", "--message-id", "m") == 0
    assert capsys.readouterr().out == "confirmed m\n"
    assert publish(dead_url, "--amqp-url", site.url, "--format", "json", stdin=b"\xff\n") == 0
    [receipt] = json.loads(capsys.readouterr().out)["messages"]
    by_management = ["--url", site.broker.url, "--vhost", site.vhost]
    assert run(["publish", *by_management, "--exchange", "", "--routing-key", "q", "text"]) == 0

    (_, first, _), (_, second, _), _ = taken = site.take("q")
    assert bodies(taken) == [b'{"price": 1.10}', b"\xff\n", b"text"]
    assert (first.content_type, first.headers) == ("application/json", {"a": "b=c"})
    assert receipt == {"status": "confirmed", "message_id": second.message_id}


def test_any_json_value_goes_in_the_envelope(deploy, publish):
    site = deploy({"q": {}})
    assert publish(site.url, "--envelope", "--lines", stdin=b'"text"\n{"a": 1}') == 0
    assert [json.loads(body)["body"] for body in bodies(site.take("q"))] == ["text", {"a": 1}]


def test_lines_as_people_save_them(deploy, publish):
    site = deploy({"q": {}})
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert publish(site.url, "--json", "--lines", stdin='"é\u2028"\r\n\r\n[2]'.encode(encoding)) == 0
        assert bodies(site.take("q")) == ['"é\u2028"'.encode(), b"[2]"]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [(b"1\n\n{oops}", "line 3, column 2"), (b"1\nNaN", "line 2: NaN"), (b'1\n"\xe9"', "not UTF-8")],
)
def test_one_bad_line_stops_them_all(publish, dead_url, tmp_path, capsys, data, complaint):
    assert publish(dead_url, "--json", "--lines", "--spool", tmp_path / "spool", stdin=data) == 1
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "spool").exists()


def test_spool_commands(deploy, publish, dead_url, tmp_path, capsys):
    site, spool = deploy({"q": {}}), str(tmp_path / "spool")
    assert run(["spool", "list", spool]) == 1
    for key in ("q", "later", "never"):
        assert publish(dead_url, "--vhost", site.vhost, "--spool", spool, "--routing-key", key, key) == 0
    drain = ["spool", "drain", spool, "--amqp-url"]
    assert run([*drain, f"{dead_url}/{site.vhost}"]) == 1
    assert run(["spool", "discard", spool, "1"]) == 1
    assert "secret" not in capsys.readouterr().err

    assert run([*drain, site.url]) == 3
    assert capsys.readouterr().out == "Sent 1 message. 0 waiting, 2 set aside.\n"
    assert run(["spool", "list", spool]) == 0
    assert 'set aside: No queue is bound for routing key "later"' in capsys.readouterr().out
    run(["spool", "list", spool, "--format", "json"])
    entries = json.loads(capsys.readouterr().out)["entries"]
    assert [(entry["entry"], entry["routing_key"]) for entry in entries] == [(2, "later"), (3, "never")]

    site.broker.post("bindings", site.vhost, "e", "in", "q", "q", body={"routing_key": "later"})
    assert run(["spool", "discard", spool, "3"]) == 0
    assert run([*drain, site.url, "--retry-refused"]) == 0
    assert bodies(site.take("q")) == [b"q", b"later"]


@pytest.mark.parametrize("handler", ["app:slow", "app:slow_async"])
def test_work_serves_metrics_and_finishes_its_message_on_sigterm(deploy, application, handler):
    site, port = deploy({"q": {"error_queue": True}}), next(free_ports())
    site.publish("q", numbered(4), type="t")
    arguments = ["-m", "rabbit_setup", "work", handler, "--queue", "q", "--amqp-url", site.url]
    with python(*arguments, "--metrics-port", port, cwd=application, stdout=subprocess.PIPE) as worker:
        assert worker.stdout.readline() == "in hand\n"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = direct.open(f"http://127.0.0.1:{port}/metrics", timeout=60).read().decode()
        worker.terminate()
        (application / "go on").touch()
        assert worker.wait(60) == 0
    assert 'rabbit_setup_handled_total{outcome="done",queue="q",type="t"} 1.0' in page
    assert 'rabbit_setup_handler_duration_seconds_count{queue="q",type="t"} 1.0' in page
    assert sorted(bodies(site.take("q", 2))) == [b"2", b"3"]


def test_work_exits_1_on_stop_and_0_on_a_budget(deploy, application):
    site = deploy({"q": {"error_queue": True}})
    site.publish("q", [b"x"])
    work = ["work", "app:broken", "--queue", "q", "--time-limit", "2m", "--memory-limit", "1GiB"]
    options = {"cwd": application, "env": {"RABBIT_SETUP_AMQP_URL": site.url}}

    stopped = rabbit_setup(*work, "--stop-on", "app:DatabaseGone", **options)
    assert stopped.returncode == 1
    assert "app.DatabaseGone: no database" in stopped.stderr
    assert rabbit_setup(*work, "--retry-on", "Exception", "--max-messages", "1", **options).returncode == 0
    assert bodies(site.take("q.error", 1)) == [b"x"]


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
def test_work_explains_wrong_usage(arguments, code, complaint, dead_url, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert run(["work", *arguments, "--amqp-url", dead_url]) == code
    assert complaint in capsys.readouterr().err


def test_publisher_metrics(deploy, dead_url, tmp_path, unique):
    site = deploy({"q": {}})

    def sample(name, **labels):
        return REGISTRY.get_sample_value(f"rabbit_setup_{name}", labels) or 0

    before = {to: sample("fallbacks_total", to=to) for to in ("standby", "spool")}
    with Publisher(dead_url, spool=tmp_path, metrics=True) as publisher:
        publisher.publish_many(unique, "q", numbered(3))
        eventually(lambda: sample("spool_messages", spool=str(tmp_path), state="waiting") == 3)
    with Publisher([dead_url, site.url], timeout=60, metrics=True) as publisher:
        publisher.publish("in", "q", b"")
        with pytest.raises(PublishError):
            publisher.publish(unique, "q", b"")
    assert [sample("published_total", exchange=unique, status=s) for s in ("spooled", "failed")] == [3, 1]
    assert {to: sample("fallbacks_total", to=to) - before[to] for to in before} == {"standby": 1, "spool": 3}
