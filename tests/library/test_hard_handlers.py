"""Handlers that kill their process, hang, block, or ask to wait."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import asynccontextmanager, closing
from contextvars import ContextVar
from dataclasses import dataclass

import pytest

from rabbit_setup import (
    AsyncWorker,
    Dispatcher,
    Event,
    Health,
    Idempotent,
    Park,
    Publisher,
    Retry,
    Stop,
    UsageError,
    Worker,
    WorkerError,
)
from rabbit_setup._amqp.headers import Headers
from rabbit_setup._amqp.messages import Delivery, Properties
from rabbit_setup._library.working.prechecks import Prechecks
from rabbit_setup._sandbox.sandbox import free_ports
from tests.library.workers import running
from tests.support.brokers import eventually
from tests.support.commands import lines_of, python
from tests.support.messaging import bodies, numbered
from tests.support.project import Project

LIMITED = {"error_queue": True, "arguments": {"x-delivery-limit": 4}}
KILLED = """
import os, sys, time
from rabbit_setup import Worker

def handle(message):
    if message.body == b"20":
        time.sleep(0.02)
        os._exit(9)
    time.sleep(0.03 if 20 < message.json() < 24 else 0)
    os.write(1, message.body + b"\\n")

Worker(sys.argv[1], "q", handle, concurrency=int(sys.argv[2]), idle_timeout=1).run()
"""


@dataclass
class Plain(Event, exchange="in", routing_key="q"):
    pass


@dataclass
class Awaited(Event, exchange="in", routing_key="q"):
    pass


def cause(parked):
    return parked.headers["rabbit-setup-exception"], parked.headers["rabbit-setup-failures"]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_only_the_message_that_kills_the_process_is_parked(deploy_on_each, tmp_path, concurrency):
    project, log = deploy_on_each({"q": LIMITED}), tmp_path / "log"
    project.fill("q", numbered(100))
    with log.open("a") as output:
        command = [sys.executable, "-c", KILLED, project.app_url, str(concurrency)]
        eventually(lambda: subprocess.run(command, stdout=output, timeout=60).returncode == 0, 120)
    assert bodies(project.take("q.error", 1)) == [b"20"]
    handled = list(dict.fromkeys(map(int, lines_of(log))))
    assert sorted(handled) == [n for n in range(100) if n != 20]
    assert concurrency > 1 or handled == sorted(handled)


def test_workers_that_hand_a_killer_to_each_other_park_only_it(deploy):
    project, seen = deploy({"q": LIMITED}), []
    project.publish("in", "q", [b"held", *numbered(6)])

    def handle(message):
        if message.body == b"0":
            time.sleep(0.05)
            raise Stop
        seen.append(message.body)

    with project.broker.channel(project.vhost) as channel:  # so that no worker is the lone consumer
        channel.basic_qos(prefetch_count=1)
        next(channel.consume("q"))
        for _ in range(5):
            with pytest.raises(WorkerError):
                Worker(project.app_url, "q", handle, time_limit=30).run()
        assert bodies(project.take("q.error", 1)) == [b"0"]
    assert sorted(seen) == numbered(5, start=1)


def test_short_runs_do_not_charge_a_later_queue(deploy):
    project, seen = deploy({"urgent": LIMITED, "bulk": LIMITED}), []
    project.publish("in", "urgent", numbered(12))
    project.publish("in", "bulk", [b"a", b"b"])
    for _ in range(7):
        Worker(project.app_url, ["urgent", "bulk"], seen.append, max_messages=2, time_limit=10).run()
    assert [message.body for message in seen] == [*numbered(12), b"a", b"b"]


def test_a_publish_that_waiting_can_cure_is_retried(deploy, dead_url):
    project, attempts = deploy({"q": {"retry": ["50ms"]}}), []
    project.publish("in", "q", [b"x"])
    with Publisher(dead_url) as down, Publisher(project.app_url, timeout=60) as up:

        def handle(message):
            attempts.append(message.attempt)
            (down if message.attempt == 1 else up).publish("in", "nowhere", b"")

        Worker(project.app_url, "q", handle, max_messages=2, time_limit=30).run()
    assert attempts == [1, 2]


def test_a_stream_is_named_as_such(deploy_on_each):
    project = deploy_on_each({"q": {"type": "stream"}, "quorum": {"type": "quorum"}})
    for options in ({}, {"park_to": ("in", "quorum"), "max_attempts": 1}):
        with pytest.raises(WorkerError, match="streams are not consumed"):
            Worker(project.app_url, "q", pytest.fail, time_limit=30, **options).run()
    project.publish("in", "quorum", [b"x"])
    with pytest.raises(WorkerError, match="error_queue"):
        Worker(project.app_url, "quorum", pytest.fail).run()
    [(method, _, _)] = project.take("quorum", 1)
    assert not method.redelivered


def test_retry_after_waits_in_the_broker_and_counts_one_failure(deploy_on_each, work):
    project, calls = deploy_on_each({"q": {"retry": ["100ms", "110ms"]}}), []
    project.publish("in", "q", [b"limited", b"other"])

    def handle(message):
        calls.append((message.body, message.attempt, time.time()))
        if message.body == b"limited":
            raise Retry("429", after=0.7 if message.attempt == 1 else None)

    work(project.app_url, "q", handle, max_messages=4, prefetch=1)
    assert [call[:2] for call in calls] == [(b"limited", 1), (b"other", 1), (b"limited", 2), (b"limited", 3)]
    assert calls[2][2] - calls[0][2] >= 0.7
    [(_, parked, _)] = project.take("q.error", 1)
    assert cause(parked) == ("Retry", 3)
    assert "rabbit-setup-not-before" not in parked.headers


@pytest.mark.parametrize("after", ["30", float("nan"), float("inf")])
def test_retry_after_takes_only_seconds(after):
    with pytest.raises(UsageError, match="number of seconds"):
        Retry(after=after)


def test_an_async_handler_that_overruns_is_cancelled_and_retried(deploy):
    project, cancelled = deploy({"q": {"retry": ["50ms"]}}), []
    project.publish("in", "q", [b"hangs", b"fine"])

    async def handle(message):
        try:
            await asyncio.sleep(600 if message.body == b"hangs" else 0)
        except asyncio.CancelledError:
            cancelled.append(message.attempt)

    worker = AsyncWorker(project.app_url, "q", handle, handler_timeout=0.3, retry_on=(), max_messages=3)
    assert asyncio.run(worker.run()) == "max_messages"
    assert cancelled == [1, 2]
    assert [cause(parked) for _, parked, _ in project.take("q.error", 1)] == [("HandlerTimeout", 2)]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_plain_handler_that_overruns_is_recorded_and_ends_the_worker(deploy, is_async):
    project, release, handlers = deploy({"q": {"retry": ["1h"]}}), threading.Event(), Dispatcher()
    project.publish("in", "q", [b"{}"], type="Plain")

    @handlers.on(Plain)
    def stuck_here(event, message):
        release.wait(60)

    options = {"handler_timeout": 0.2, "time_limit": 30}
    with pytest.raises(WorkerError, match="cannot be stopped"):
        if is_async:
            asyncio.run(AsyncWorker(project.app_url, "q", handlers, **options).run())
        else:
            Worker(project.app_url, "q", handlers, **options).run()
    release.set()
    [(_, waiting, _)] = project.take("q.retry.1.1h", 1)
    assert cause(waiting) == ("HandlerTimeout", 1)
    assert "stuck_here" in waiting.headers["rabbit-setup-traceback"]
    assert project.ready("q") == 0


def test_work_answers_probes_and_exits_though_its_handler_hangs(deploy, cable_to, tmp_path):
    project, port = deploy({"q": {"error_queue": True}}), next(free_ports())
    cable = cable_to(project)
    cable.cut()
    (tmp_path / "app.py").write_text("import time\ndef handle(message): time.sleep(600)")

    def probe(path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return 200, json.load(direct.open(f"http://127.0.0.1:{port}{path}", timeout=60))
        except OSError as error:
            return getattr(error, "code", None), {}

    arguments = ["work", "app:handle", "--queue", "q", "--amqp-url", cable.url, "--handler-timeout", "2s"]
    probes = ["--health-port", port, "--health-host", "127.0.0.1"]
    with python("-m", "rabbit_setup", *arguments, *probes, cwd=tmp_path) as worker:
        eventually(lambda: probe("/livez")[0] == 200)
        assert (probe("/readyz")[0], probe("/other")[0]) == (503, 404)
        cable.mend()
        eventually(lambda: probe("/readyz")[0] == 200)
        project.publish("in", "q", [b"x"])
        eventually(lambda: probe("/livez")[1].get("oldest_handler_age"))
        assert worker.wait(60) == 1
    assert cause(project.take("q.error", 1)[0][1]) == ("HandlerTimeout", 1)


HUNG_THREADS = """
import asyncio, time
from concurrent.futures import ThreadPoolExecutor
from rabbit_setup._library.commands import work

work._EXIT_SECONDS = 1

def plain(message):
    ThreadPoolExecutor().submit(time.sleep, 600).result()

async def awaiting(message):
    await asyncio.gather(*(asyncio.to_thread(time.sleep, 600) for _ in range(40)))
"""


@pytest.mark.parametrize("handler", ["plain", "awaiting"])
def test_work_exits_though_a_timed_out_handler_left_threads(deploy, tmp_path, handler):
    project = deploy({"q": {"error_queue": True}})
    project.publish("in", "q", [b"x"])
    (tmp_path / "app.py").write_text(HUNG_THREADS)
    arguments = ["work", f"app:{handler}", "--queue", "q", "--max-messages", "1"]
    arguments += ["--amqp-url", project.app_url]
    with python("-m", "rabbit_setup", *arguments, "--handler-timeout", "500ms", cwd=tmp_path) as worker:
        assert worker.wait(60) == 1
    assert cause(project.take("q.error", 1)[0][1]) == ("HandlerTimeout", 1)


def test_a_workers_health(deploy):
    project, seen = deploy({"q": {"error_queue": True}}), []
    worker = Worker(project.app_url, "q", lambda _: (time.sleep(0.1), seen.append(worker.health())))
    assert worker.health() == Health(connected=False)
    with running(worker):
        project.publish("in", "q", [b"x"])
        eventually(lambda: seen and worker.health() == Health(connected=True))
    assert seen[0].oldest_handler_age >= 0.1


@pytest.mark.parametrize("processor", ["plain", "async"])
def test_a_dispatchers_plain_handlers_leave_the_loop_free(deploy, tmp_path, processor):
    project, handlers, tenant = deploy({"q": {"error_queue": True}}), Dispatcher(), ContextVar("tenant")
    loop_ran, results = threading.Event(), []
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("CREATE TABLE rabbit_setup_handled (message_key PRIMARY KEY)")
    once = Idempotent(lambda: sqlite3.connect(tmp_path / "db"))

    @asynccontextmanager
    async def with_tenant(message):
        tenant.set("acme")
        yield

    @handlers.on(Plain)
    def plain(event, message):
        loop_ran.clear()
        loop.call_soon_threadsafe(loop_ran.set)
        assert loop_ran.wait(10)
        results.append(tenant.get() if processor == "async" else once.connection.execute("SELECT 1"))

    @handlers.on(Awaited)
    async def awaited(event, message):
        results.append(asyncio.get_running_loop())

    with Publisher(project.app_url, timeout=60) as publisher:
        for event in (Plain(), Plain(), Awaited()):
            publisher.send(event)
    processors = [once if processor == "plain" else with_tenant]
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        runner.run(AsyncWorker(project.app_url, "q", handlers, processors=processors, max_messages=3).run())
    assert results[2:] == [loop]


@pytest.mark.skipif(os.name != "posix", reason="it calls the C library")
def test_holding_the_interpreter_lock_is_named_in_the_log(deploy):
    project = deploy({"q": {"error_queue": True}})
    project.publish("in", "q", [b"x"])
    script = """
import ctypes, sys, time, rabbit_setup
hold = lambda _: (ctypes.PyDLL(None).sleep(3), time.sleep(0.2))
rabbit_setup.Worker(sys.argv[1] + "?heartbeat=1", "q", hold, max_messages=1).run()
"""
    ended = subprocess.run(
        [sys.executable, "-c", script, project.app_url], capture_output=True, text=True, timeout=60
    )
    assert "interpreter lock" in ended.stderr


def test_a_handler_that_outlasts_the_consumer_timeout_ends_in_the_error_queue(own_broker, vhost, tmp_path):
    queue = {"retry": ["50ms"], "arguments": {"x-consumer-timeout": 500}}
    project, seen = Project(tmp_path, own_broker, vhost).deploy({"q": queue}), []
    project.publish("in", "q", [b"slow", b"quick"])

    def handle(message):
        seen.append((message.body, message.attempt))
        if message.body == b"slow":
            eventually(lambda: not worker.health().connected)
            time.sleep(0.3)

    worker = Worker(project.app_url, "q", handle)
    set_tick = "application:set_env(rabbit, channel_tick_interval, {})."  # when 4.2 looks for late acks
    own_broker.ctl("eval", set_tick.format(200))
    try:
        with running(worker):
            [(_, parked, body)] = project.take("q.error", 1)
    finally:
        own_broker.ctl("eval", set_tick.format(60_000))
    assert (body, cause(parked)) == (b"slow", ("ConsumerTimeout", 2))
    assert "consumer timeout" in parked.headers["rabbit-setup-exception-text"]
    assert sorted(set(seen)) == [(b"quick", 1), (b"slow", 1), (b"slow", 2)]


@pytest.mark.parametrize(
    ("headers", "is_parked"),
    [
        ({"x-acquired-count": 20}, True),
        ({"x-acquired-count": 19}, False),
        ({"x-acquired-count": 50, "x-delivery-count": 49}, False),
        ({"x-delivery-count": 50}, False),
    ],
)
def test_returns_that_no_delivery_limit_counts_have_an_end(headers, is_parked):
    delivery = Delivery("in", "q", Properties(headers=Headers.of(headers)), b"", redelivered=True)
    assert isinstance(Prechecks(has_ladder=True).on(delivery, "q"), Park) == is_parked
