import asyncio
from collections import defaultdict

import pytest

from rabbit_setup import AsyncWorker, Chain, Park, Publisher, Retry, UsageError, Worker, WorkerError
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.copies import replay_copy
from rabbit_setup._amqp.endpoint import Endpoint
from rabbit_setup._amqp.mover import move
from tests.support.brokers import eventually
from tests.support.commands import lines_of, python
from tests.support.messaging import numbered

PARKING = {"error_queue": True}


@pytest.mark.parametrize("prefetch", [1, 10])
def test_the_earliest_queue_with_work_always_goes_first(deploy_on_each, prefetch):
    queues = ["high", "middle", "low"]
    project, order = deploy_on_each(dict.fromkeys(queues, PARKING)), []
    with Publisher(project.app_url, timeout=60) as publisher:
        for queue in reversed(queues):
            publisher.publish_many("in", queue, numbered(40))

        def handle(message):
            order.append(message.queue)
            if message.queue == "low":
                publisher.publish("in", "high", b"")

        Worker(project.app_url, queues, handle, prefetch=prefetch, max_messages=160, time_limit=200).run()
    assert order == ["high"] * 40 + ["middle"] * 40 + ["low", "high"] * 40


def test_of_50_jobs_of_14_steps_each_ends_before_the_next_begins(deploy):
    steps = [f"step{number}" for number in range(1, 15)]
    project, calls = deploy(dict.fromkeys(steps, PARKING)), []
    chain = Chain(dict.fromkeys(steps, lambda message: calls.append((message.body, message.queue))))
    project.publish("in", "step1", numbered(50))

    Worker(project.app_url, chain.queues, chain, max_messages=700, time_limit=400).run()

    assert calls == [(job, step) for job in numbered(50) for step in steps]


def test_each_step_has_its_own_retries_and_a_replay_resumes_the_chain(deploy):
    project, calls = deploy({"a": {"retry": ["50ms"]}, "b": PARKING, "c": PARKING}), []
    failures = {"a": [Retry()], "b": [Park()], "c": []}

    async def step(message):
        calls.append((message.queue, message.attempt, message.routing_key, message.headers["mine"]))
        if failures[message.queue]:
            raise failures[message.queue].pop()

    chain = Chain(dict.fromkeys("abc", step))
    project.publish("in", "a", [b""], headers={"mine": 1})
    asyncio.run(AsyncWorker(project.app_url, chain.queues, chain, max_messages=3, time_limit=120).run())
    eventually(lambda: project.ready("b.error"))
    with Connection(Endpoint(project.broker.amqp_url(project.vhost))) as connection:
        move(connection, "b.error", lambda delivery: replay_copy(delivery, "b"))
    asyncio.run(AsyncWorker(project.app_url, chain.queues, chain, max_messages=2, time_limit=120).run())

    assert [call[:2] for call in calls] == [("a", 1), ("a", 2), ("b", 1), ("b", 1), ("c", 1)]
    assert {call[2:] for call in calls} == {("a", 1)}


def test_a_duplicate_gives_the_next_step_the_same_id(deploy):
    project = deploy({"a": PARKING, "b": PARKING})
    for message_id in ("job", "job", "other job"):
        project.publish("in", "a", [b""], message_id=message_id)
    Worker(project.app_url, "a", Chain({"a": id, "b": id}), max_messages=3, time_limit=120).run()
    first, duplicate, other = (properties.message_id for _, properties, _ in project.take("b", 3))
    assert first == duplicate == "d10f73aeb3e9583b97b6556070cd790c" != other


def test_a_step_is_not_acked_unless_the_next_is_confirmed(deploy, dead_url):
    full = {**PARKING, "type": "classic", "arguments": {"x-max-length": 0, "x-overflow": "reject-publish"}}
    project = deploy({"a": PARKING, "full": full, "plain": {}})
    project.publish("in", "a", [b""])
    for following, complaint in [("full", "copy was refused"), ("plain", "`error_queue: true`")]:
        with pytest.raises(WorkerError, match=complaint):
            Worker(project.app_url, "a", Chain({"a": id, following: id}), time_limit=5).run()
    assert len(project.take("a", 1)) == 1
    with pytest.raises(UsageError, match="no step of the chain"):
        Worker(dead_url, "z", Chain({"a": id}))


WORKER = """
import os, sys
from rabbit_setup import Chain, Worker

def step(message):
    os.write(1, f"{message.json()} {message.queue} {message.id}\\n".encode())

chain = Chain(dict.fromkeys("abcd", step))
Worker(sys.argv[1], chain.queues, chain, concurrency=2).run()
"""


def test_killing_workers_loses_no_job_and_skips_no_step(deploy, tmp_path):
    project, log = deploy(dict.fromkeys("abcd", PARKING)), tmp_path / "log"
    with Publisher(project.app_url, timeout=60) as publisher:
        publisher.publish_many("in", "a", numbered(100))

    def calls():
        return list(dict.fromkeys(lines_of(log)))

    with log.open("a") as output:
        for kill_at in (30, 90, 150, 210, 270, 400):
            with python("-c", WORKER, project.app_url, stdout=output):
                eventually(lambda at=kill_at: len(calls()) >= at, 120, 0.01)

    steps = defaultdict(str)
    for call in calls():
        job, step, _ = call.split()
        steps[int(job)] += step
    assert steps == dict.fromkeys(range(100), "abcd")
