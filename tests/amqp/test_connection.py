import math
import socket

import pytest

from rabbit_setup._amqp import counts, requests
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.endpoint import Endpoint
from rabbit_setup._amqp.errors import (
    AccessRefusedError,
    LockedError,
    NoSuchObjectError,
    UnavailableError,
)
from rabbit_setup._model.errors import UsageError
from tests.support.brokers import eventually


def test_counts_and_deletes(each_broker, vhost, connection, declare):
    assert connection.server_properties["cluster_name"] == each_broker.get("cluster-name")["name"]
    with pytest.raises(NoSuchObjectError, match="no queue 'q'"):
        requests.queue_counts(connection, "q")
    declare("q")
    each_broker.publish(vhost, "", "q", [b"1", b"2"])
    assert requests.queue_counts(connection, "q") == (2, 0)
    assert requests.delete_queue(connection, "q") == 2
    assert each_broker.get("queues", vhost, "q") is None


@pytest.mark.parametrize("are_late", [False, True])
def test_many_counts_leave_out_a_refusal_and_late_zeros(
    each_broker, vhost, connection, declare, monkeypatch, are_late
):
    monkeypatch.setattr(counts, "_BROKERS_PATIENCE_SECONDS", 0 if are_late else math.inf)
    empty = {f"empty.{n}": (0, 0) for n in range(counts.PARALLEL_COUNTS + 1)}
    for name in (*empty, "full"):
        declare(name)
    each_broker.publish(vhost, "", "full", [b"1", b"2"])
    before = len(connection.transport._channels)

    found = dict(counts.prompt_counts(connection, [*empty, "full", "missing"]))

    assert found == {"full": (2, 0)} | ({} if are_late else empty)
    eventually(lambda: len(connection.transport._channels) == before)


def test_a_lock_lasts_as_long_as_its_connection(each_broker, vhost, connection):
    with Connection(connection.endpoint) as holder:
        requests.take_lock(holder, "lock")
        with pytest.raises(LockedError):
            requests.take_lock(connection, "lock")
    eventually(lambda: each_broker.get("queues", vhost, "lock") is None)
    requests.take_lock(connection, "lock")


def test_a_rehearsal_checks_the_exchange_and_delivers_nothing(each_broker, vhost, connection, declare):
    declare("q", "quorum")
    each_broker.put("users", vhost, body={"password": "p", "tags": ""})
    only = {"configure": "", "read": "", "write": "^(amq.default|missing)$"}
    each_broker.put("permissions", vhost, vhost, body=only)
    with Connection(Endpoint(each_broker.amqp_url(vhost, f"{vhost}:p"))) as limited:
        limited.wait(requests.rehearse_publish(limited, "", "q"))
        with pytest.raises(NoSuchObjectError):
            limited.wait(requests.rehearse_publish(limited, "missing"))
        with pytest.raises(AccessRefusedError):
            limited.wait(requests.rehearse_publish(limited, "amq.topic"))
    assert each_broker.ready(vhost, "q") == 0


def test_failures_to_connect_name_the_cause_and_not_the_password(broker):
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cases = [
            (f"127.0.0.1:{broker.node.amqp_port}", 60, "403 ACCESS_REFUSED - Login was refused"),
            (f"127.0.0.1:{broker.node.http_port}", 60, "not AMQP"),
            (f"127.0.0.1:{closed.getsockname()[1]}", 60, "Connection refused"),
            (f"127.0.0.1:{silent.getsockname()[1]}", 0.3, "no answer within 0.3 s"),
        ]
        for address, timeout, reason in cases:
            with pytest.raises(UnavailableError, match=reason) as failure:
                Connection(Endpoint(f"amqp://guest:hunter2@{address}"), timeout=timeout)
            assert address in str(failure.value)
            assert "hunter2" not in str(failure.value)
    with pytest.raises(UnavailableError, match="vhost nowhere not found"):
        Connection(Endpoint(broker.amqp_url("nowhere")))


def test_a_silent_broker_reads_the_same_when_the_timer_of_pika_fires_before_ours(monkeypatch):
    wait = Connection.wait
    monkeypatch.setattr(Connection, "wait", lambda self, promise: wait(self, promise, 60))
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UnavailableError) as failure:
        Connection(Endpoint(f"amqp://127.0.0.1:{silent.getsockname()[1]}"), timeout=0.3)
    assert str(failure.value).endswith("no answer within 0.3 s")


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter2@mq",
        "me:hunter2@mq",
        "amqp://me:hunter2/x@mq",
        "amqp://me:12/hunter2@mq",
        "amqp://me:12#hunter2@mq",
        "amqp://me:12?hunter2@mq",
        "amqp://me:hunter2@mq:port",
        "amqp://me:hunter2@mq/a/b",
        "amqp://me:hunter2@mq?heartbeet=1",
        "amqp://",
    ],
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(UsageError, match="AMQP URL") as failure:
        Endpoint(url)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("path", "name"), [("", "/"), ("/", "/"), ("//", "/"), ("/%2F", "/"), ("/a%2Fb\n", "a/b")]
)
def test_the_vhost_of_a_url(path, name):
    assert Endpoint(f"amqp://mq{path}").vhost == name
