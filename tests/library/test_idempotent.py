import asyncio
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from functools import partial

import psycopg
import pytest

from rabbit_setup import AsyncWorker, Chain, Idempotent, Publisher, Retry, Worker, WorkerError
from rabbit_setup._sandbox.install import conda_prefix
from rabbit_setup._sandbox.sandbox import free_ports
from tests.support.brokers import eventually
from tests.support.commands import python

QUEUE = {"retry": ["50ms"], "arguments": {"x-delivery-limit": 1_000}}
TABLES = [
    """CREATE TABLE rabbit_setup_handled (
        message_key CHAR(64) PRIMARY KEY, handled_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP)""",
    "CREATE TABLE effects (number INTEGER)",
]


@pytest.fixture(scope="module")
def postgres():
    """The address of a PostgreSQL of our own, without a database name."""
    port = next(free_ports())
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        account = {}
        if os.geteuid() == 0:
            # PostgreSQL wants an unprivileged account, which cannot read root's cache.
            account = {"user": "nobody", "cwd": folder}
            shutil.chown(folder, "nobody")
            patch.setenv("XDG_CACHE_HOME", folder)
        programs, data = conda_prefix("postgresql", "17") / "bin", f"{folder}/data"
        patch.undo()
        subprocess.run(
            [programs / "initdb", "-D", data, "-U", "test", "-A", "trust", "-N"], check=True, **account
        )
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with subprocess.Popen(command, **account) as server:
            address = f"host=127.0.0.1 port={port} user=test"

            def answers():
                with suppress(psycopg.OperationalError), psycopg.connect(f"{address} dbname=postgres"):
                    return True

            try:
                eventually(answers)
                yield address
            finally:
                server.send_signal(signal.SIGINT)


class Database:
    def __init__(self, driver, address):
        self.driver, self.address = driver, address
        self.connect = partial(driver.connect, address)
        for table in TABLES:
            self.execute(table)

    def execute(self, statement):
        with closing(self.connect()) as connection:
            cursor = connection.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
        return rows

    def effects(self):
        return sorted(number for (number,) in self.execute("SELECT number FROM effects"))


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def database(request, tmp_path, unique):
    if request.param == "sqlite":
        database = Database(sqlite3, str(tmp_path / "database"))
        database.execute("PRAGMA journal_mode = WAL")
        return database
    address = request.getfixturevalue("postgres")
    with psycopg.connect(f"{address} dbname=postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {unique}")
    return Database(psycopg, f"{address} dbname={unique}")


def publish_twice(project, queue, count):
    with Publisher(project.app_url, timeout=60) as publisher:
        for number in sorted([*range(count)] * 2):
            publisher.publish("in", queue, number, message_id=str(number))


WORKER = """
import contextlib, importlib, itertools, os, signal, sys
from rabbit_setup import Idempotent, Worker

url, driver, address, fatal_moment = sys.argv[1:]
driver = importlib.import_module(driver)
once = Idempotent(lambda: driver.connect(address))
calls = itertools.count(1)

def maybe_die(moment):
    if moment == fatal_moment and next(calls) == 7:
        os.kill(os.getpid(), signal.SIGKILL)

@contextlib.contextmanager
def outside(message):
    yield
    maybe_die("after commit")

def handle(message):
    once.connection.execute(f"INSERT INTO effects VALUES ({message.json()})")
    maybe_die("before commit")

Worker(url, "q", handle, processors=[outside, once], retry_on=(driver.OperationalError,), concurrency=3).run()
"""


def test_each_effect_is_committed_once_despite_duplicates_and_kills(deploy, database):
    project = deploy({"q": QUEUE})
    publish_twice(project, "q", 100)
    arguments = ["-c", WORKER, project.app_url, database.driver.__name__, database.address]
    for _ in range(2):
        with python(*arguments, "before commit") as one, python(*arguments, "after commit") as other:
            assert [one.wait(120), other.wait(120)] == [-signal.SIGKILL] * 2
    with python(*arguments, "never") as last:
        eventually(lambda: len(database.effects()) >= 100 and project.ready("q") == 0)
        last.terminate()
        assert last.wait(60) == 0
    assert database.effects() == list(range(100))
    assert project.ready("q.error") == 0


def test_async_and_a_failure_leaves_no_key_behind(deploy, database):
    project, failed = deploy({"q": QUEUE}), set()
    publish_twice(project, "q", 5)
    is_async = database.driver is psycopg
    once = Idempotent(
        partial(psycopg.AsyncConnection.connect, database.address) if is_async else database.connect
    )

    async def handle(message):
        inserted = once.connection.execute(f"INSERT INTO effects VALUES ({message.json()})")
        await (inserted if is_async else asyncio.sleep(0.01))
        if message.id not in failed:
            failed.add(message.id)
            raise Retry

    worker = AsyncWorker(
        project.app_url, "q", handle, processors=[once], concurrency=4, max_messages=15, time_limit=120
    )
    assert asyncio.run(worker.run()) == "max_messages"
    assert database.effects() == list(range(5))
    assert project.ready("q.error") == 0


def test_a_connection_that_cannot_roll_back_stops_the_worker(deploy, database):
    project = deploy({"q": QUEUE})
    publish_twice(project, "q", 1)
    autocommit = {"autocommit": True} if database.driver is psycopg else {"isolation_level": None}
    once = Idempotent(partial(database.connect, **autocommit))
    with pytest.raises(WorkerError, match="autocommit off"):
        Worker(project.app_url, "q", pytest.fail, processors=[once], time_limit=120).run()
    assert database.execute("SELECT * FROM rabbit_setup_handled") == []


def test_a_transaction_that_the_handler_spoils_is_not_acked_as_done(deploy, database):
    """After an error, PostgreSQL answers a commit by rolling back, and reports success."""
    project, once = deploy({"q": QUEUE}), Idempotent(database.connect)
    with Publisher(project.app_url, timeout=60) as publisher:
        publisher.publish_many("in", "q", [1, 2, 3])

    def handle(message):
        once.connection.execute(f"INSERT INTO effects VALUES ({message.json()})")
        if message.json() == 1:
            with suppress(database.driver.Error):
                once.connection.execute("SELECT * FROM missing")
        elif message.json() == 2:
            once.connection.rollback()

    Worker(project.app_url, "q", handle, processors=[once], max_messages=3, time_limit=120).run()
    done, parked = ([3], [b"1", b"2"]) if database.driver is psycopg else ([1, 3], [b"2"])
    assert database.effects() == done
    assert [body for _, _, body in project.take("q.error", len(parked))] == parked


def test_no_key_or_another_constraint_is_no_duplicate(deploy, tmp_path):
    project, database = deploy({"q": QUEUE}), Database(sqlite3, tmp_path / "database")
    database.execute("CREATE TABLE wrong (message_key TEXT PRIMARY KEY, other TEXT NOT NULL)")
    project.publish("in", "q", [b""])
    project.publish("in", "q", [b""], message_id="m")
    once = Idempotent(database.connect, table="wrong")
    Worker(project.app_url, "q", pytest.fail, processors=[once], max_messages=2, time_limit=120).run()
    causes = [p.headers["rabbit-setup-exception"] for _, p, _ in project.take("q.error", 2)]
    assert causes == ["Park", "sqlite3.IntegrityError"]


def test_a_duplicate_step_still_passes_its_job_on(deploy, tmp_path):
    """The first delivery may have been killed between its commit and its publish."""
    project, database, calls = deploy({"a": QUEUE, "b": QUEUE}), Database(sqlite3, tmp_path / "database"), []
    publish_twice(project, "a", 1)
    chain = Chain(dict.fromkeys("ab", lambda message: calls.append(message.queue)))
    options = {"processors": [Idempotent(database.connect)], "max_messages": 2, "time_limit": 120}
    Worker(project.app_url, "a", chain, **options).run()
    eventually(lambda: project.ready("b") == 2)
    Worker(project.app_url, "b", chain, **options).run()
    assert calls == ["a", "b"]
