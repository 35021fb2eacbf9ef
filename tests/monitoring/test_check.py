import socket
from contextlib import chdir
from pathlib import Path

import pytest

from rabbit_setup._management.counts import require_running
from rabbit_setup._management.session import Session
from rabbit_setup._management.target import Target
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key
from rabbit_setup._monitoring.silence import PublishCounter, SilenceRecord, advanced, read_record
from tests.support.brokers import eventually
from tests.support.messaging import failed, numbered

TOPOLOGY = """
    unroutable: true
    exchanges: {uploads: {type: topic}}
    queues:
      thumbnails:
        error_queue: true
        alerts: {max_depth: 3, min_consumers: 1, max_errors: 1, max_error_age: 1h}
"""
SILENCE = "queues: {orders: {type: classic, alerts: {max_silence: %s}}}"


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def states(project, *words):
    return {
        check["alert"]: check["state"]
        for check in project.cli("check --format json", *words).json()["checks"]
    }


def not_ok(project):
    return {alert: state for alert, state in states(project).items() if state != "OK"}


def test_each_alert_fires_and_clears(each_broker, make_project):
    project = make_project(each_broker, TOPOLOGY)
    eventually(lambda: not_ok(project) == {"min_consumers": "CRITICAL"}, interval=1)
    with each_broker.channel(project.vhost) as channel:
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume("thumbnails", lambda *_: None)
        each_broker.publish(project.vhost, "", "thumbnails", numbered(4))
        project.send("thumbnails.error", [("k", b"", failed("thumbnails", "Boom", ago=3_000))])
        result = project.cli("check")
        assert result.code == 0
        assert result.out.startswith("RABBITMQ OK - 6 checks passed | ")
        assert f"'{project.vhost}/thumbnails max_depth'=3;;3 " in result.out

        each_broker.publish(project.vhost, "", "thumbnails", numbered(1))
        result = project.cli("check")
        assert result.code == 2
        assert result.out.startswith(
            f"RABBITMQ CRITICAL - {project.vhost}/thumbnails max_depth: 4 ready, above 3 |"
        )
        channel.queue_purge("thumbnails")

        project.send("thumbnails.error", [("k", b"", failed("thumbnails", "Boom", ago=1))])
        assert not_ok(project) == {"max_errors": "CRITICAL"}
        project.take("thumbnails.error")
        for properties, state in ((failed("thumbnails", "Boom", ago=4_000), "CRITICAL"), (None, "UNKNOWN")):
            project.send(
                "thumbnails.error", [("k", b"", failed("thumbnails", "Boom")), ("k", b"", properties)]
            )
            assert states(project)["max_error_age"] == state
            project.take("thumbnails.error")

        each_broker.publish(project.vhost, "uploads", "video.new", numbered(1))
        eventually(lambda: not_ok(project) == {"unroutable": "WARNING"}, interval=1)
        eventually(lambda: project.cli("check").code == 1, interval=1)  # 3 while old statistics show
        project.take("unroutable")
        eventually(lambda: project.cli("check").code == 0, interval=1)


def test_parked_messages_that_someone_is_reading_still_count(broker, make_project):
    project = make_project(broker, "queues: {q: {error_queue: true, alerts: {max_errors: 0}}}")
    project.send("q.error", [("k", b"", None)])
    eventually(lambda: broker.get("queues", project.vhost, "q.error").get("messages") == 1, interval=1)
    with broker.channel(project.vhost) as channel:
        next(channel.consume("q.error"))
        assert states(project)["max_errors"] == "CRITICAL"


def test_silence_fires_and_clears(broker, make_project):
    project = make_project(broker, SILENCE % "1h")
    assert states(project)["max_silence"] == "UNKNOWN"
    project.write_text(SILENCE % "3s")
    eventually(lambda: states(project)["max_silence"] == "CRITICAL", interval=1)

    def publish_and_check():
        project.send("", [("orders", b"", None)])
        return states(project)["max_silence"] == "OK"

    eventually(publish_and_check, interval=1)
    eventually(lambda: states(project)["max_silence"] == "CRITICAL", interval=1)


def test_alarms_an_outage_and_a_restart(own_broker, make_project):
    project = make_project(own_broker, SILENCE % "1h")
    project.send("", [("orders", b"", None)])
    eventually(lambda: project.cli("check").code == 0, interval=1)
    own_broker.ctl("set_vm_memory_high_watermark", "0")
    try:
        eventually(lambda: states(project)["alarm"] == "CRITICAL", interval=1)
        assert "publishers are blocked: memory on" in project.cli("check").out
    finally:
        own_broker.ctl("set_vm_memory_high_watermark", "0.6")
    eventually(lambda: project.cli("check").code == 0, interval=1)

    [record] = Path("state").rglob("*.json")
    before = read_record(record)
    own_broker.stop()
    try:
        assert project.cli("check").code == 3
    finally:
        with chdir(own_broker.node.folder):  # the broker outlives this test's folder
            own_broker.start()
    eventually(lambda: project.cli("check").code == 0, interval=1)
    after = read_record(record)
    assert (before.counter, after.counter) == (1, 0)
    assert (after.silent_since, after.published_after) == (before.silent_since, before.published_after)


def test_a_queue_that_has_crashed_is_not_an_empty_one(own_broker, make_project):
    project = make_project(own_broker, "queues: {q: {error_queue: true, alerts: {max_errors: 0}}}")
    project.send("q.error", [("k", b"", None)])
    eventually(lambda: own_broker.get("queues", project.vhost, "q.error").get("messages") == 1, interval=1)
    server = f"quorum_queues, {{'{project.vhost}_q.error', node()}}"
    own_broker.ctl("eval", f"ok = ra:stop_server({server}).")
    try:
        assert project.counts("q.error") == (0, 0)
        assert states(project)["max_errors"] != "OK"
        listing = project.cli("errors list --timeout 5s")
        assert (listing.code, "Not read" in listing.out) == (1, True)
    finally:
        own_broker.ctl("eval", f"ra:restart_server({server}).")


def test_a_queue_in_a_minority_is_not_counted(respx_mock):
    respx_mock.get("http://127.0.0.1:9/api/queues/media/q").respond(json={"name": "q", "state": "minority"})
    with (
        Session(Target("http://127.0.0.1:9", "127.0.0.1")) as session,
        pytest.raises(BrokerError, match="minority"),
    ):
        require_running(session, Key("default", "queue", "media", "q"))


def test_without_amqp_it_falls_back_on_statistics(broker, make_project, unique, closed_port):
    project = make_project(broker, "queues: {orders: {alerts: {max_depth: 0}}}")
    broker.put("users", unique, body={"password": "p", "tags": "management"})
    broker.put("permissions", project.vhost, unique, body=dict.fromkeys(("configure", "write", "read"), "^$"))
    project.send("", [("orders", b"", None)])
    options = ["-u", unique, "-p", "p", "--amqp-url", f"amqp://127.0.0.1:{closed_port}"]
    eventually(lambda: states(project, *options)["max_depth"] == "CRITICAL", interval=1)
    assert states(project, *options[:4]) == {"alarm": "OK", "max_depth": "CRITICAL"}


@pytest.mark.parametrize(
    "row",
    [
        {"state": "running"},
        {"state": "down", "messages": 0, "messages_ready": 0, "consumers": 1},
        {"state": "minority", "messages": 0, "messages_ready": 0, "consumers": 1},
    ],
)
def test_missing_or_stale_statistics_are_unknown(offline, respx_mock, row):
    offline.write_text("queues: {q: {alerts: {max_depth: 5, min_consumers: 1, max_silence: 1h}}}")
    api = "http://127.0.0.1:9/api"
    respx_mock.get(f"{api}/overview").respond(json={"rabbitmq_version": "4.2.5"})
    respx_mock.get(f"{api}/whoami").respond(json={"name": "guest", "tags": ["management"]})
    respx_mock.get(f"{api}/health/checks/alarms").respond(json={"status": "ok"})
    respx_mock.get(f"{api}/queues/media").respond(json=[{"name": "q", "type": "quorum", **row}])
    respx_mock.get(f"{api}/exchanges/media").respond(json=[])
    found = states(offline, "--url", api)
    assert found == {"alarm": "OK", **dict.fromkeys(("max_depth", "min_consumers", "max_silence"), "UNKNOWN")}


def test_every_failure_to_find_out_is_unknown(broker, make_project, closed_port):
    project = make_project(broker, "queues: {orders: {alerts: {max_depth: 1}}}")

    def assert_unknown(reason, *words):
        result = project.cli("check", *words)
        assert (result.code, result.out[:19]) == (3, "RABBITMQ UNKNOWN - ")
        assert reason in result.out
        assert project.cli("check --format json", *words).json()["state"] == "UNKNOWN"

    assert_unknown("refused the login", "--password", "wrong")
    assert_unknown("declare no vhost", "--vhost", "other")
    assert_unknown("Cannot read", "missing.yml")
    assert_unknown("Cannot connect", "--port", closed_port)
    project.write_text("queues: {orders: {alerts: {max_errors: 1}}}")
    assert_unknown('"orders.error": it does not exist')
    project.write_text("queues: {a|b: {alerts: {max_depth: 1}}}")
    assert_unknown("a\\x7cb max_depth: it does not exist")
    project.write_text("queues: {orders: {alerts: {max_dept: 1}}}")
    assert_unknown("Unknown key")
    assert project.cli("check --no-such-flag").code == 3


@pytest.mark.parametrize(
    ("counter", "bounds"),
    [
        pytest.param(PublishCounter(7), (100, 200), id="no change"),
        pytest.param(PublishCounter(9), (1_000, 5_000), id="a publish since the last reading"),
        pytest.param(PublishCounter(0), (100, 200), id="a restart"),
        pytest.param(PublishCounter(2), (1_000, 5_000), id="a restart and a publish"),
        pytest.param(PublishCounter(7, last_rise=30), (4_970, 4_970), id="a restart and as many publishes"),
    ],
)
def test_the_record_brackets_the_last_publish(counter, bounds):
    record = read_record(Path(__file__).with_name("silence-1.json"))
    assert advanced(record, counter, now=5_000) == SilenceRecord(counter.value, 5_000, *bounds)


def test_a_cluster_that_loses_one_nodes_count_has_seen_no_publish():
    assert advanced(SilenceRecord(7, 1_000, 100, 200), PublishCounter(4), now=1_060) == SilenceRecord(
        4, 1_060, 100, 200
    )


def test_a_damaged_record_or_a_clock_set_back_starts_the_watch_again(tmp_path):
    (tmp_path / "record").write_bytes(b'{"format": 1, "cou\xff')
    assert read_record(tmp_path / "record") is None
    assert advanced(SilenceRecord(7, 1_000, 900, 900), PublishCounter(7), now=500) == SilenceRecord(
        7, 500, None, 500
    )
