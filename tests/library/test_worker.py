import asyncio
import logging
import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import datetime

import pytest

from rabbit_setup import (
    AsyncWorker,
    Park,
    Publisher,
    PublishError,
    Retry,
    Stop,
    UsageError,
    Worker,
    WorkerError,
    after_each,
    log_handled,
)
from tests.library.workers import raising, running
from tests.support.brokers import eventually
from tests.support.messaging import ODD_FIELDS, OddProperties, bodies, numbered, take_raw_properties

LADDER = {"retry": ["50ms", "60ms", "70ms"]}
PARKING = {"error_queue": True}


class DatabaseGone(Exception):
    pass


def outcomes(caplog):
    return [record.outcome for record in caplog.records if hasattr(record, "outcome")]


def test_three_steps_give_four_deliveries_and_one_parked_message(deploy_on_each, work, caplog):
    project, seen = deploy_on_each({"q": LADDER}), []
    project.publish(
        "in", "q", [b"x"], message_id="m", expiration="600000", user_id="guest", headers={"CC": ["other"]}
    )

    assert (
        work(project.app_url, "q", raising(TimeoutError("too slow"), seen), max_messages=4) == "max_messages"
    )

    assert [(m.attempt, m.id, m.exchange, m.routing_key) for m in seen] == [
        (n, "m", "in", "q") for n in (1, 2, 3, 4)
    ]
    # RabbitMQ 4.3 does not tell this user whether there is a fourth step.
    last = "parked" if project.broker.version < (4, 3) else "retried"
    assert outcomes(caplog) == ["retried", "retried", "retried", last]
    [(method, parked, body)] = project.take("q.error", 1)
    assert (method.routing_key, body, parked.delivery_mode) == ("q", b"x", 2)
    assert (parked.expiration, parked.user_id) == (None, None)
    counters = ("x-delivery-count", "x-acquired-count")
    headers = {name: value for name, value in parked.headers.items() if name not in counters}
    assert isinstance(headers.pop("rabbit-setup-failed-at"), datetime)
    assert "in handle" in headers.pop("rabbit-setup-traceback")
    assert headers == {
        "rabbit-setup-to": "retry.4",
        "rabbit-setup-queue": "q",
        "rabbit-setup-failures": 4,
        "rabbit-setup-exception": "TimeoutError",
        "rabbit-setup-exception-text": "too slow",
        "rabbit-setup-exchange": "in",
        "rabbit-setup-expiration": "600000",
        "rabbit-setup-user-id": "guest",
        "rabbit-setup-cc": ["other"],
    }
    assert project.ready("q") == 0


def test_a_retry_is_not_seen_by_a_queue_on_the_same_fanout(deploy_on_each):
    on_fanout = {"bindings": [{"exchange": "pictures"}], **LADDER}
    project = deploy_on_each({"resize": on_fanout, "dedupe": on_fanout}, {"pictures": {"type": "fanout"}})
    project.broker.publish(project.vhost, "pictures", "new", [b"x"])
    attempts = []

    def resize(message):
        attempts.append(message.attempt)
        if message.attempt == 1:
            raise Retry

    Worker(project.app_url, "resize", resize, max_messages=2, time_limit=120).run()

    assert attempts == [1, 2]
    assert [project.ready(queue) for queue in ("resize", "resize.error", "dedupe")] == [0, 0, 1]


@pytest.mark.parametrize("turns", ["RWRW", "WRRW", "RRWR"])
def test_a_worker_and_a_consumer_that_only_rejects_count_together(deploy_on_each, turns):
    project, seen = deploy_on_each({"q": LADDER}), []
    project.publish("in", "q", [b"x"])
    for turn in turns:
        if turn == "W":
            Worker(project.app_url, "q", raising(Retry(), seen), max_messages=1, time_limit=120).run()
        else:
            with project.broker.channel(project.vhost) as channel:
                method = eventually(lambda: channel.basic_get("q")[0])
                channel.basic_reject(method.delivery_tag, requeue=False)
    assert [m.attempt for m in seen] == [n for n, turn in enumerate(turns, 1) if turn == "W"]
    assert {m.exchange for m in seen} == {"in"}
    assert bodies(project.take("q.error", 1)) == [b"x"]


def test_odd_headers_survive_a_retry_unchanged(deploy_on_each, monkeypatch):
    project, seen = deploy_on_each({"q": {"retry": ["50ms"]}}), []
    with project.broker.channel(project.vhost) as channel:
        channel.basic_publish("in", "q", b"", OddProperties())

    Worker(
        project.app_url, "q", raising(Retry("caf\udce9" * 5_000), seen), max_messages=2, time_limit=120
    ).run()

    assert (seen[1].headers["double"], seen[1].headers["latin-1"]) == (0.3, b"caf\xe9")
    eventually(lambda: project.ready("q.error"))
    raw = take_raw_properties(project.broker, project.vhost, "q.error", monkeypatch)
    assert [field for field in ODD_FIELDS if field not in raw] == []
    assert len(raw) < 7_000


def test_other_failures_are_parked_at_once(deploy, work):
    project = deploy({"q": LADDER})
    project.publish("in", "q", [b"park", b"bug", b"{", b"limited", b"{}"])

    def handle(message):
        errors = {
            b"park": Park("no"),
            b"bug": DatabaseGone("at postgres://app:hunter2@db"),
            b"limited": Retry(),
        }
        if message.body in errors:
            raise errors[message.body]
        message.json()

    work(project.app_url, "q", handle, max_attempts=1, max_messages=5)

    parked = [p.headers for _, p, _ in project.take("q.error", 4)]
    names = [headers["rabbit-setup-exception"] for headers in parked]
    assert names == ["Park", f"{__name__}.DatabaseGone", "Park", "Retry"]
    assert "hunter2" not in parked[1]["rabbit-setup-exception-text"]
    assert project.ready("q") == 0


@pytest.mark.parametrize("error", [Stop("enough"), DatabaseGone("enough")])
def test_stop_requeues_and_ends_the_worker(deploy, work, error):
    project, seen = deploy({"q": LADDER}), []
    project.publish("in", "q", numbered(3))
    with pytest.raises(WorkerError, match="enough") as failure:
        work(project.app_url, "q", raising(error, seen), stop_on=(DatabaseGone,))
    assert failure.value.__cause__ is error
    assert len(seen) == 1
    work(project.app_url, "q", seen.append, max_messages=3)
    assert sorted((m.body, m.attempt) for m in seen[1:]) == [(body, 1) for body in numbered(3)]


def test_a_copy_that_is_too_large_goes_without_its_traceback_and_then_not_at_all(deploy):
    project = deploy({"q": PARKING})
    project.publish("in", "q", [b"tight"], headers={"padding": "x" * 128_500})
    project.publish("in", "q", [b"too tight"], headers={"padding": "x" * 130_500})

    with pytest.raises(WorkerError, match="copy was refused"):
        Worker(project.app_url, "q", raising(Park("y" * 3_000)), time_limit=120).run()

    [(_, parked, body)] = project.take("q.error", 1)
    assert body == b"tight"
    assert "rabbit-setup-traceback" not in parked.headers
    assert bodies(project.take("q", 1)) == [b"too tight"]


@pytest.mark.parametrize(("trust_loop", "parked_after"), [(True, [3]), (False, [1, 3])])
def test_a_hand_written_loop_is_counted_by_x_death_alone(deploy_on_each, trust_loop, parked_after):
    def dead_letters_to(key, **more):
        return {"arguments": {"x-dead-letter-exchange": "in", "x-dead-letter-routing-key": key, **more}}

    queues = {
        "q": {"bindings": [{"exchange": "in", "routing_key": ["q", "back"]}], **dead_letters_to("wait")},
        "wait": dead_letters_to("back", **{"x-message-ttl": 50}),
        "parked": {},
    }
    project, seen = deploy_on_each(queues), []
    project.publish("in", "q", [b"x"], headers={"rabbit-setup-queue": "q", "rabbit-setup-failures": 7})
    options = {"park_to": ("in", "parked"), "max_attempts": 3, "max_messages": 3, "time_limit": 120}

    Worker(project.app_url, "q", raising(Retry(), seen), trust_loop=trust_loop, **options).run()

    assert [(message.attempt, message.routing_key) for message in seen] == [(1, "q"), (2, "q"), (3, "q")]
    parked = [properties.headers for _, properties, _ in project.take("parked", len(parked_after))]
    assert [headers["rabbit-setup-failures"] for headers in parked] == parked_after
    assert parked[-1]["rabbit-setup-routing-key"] == "q"


def test_it_refuses_to_start_with_nowhere_to_put_failures(deploy_on_each):
    project = deploy_on_each({"plain": {}, "q": PARKING})
    project.publish("in", "plain", [b"x"])
    project.broker.delete("queues", project.vhost, "q.error")
    admin = project.broker.amqp_url(project.vhost)
    # RabbitMQ 4.3 says that a queue is missing only to a user with some permission on it.
    told = project.app_url if project.broker.version < (4, 3) else admin
    cases = [
        (project.app_url, "plain", {}, "`error_queue: true`"),
        (admin, "plain", {}, "`error_queue: true`"),
        (told, "q", {}, "no queue 'q.error'"),
        (told, "mistyped", {}, "no queue 'mistyped'"),
        (admin, "plain", {"park_to": ("gone", ""), "max_attempts": 2}, "no exchange 'gone'"),
        (project.app_url.replace(":secret@", ":wrong@"), "q", {}, "Login was refused"),
    ]
    for url, queue, options, complaint in cases:
        with pytest.raises(WorkerError, match=complaint):
            Worker(url, queue, pytest.fail, time_limit=30, **options).run()
    assert project.ready("plain") == 1


def test_compiled_permissions_allow_no_other_publishing(deploy_on_each):
    project = deploy_on_each({"q": LADDER, "other": LADDER}, permission={"consume": ["q"], "publish": []})
    with Publisher(project.app_url, timeout=60) as publisher:
        for exchange in ("", "in", "other.resend", "q.error"):
            with pytest.raises(PublishError, match="ACCESS_REFUSED"):
                publisher.publish(exchange, "other", b"")
    project.publish("in", "q", [b"x"])
    Worker(project.app_url, "q", raising(Park()), max_messages=1, time_limit=120).run()
    assert bodies(project.take("q.error", 1)) == [b"x"]


def test_budgets(deploy, work, dead_url):
    project, seen = deploy({"q": PARKING}), []
    project.publish("in", "q", numbered(10))
    assert work(project.app_url, "q", seen.append, max_messages=4, concurrency=3) == "max_messages"
    assert len(seen) == 4
    assert work(project.app_url, "q", seen.append, memory_limit=1_000_000) == "memory_limit"
    assert len(seen) == 5
    work(project.app_url, "q", seen.append, max_messages=5, memory_limit=2**40)
    assert sorted(message.body for message in seen) == numbered(10)
    assert work(project.app_url, "q", seen.append, idle_timeout=0.2) == "idle_timeout"
    assert work(project.app_url, "q", seen.append, time_limit=0.3) == "time_limit"
    assert len(seen) == 10
    with pytest.raises(WorkerError, match="No broker could be reached"):
        work(dead_url, "q", seen.append, idle_timeout=0.3)


def test_short_runs_do_not_use_up_the_delivery_limit_of_waiting_messages(deploy):
    project, seen = deploy({"q": {**PARKING, "arguments": {"x-delivery-limit": 2}}}), []
    project.publish("in", "q", numbered(6))
    for _ in range(6):
        Worker(project.app_url, "q", seen.append, max_messages=1, time_limit=30).run()
    assert sorted(message.body for message in seen) == numbered(6)


def test_a_slow_message_is_not_acked_along_with_later_ones(deploy):
    project = deploy({"q": PARKING})
    project.fill("q", numbered(300))
    done = []

    def handle(message):
        if message.body == b"0":
            eventually(lambda: len(done) == 299)
            raise Stop
        done.append(message.body)

    with pytest.raises(WorkerError):
        Worker(project.app_url, "q", handle, concurrency=4, prefetch=50).run()
    assert bodies(project.take("q", 1)) == [b"0"]


def test_a_handler_may_outlast_the_heartbeat(deploy):
    project, seen = deploy({"q": PARKING}), []
    project.publish("in", "q", [b"x"])
    Worker(
        f"{project.app_url}?heartbeat=2", "q", lambda m: (seen.append(m), time.sleep(8)), max_messages=1
    ).run()
    assert len(seen) == 1
    assert project.ready("q") == 0


def test_after_a_lost_connection_no_old_ack_or_copy_reaches_the_next(deploy, cable_to):
    project = deploy({"q": PARKING})
    cable = cable_to(project)
    project.publish("in", "q", [b"acked", b"failed"])
    both_in_hand, came_back, may_end = threading.Barrier(3), [], threading.Event()

    def handle(message):
        if message.redelivered:
            came_back.append(message.body)
            may_end.wait(120)
            raise Stop
        both_in_hand.wait(120)
        eventually(lambda: len(came_back) == 2)
        may_end.set()
        if message.body == b"failed":
            raise Park

    worker = Worker([cable.url, project.app_url], "q", handle, concurrency=4)
    with pytest.raises(WorkerError, match="Stop"), running(worker) as ended:
        both_in_hand.wait(120)
        cable.cut()
        ended.exception(120)
    assert sorted(bodies(project.take("q", 2))) == [b"acked", b"failed"]
    assert project.ready("q.error") == 0


def test_it_subscribes_again_when_its_queue_is_back(deploy_on_each):
    project, seen = deploy_on_each({"q": PARKING}), []
    with running(Worker(project.app_url, "q", seen.append)):
        project.publish("in", "q", [b"before"])
        eventually(lambda: seen)
        project.broker.delete("queues", project.vhost, "q")
        deploy_on_each({"q": PARKING})
        project.publish("in", "q", [b"after"])
        eventually(lambda: len(seen) == 2)
    assert [message.body for message in seen] == [b"before", b"after"]


def test_processors_wrap_the_handler_in_order(deploy, work, caplog):
    caplog.set_level(logging.INFO, "rabbit_setup")
    project, calls = deploy({"q": PARKING}), []
    project.publish("in", "q", [b"good", b"bad", b"vetoed"], message_id="m", type="t")

    @contextmanager
    def veto(message):
        yield
        if message.body == b"vetoed":
            raise Park

    def handle(message):
        calls.append(message.body)
        assert message.body != b"bad"

    work(
        project.app_url,
        "q",
        handle,
        processors=[after_each(lambda: calls.append("clean")), log_handled, veto],
        max_messages=3,
    )

    assert calls == [b"good", "clean", b"bad", "clean", b"vetoed", "clean"]
    assert bodies(project.take("q.error", 2)) == [b"bad", b"vetoed"]
    [handled] = [record for record in caplog.records if hasattr(record, "duration")]
    assert (handled.queue, handled.message_id, handled.message_type, handled.attempt) == ("q", "m", "t", 1)


def test_a_handler_that_never_ran_is_not_acked(deploy):
    project = deploy({"q": PARKING})
    project.publish("in", "q", [b"x"])

    async def coroutine(message):
        pass

    def generator(message):
        yield

    with pytest.raises(UsageError, match="AsyncWorker"):
        Worker(project.app_url, "q", coroutine).run()
    for handler, options in [
        (lambda m: coroutine(m), {}),
        (generator, {}),
        (id, {"processors": [generator]}),
    ]:
        with pytest.raises(WorkerError):
            Worker(project.app_url, "q", handler, time_limit=120, **options).run()
    assert bodies(project.take("q", 1)) == [b"x"]


def test_cancelling_an_async_worker_requeues_but_a_cancelled_await_is_a_failure(deploy):
    project, calls = deploy({"q": PARKING}), Counter()
    project.publish("in", "q", [b"inner", *numbered(5)])

    async def clean_up():
        calls["clean"] += 1

    async def main():
        all_in_hand = asyncio.Barrier(6)

        async def handle(message):
            if message.body == b"inner":
                raise asyncio.CancelledError
            await all_in_hand.wait()
            await asyncio.sleep(600)

        worker = AsyncWorker(project.app_url, "q", handle, concurrency=5, processors=[after_each(clean_up)])
        task = asyncio.create_task(worker.run())
        await all_in_hand.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert calls["clean"] == 6
    assert bodies(project.take("q.error", 1)) == [b"inner"]
    assert sorted(bodies(project.take("q", 5))) == numbered(5)


def test_a_failed_task_group_in_a_handler_is_not_taken_for_a_cancellation(deploy):
    project = deploy({"q": PARKING})
    project.publish("in", "q", numbered(2))

    async def fail():
        raise KeyError

    async def handle(message):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fail())

    assert (
        asyncio.run(AsyncWorker(project.app_url, "q", handle, max_messages=2, time_limit=120).run())
        == "max_messages"
    )
    assert bodies(project.take("q.error", 2)) == numbered(2)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"retry_on": (TimeoutError(),)}, "exception classes"),
        ({"concurrency": 0}, "above 0"),
        ({"time_limit": "5m"}, "above 0"),
        ({"concurrency": 5, "prefetch": 2}, "at least the concurrency"),
        ({"park_to": ("x", "k")}, "needs max_attempts"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, complaint, dead_url):
    with pytest.raises(UsageError, match=complaint):
        Worker(dead_url, "q", print, **options)
