"""Workers that use basic.get, and brokers that count no messages."""

import threading
from contextlib import contextmanager

import pika
import pytest

from rabbit_setup._model.clients import Client, Poller, VhostClients
from rabbit_setup._model.counts import Counts
from rabbit_setup._monitoring.takers import takers_of
from tests.support.brokers import eventually
from tests.support.project import command

QUEUES = """
    queues:
      idle: {type: quorum, alerts: {min_consumers: 1}, workers: {min: 1, max: 1}}
      busy: {type: classic, alerts: {min_consumers: 1}}
      short: {type: classic, alerts: {min_consumers: 9}}
      deserted: {type: classic, alerts: {min_consumers: 1}}
"""
POLLED, QUIET = Counts(is_polled=True), Counts(publish_rate=0)
TWO = [Poller(Client(name, "app", "host", 1)) for name in "ab"]


@pytest.mark.parametrize(
    ("other", "clients", "expected"),
    [
        (QUIET, VhostClients(pollers=TWO), (2, 2)),
        (POLLED, VhostClients(pollers=TWO), (1, 2)),
        (Counts(unacknowledged=1, consumers=1, was_polled=True), VhostClients(pollers=TWO), (1, 2)),
        (QUIET, VhostClients(pollers=[TWO[0], Poller(TWO[1].client, is_at_work=False)]), (1, 2)),
        (QUIET, VhostClients(blind_spot="no tag"), (1, None)),
    ],
)
def test_pollers_are_counted_only_as_far_as_the_channels_show(other, clients, expected):
    assert takers_of("q", 0, {"q": POLLED, "other": other}, clients) == expected


@contextmanager
def repeating(project, name, action):
    parameters = pika.URLParameters(project.broker.amqp_url(project.vhost))
    parameters.client_properties = {"connection_name": name}
    stop = threading.Event()

    def repeat():
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            while not stop.wait(0.05):
                action(channel)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def states(project, alert="min_consumers"):
    checks = project.cli("check --format json").json()["checks"]
    return {check["queue"]: check["state"] for check in checks if check["alert"] == alert}


def audit(project):
    return command("audit", "--url", project.url, "--vhost", project.vhost, "--format", "json").json()


def test_a_poller_is_a_consumer_whether_idle_or_busy(each_broker, make_project):
    project = make_project(each_broker, QUEUES)
    for queue in ("busy", "deserted"):
        project.fill(queue, [b"1", b"2"])

    def status():
        found = project.cli("status --clients --format json").json()
        queues, (clients,) = {row["queue"]: row for row in found["queues"]}, found["clients"]
        rates = {one["name"]: (one["publish_rate"], one["deliver_rate"]) for one in clients["connected"]}
        has_settled = (
            queues["idle"]["polled"] and queues["short"]["polled"] and queues["busy"]["unacknowledged"]
        )
        is_busy = queues["busy"]["deliver_rate"] == 0 and len(clients["pollers"]) == 3
        return has_settled and is_busy and min(rates.get("flood", [0])) > 5 and (queues, rates)

    def flood(channel):
        channel.basic_publish("", "short", b"")
        channel.basic_get("short", auto_ack=True)

    with (
        repeating(project, "asker", lambda channel: channel.basic_get("idle")),
        repeating(project, "flood", flood),
        each_broker.channel(project.vhost) as slow,
    ):
        assert slow.basic_get("busy")[2] == b"1"
        queues, rates = eventually(status, interval=1)
        assert [(queues[name]["consumers"], queues[name]["polled"]) for name in ("busy", "deserted")] == [
            (0, True),
            (0, False),
        ]
        assert rates["asker"] == (0, 0)
        rows = [line.split() for line in project.cli("status --clients").out.splitlines()]
        assert [row[5] for row in rows if row[:1] in (["idle"], ["deserted"])] in (["1+", "0"], ["0", "1+"])
        assert {row[3] for row in rows if row[:1] == ["polls"]} == {"asker", "flood", "-"}
        assert states(project) == {"idle": "OK", "busy": "OK", "short": "CRITICAL", "deserted": "CRITICAL"}
        scaled = project.cli("scale --queue idle --dry-run --format json").json()
        assert (scaled["running"], scaled["started"]) == (1, 0)
        found = {
            (finding["rule"], finding["objects"][0]["name"])
            for finding in audit(project)["findings"]
            if finding["rule"] in ("no-consumer", "unused-queue", "no-acknowledgements")
        }
        assert found == {("no-consumer", "deserted"), ("no-acknowledgements", "flood")}


def test_a_poller_that_pauses_is_still_there(broker, make_project):
    project = make_project(broker, "queues: {q: {type: classic, alerts: {min_consumers: 1}}}")

    def polls():
        return broker.get("queues", project.vhost, "q").get("message_stats", {})

    with broker.channel(project.vhost) as channel:
        eventually(
            lambda: channel.basic_get("q") and polls().get("get_empty_details", {}).get("rate"), interval=1
        )
        eventually(lambda: not polls()["get_empty_details"]["rate"], interval=1)
        assert states(project) == {"q": "OK"}


def test_what_the_broker_does_not_count_is_unknown(uncounted, make_project):
    queues = "queues: {q: {type: classic, alerts: {min_consumers: 1, max_silence: 1s}}}"
    project = make_project(uncounted, queues)
    project.fill("q", [b""])

    def status():
        found = project.cli("status --clients --format json").json()
        return found["queues"][0]["unacknowledged"] == 0 and found["clients"][0]["connected"] and found

    with uncounted.channel(project.vhost):
        found = eventually(status, interval=1)
        (queue,), (clients,) = found["queues"], found["clients"]
        assert [queue[name] for name in ("ready", "publish_rate", "deliver_rate", "polled")] == [
            1,
            None,
            None,
            None,
        ]
        assert (clients["pollers"], clients["connected"][0]["publish_rate"]) == (None, None)
        assert states(project) == states(project, "max_silence") == {"q": "UNKNOWN"}
        # An audit goes by the statistics, which may be yet to show the message.
        eventually(lambda: 'The backlog of "q"' in " ".join(audit(project)["not_checked"]), interval=1)
        assert "no-consumer" not in {finding["rule"] for finding in audit(project)["findings"]}
    eventually(lambda: states(project) == {"q": "CRITICAL"}, interval=1)
