"""What only RabbitMQ 4.3 does: consumer timeouts that no delivery limit counts, and delayed retries."""

import time
from contextlib import suppress

import pytest

from rabbit_setup import Park, Worker, WorkerError
from tests.library.workers import running
from tests.support.brokers import eventually
from tests.support.project import allow

pytestmark = pytest.mark.usefixtures("needs_4_3")


def test_a_handler_that_outlasts_the_consumer_timeout_ends_in_the_error_queue(deploy):
    project = deploy(
        {"q": {"retry": ["1s"], "arguments": {"x-consumer-timeout": 1000, "x-delivery-limit": 2}}}
    )
    project.publish("in", "q", [b"slow", b"quick"])
    seen = []

    def handle(message):
        seen.append((message.body, message.attempt))
        if message.body == b"slow":
            time.sleep(7)

    with running(Worker(project.app_url, "q", handle)):
        [(_, parked, body)] = project.take("q.error", 1)
    assert (body, parked.headers["rabbit-setup-exception"]) == (b"slow", "ConsumerTimeout")
    assert [attempt for body, attempt in seen if body == b"slow"] == [1, 2]
    assert (b"quick", 1) in seen
    assert project.ready("q") == 0


def test_a_worker_that_may_not_see_its_error_queue_is_gone_loses_nothing(deploy):
    project, seen = deploy({"q": {"error_queue": True}}), []
    project.broker.delete("queues", project.vhost, "q.error")
    project.publish("in", "q", [b"kept"])

    def handle(message):
        seen.append(message.body)
        raise Park

    with suppress(WorkerError):
        Worker(project.app_url, "q", handle, time_limit=2).run()
    assert set(seen) == {b"kept"}
    assert [body for _, _, body in project.take("q", 1)] == [b"kept"]


def test_delayed_messages_show_as_waiting_and_count_as_held(project):
    delay = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000}
    plain = {"type": "quorum", "arguments": delay}
    queues = {"plain": plain, "laddered": {**plain, "retry": ["1h"]}}
    project.write(owns="all", queues=queues).apply()
    with project.broker.channel(project.vhost) as channel:
        for name in queues:
            channel.basic_publish("", name, b"later")
            channel.basic_nack(eventually(lambda name=name: channel.basic_get(name)[0]).delivery_tag)
    eventually(lambda: project.ready("plain") == project.ready("laddered") == 0)

    # At once, while the statistics may still show an empty queue.
    project.write(owns="all", queues={"laddered": queues["laddered"]})
    assert "loses-messages" in project.refused("--prune")

    def status():
        rows = project.run("status", "--format", "json").json()["queues"]
        return {row["queue"]: (row["ready"], row["waiting"]) for row in rows}

    project.write(queues=queues)
    eventually(lambda: status() == {"plain": (0, 1), "laddered": (0, 1)}, interval=1)
    row = next(line for line in project.run("status").out.splitlines() if line.startswith("plain"))
    assert row.split()[1:5] == ["0", "0", "1", "-"]

    project.write(queues={**queues, "plain": {"type": "classic"}})
    assert "holds back 1 message for a delayed retry" in project.refused(*allow("moves-messages"))
