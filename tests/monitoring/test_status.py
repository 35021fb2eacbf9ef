import json
import signal
import subprocess

from tests.support.brokers import eventually
from tests.support.commands import COMMAND
from tests.support.messaging import numbered

TOPOLOGY = """
    unroutable: true
    exchanges: {uploads: {type: topic}}
    queues:
      thumbnails: {bindings: [{exchange: uploads, routing_key: picture.*}], retry: [%s]}
      "orders[eu]": {type: classic}
"""


def rows(project):
    return {row["queue"]: row for row in project.cli("status --format json").json()["queues"]}


def test_every_column(each_broker, make_project):
    project = make_project(each_broker, TOPOLOGY % "1h")
    each_broker.publish(project.vhost, "uploads", "picture.new", numbered(10))
    each_broker.publish(project.vhost, "uploads", "video.new", numbered(4))
    each_broker.publish(project.vhost, "thumbnails.error", "", numbered(3))
    project.reject("thumbnails", 2)
    project.await_ready("thumbnails.retry.1.1h", 2)
    with each_broker.channel(project.vhost) as channel:
        channel.basic_qos(prefetch_count=1)
        next(channel.consume("thumbnails"))
        row = rows(project)["thumbnails"]
        assert [row[key] for key in ("ready", "waiting", "parked", "consumers")] == [7, 2, 3, 1]

        def has_statistics():
            channel.basic_publish("", "orders[eu]", b"")
            found = rows(project)
            return found["thumbnails"]["unacknowledged"] == 1 and found["orders[eu]"]["publish_rate"]

        eventually(has_statistics, interval=1)
        title, _, thumbnails, orders = project.cli("status").out.splitlines()
    assert title.endswith(": 4 unroutable")
    assert thumbnails.split()[:6] == ["thumbnails", "7", "1", "2", "3", "1"]
    assert (orders.split()[0], orders.split()[3:5]) == ("orders[eu]", ["-", "-"])

    project.write_text(TOPOLOGY % "2h")
    assert rows(project)["thumbnails"]["waiting"] is None
    project.set_up()
    assert rows(project)["thumbnails"]["waiting"] == 2, "a retired wait queue still counts"


def test_a_missing_queue_is_not_an_empty_one(broker, make_project):
    project = make_project(broker, "queues: {orders: {}}")
    broker.delete("queues", project.vhost, "orders")
    assert (rows(project)["orders"]["exists"], rows(project)["orders"]["ready"]) == (False, None)
    assert "does not exist" in project.cli("status").out


def test_watch_prints_a_line_at_a_time_until_interrupted(broker, make_project):
    project = make_project(broker, "queues: {orders: {}}")
    command = [*COMMAND, "status", "--watch", "--interval", "200ms", "--format", "json", "--url", broker.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=default_interrupt) as process:
        try:
            counts = (json.loads(line)["queues"][0]["ready"] for line in process.stdout)
            assert next(counts) == 0
            project.send("", [("orders", b"", None)])
            assert 1 in counts
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def default_interrupt():
    """A test run in the background inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_new_queue_has_no_rate_of_zero_unless_it_is_idle(each_broker, make_project):
    project = make_project(
        each_broker, "queues: {classic: {type: classic}, quorum: {type: quorum}, idle: {}}"
    )
    with each_broker.channel(project.vhost) as channel:

        def has_rates():
            for name in ("classic", "quorum"):
                channel.basic_publish("", name, b"")
            rates = {name: row["publish_rate"] for name, row in rows(project).items()}
            assert 0 not in (rates["classic"], rates["quorum"])
            return rates["classic"] and rates["quorum"] and rates["idle"] == 0

        eventually(has_rates, interval=0.5)
