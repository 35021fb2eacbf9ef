import asyncio
import time
from dataclasses import dataclass
from datetime import timedelta

import pytest

from rabbit_setup import (
    AsyncRecordingPublisher,
    Event,
    Publication,
    Publisher,
    PublishError,
    RecordingPublisher,
    Retry,
    UsageError,
    Worker,
    load,
)
from rabbit_setup._library.publishing.builder import MessageBuilder
from rabbit_setup._library.publishing.delays import with_time_left
from tests.library.workers import raising
from tests.support.project import Project, command

DUE = "rabbit-setup-delay-due"
EXCHANGES = {"in": {"type": "direct", "max_delay": "15s"}, "plain": {"type": "direct"}}


@dataclass
class Ended(Event, exchange="in", routing_key="q"):
    trial: int


def built(**options):
    return MessageBuilder("in", "q", options).message(b"", envelope=False)


def test_every_way_to_publish_takes_a_delay():
    publisher = AsyncRecordingPublisher(envelope=True)

    async def main():
        async with publisher:
            await publisher.publish("in", "q", {}, delay=timedelta(hours=36))
            await publisher.publish_many("in", "q", [{}], delay=0.1)
            await publisher.publish_batch(
                [Publication("in", "q", {}, delay=5), Publication.of(Ended(1), delay=6)]
            )
            await publisher.send(Ended(2), delay=7)
            await publisher.send(Ended(3), delay=0)

    asyncio.run(main())
    assert [m.delay and m.delay.total_seconds() for m in publisher.messages] == [129_600, 1, 5, 6, 7, None]
    assert {(m.exchange, m.json()["headers"]["exchange"]) for m in publisher.messages} == {("in", "in")}


@pytest.mark.parametrize("delay", [-1, timedelta(seconds=-1), "5s", True, float("nan"), float("inf")])
def test_a_bad_delay_is_refused(delay):
    with pytest.raises(UsageError, match="delay must be"):
        built(delay=delay)


def test_what_cannot_be_delayed():
    with pytest.raises(UsageError, match="default exchange"):
        RecordingPublisher().publish("", "q", b"", delay=1)
    with pytest.raises(UsageError, match="at most 4"):
        built(delay=1, priority=5)


def test_a_late_message_waits_for_what_is_left():
    start = time.time()
    message = built(delay=10, expiration=1)
    due = message.properties.headers[DUE] / 1000
    assert (due >= start + 10, message.properties.expiration) == (True, None)
    assert with_time_left(message, start) == message
    later, overdue = with_time_left(message, due - 4.5), with_time_left(message, due)
    steps = {name.rpartition("-")[2]: value for name, value in later.properties.headers.items()}
    assert steps == {"first": "4", "1": "yes", "due": round(due * 1000), "expiration": "1000"}
    assert (later.exchange, overdue.exchange) == ("in.delay", "in")


def test_the_headers_of_an_earlier_delay_are_dropped():
    stale = {**built(delay=15).properties.headers, "x-death": [], "mine": 1}
    assert dict(built(headers=stale).properties.headers) == {"mine": 1}
    # Left in, this one would have an unroutable message confirmed and dropped.
    from_plain_client = {"rabbit-setup-delay-first": "1", "x-death": [], "x-last-death-queue": "in.delay.due"}
    assert not built(headers=from_plain_client).properties.headers
    assert set(built(headers=stale, delay=16).properties.headers) == {"mine", DUE, "rabbit-setup-delay-first"}


def test_chain_limits_hold_in_a_recording_publisher(tmp_path):
    bindings = [{"exchange": name, "routing_key": "q"} for name in EXCHANGES]
    project = Project(tmp_path, None, "v").write(exchanges=EXCHANGES, queues={"q": {"bindings": bindings}})
    publisher = RecordingPublisher(load(project.path))
    publisher.publish("in", "q", b"", delay=15)
    for exchange, reason in [("in", "unroutable"), ("plain", "missing-exchange")]:
        with pytest.raises(PublishError, match="max_delay") as failure:
            publisher.publish(exchange, "q", b"", delay=16)
        assert failure.value.reason == reason


def test_chain_delivers_on_time_also_from_the_spool(deploy, dead_url, tmp_path):
    project = deploy({"q": {}}, EXCHANGES)
    with Publisher(f"{dead_url}/{project.vhost}", spool=tmp_path) as publisher:
        publisher.publish("in", "q", b"overdue", delay=1)
        publisher.publish("in", "q", b"spooled", delay=7)
    assert 'exchange "in",' in command("spool", "list", tmp_path).out
    time.sleep(3)
    with Publisher(project.app_url, spool=tmp_path, timeout=60) as publisher:
        assert publisher.drain() == 2
        publisher.publish("in", "q", b"fresh", delay=3, expiration=0.1)
    flags = ["--amqp-url", project.app_url, "--exchange", "in", "--routing-key", "q"]
    assert command("publish", *flags, "--delay", "1s", "shell").code == 0
    lateness = {}
    with project.broker.channel(project.vhost) as channel:
        for _, properties, body in channel.consume("q", auto_ack=True, inactivity_timeout=30):
            lateness[body] = time.time() - properties.headers[DUE] / 1000
            if len(lateness) == 4:
                break
    assert min(lateness.values()) >= 0
    assert lateness[b"spooled"] < 2.9, "its wait began again"


def test_chain_refusals_name_the_cure_and_are_not_spooled(deploy, tmp_path):
    project = deploy({"q": {}}, EXCHANGES)
    admin = project.broker.amqp_url(project.vhost)
    for url, exchange, reason in [
        (project.app_url, "in", "unroutable"),
        (admin, "plain", "missing-exchange"),
        (project.app_url, "plain", "not-permitted"),
    ]:
        with Publisher([url, url], spool=tmp_path, timeout=60) as publisher:
            with pytest.raises(PublishError, match="max_delay") as failure:
                publisher.publish(exchange, "q", b"", delay=16)
            assert (failure.value.reason, publisher.health().spool_depth) == (reason, 0)
            assert f'"{exchange}"' in str(failure.value)
    assert project.ready("q") == 0


def test_chain_leaves_no_trace_in_what_a_worker_sees(deploy):
    project, seen = deploy({"q": {"retry": ["50ms"]}}, EXCHANGES), []
    with Publisher(project.app_url, timeout=60) as publisher:
        publisher.publish("in", "q", b"", delay=3)
        Worker(project.app_url, "q", raising(Retry(), seen), max_messages=2, time_limit=60).run()
        publisher.publish("in", "q", b"", delay=1, headers=seen[0].headers)
        Worker(project.app_url, "q", seen.append, max_messages=1, time_limit=60).run()
    assert [(m.exchange, m.routing_key, m.attempt) for m in seen] == [("in", "q", n) for n in (1, 2, 1)]
    [(_, parked, _)] = project.take("q.error", 1)
    assert parked.headers["rabbit-setup-exchange"] == "in"
