import subprocess
import sys
import threading
import time
from collections import Counter

import pika
import pytest

from rabbit_setup._amqp.mover import move
from tests.support.brokers import eventually
from tests.support.commands import COMMAND
from tests.support.ladders import LiveConsumer
from tests.support.messaging import bodies, failed, numbered

TOPOLOGY = """
    unroutable: true
    exchanges: {uploads: {type: topic}}
    queues:
      thumbnails: {bindings: [{exchange: uploads, routing_key: picture.*}], error_queue: true}
      audit: {bindings: [{exchange: uploads, routing_key: picture.*}], type: classic}
"""
DEAD_LETTERS = """
    exchanges: {uploads: {type: fanout}, dead: {type: fanout}}
    queue_defaults: {type: classic}
    queues:
      a: &work
        bindings: [{exchange: uploads}]
        arguments: {x-dead-letter-exchange: dead, x-dead-letter-routing-key: dead}
      b: *work
      graveyard: {bindings: [{exchange: dead}], %s}
"""
EXCEPTIONS = ("TimeoutError", "KeyError", "app.BadImage")


def park(project, count):
    kinds = [failed("thumbnails", exception) for exception in EXCEPTIONS]
    project.send("thumbnails.error", ((f"picture.{n % 7}", b"%d" % n, kinds[n % 3]) for n in range(count)))


def test_one_type_of_20000_is_replayed_and_no_other_although_the_command_is_killed(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    park(project, 20_000)
    [report] = project.cli("errors list --queue thumbnails --format json").json()["queues"]
    assert {g["cause"]: g["count"] for g in report["groups"]} == dict(
        zip(EXCEPTIONS, (6667, 6667, 6666), strict=True)
    )

    replay = "errors replay --queue thumbnails --exception KeyError"
    command = [*COMMAND, *replay.split(), "--rate", "500", "--url", broker.url]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        eventually(lambda: project.counts("thumbnails")[0] > 3_000, timeout=180)
        process.kill()
    assert project.counts("thumbnails")[0] < 6_667
    assert project.cli(replay).code == 0

    replayed = project.take("thumbnails")
    assert {int(body) for _, _, body in replayed} == set(range(1, 20_000, 3))
    assert all(method.routing_key == f"picture.{int(body) % 7}" for method, _, body in replayed)
    assert not any("rabbit-setup-failures" in properties.headers for _, properties, _ in replayed)
    assert bodies(project.take("thumbnails.error")) == [
        body for body in numbered(20_000) if int(body) % 3 != 1
    ]
    assert project.counts("audit") == (0, 0)


def test_a_queue_too_long_to_see_is_reported_as_partial_and_rotated(broker, make_project):
    project = make_project(broker, "queues: {dead: {type: classic}, work: {type: classic}}")
    wanted = failed("work", "KeyError")
    project.send("", (("dead", b"%d" % n, wanted if n in (5, 65_599) else None) for n in range(65_600)))

    assert "only the first 65,535 of 65,600" in project.cli("errors list --queue dead").out
    result = project.cli("errors replay --queue dead --exception KeyError")
    assert "Replayed 2 of 65,600" in result.out
    assert "Rotated the queue: 65,598 other messages" in result.out
    assert bodies(project.take("work")) == [b"5", b"65599"]
    project.await_ready("dead", 65_598)
    head = project.cli("errors show --queue dead --limit 6 --format json").json()["messages"]
    assert [message["body"] for message in head] == list("012346")


def test_a_rotation_keeps_the_order_and_what_a_later_replay_needs(each_broker, make_project, monkeypatch):
    monkeypatch.setattr("rabbit_setup._errors.settle.MAX_PREFETCH", 2)
    project = make_project(each_broker, TOPOLOGY)
    for number in range(4):
        each_broker.publish(project.vhost, "uploads", f"picture.{number}", [b"%d" % number])
        each_broker.publish(project.vhost, "uploads", f"video.{number}", [b"%d" % number])
    project.reject("thumbnails", 4)
    project.await_ready("thumbnails.error", 4)

    def described():
        fields = ("exchange", "routing_key", "cause", "failures", "parked_at", "deaths", "body")
        messages = project.cli("errors show --format json").json()["messages"]
        return [[message[field] for field in fields] for message in messages]

    before = described()
    assert project.cli("errors discard --yes --routing-key *.1").out.count("Rotated the queue: 3 other") == 2
    assert described() == [message for message in before if message[-1] != "1"]


@pytest.mark.parametrize("filters", ["", "--exception *"])
def test_it_ends_although_every_message_fails_again_at_once(each_broker, make_project, monkeypatch, filters):
    monkeypatch.setattr("rabbit_setup._errors.settle._PASS_SECONDS", 0.5)
    project = make_project(each_broker, TOPOLOGY)
    park(project, 1_200)
    seen = Counter()

    def reject_all():
        with each_broker.channel(project.vhost) as channel:
            for method, _, body in channel.consume("thumbnails"):
                if body == b"stop":
                    channel.basic_ack(method.delivery_tag)
                    return
                seen[body] += 1
                channel.basic_reject(method.delivery_tag, requeue=False)

    consumer = threading.Thread(target=reject_all, daemon=True)
    consumer.start()
    assert (
        "Replayed 1,200 of 1,200" in project.cli(f"errors replay --queue thumbnails --rate 900 {filters}").out
    )
    each_broker.publish(project.vhost, "", "thumbnails", [b"stop"])
    consumer.join(120)
    assert seen == Counter(numbered(1_200))
    project.await_ready("thumbnails.error", 1_200)


def test_a_slow_replay_goes_in_passes_and_keeps_to_its_rate(each_broker, make_project, monkeypatch):
    monkeypatch.setattr("rabbit_setup._errors.settle._PASS_SECONDS", 0.2)
    project = make_project(each_broker, TOPOLOGY)
    park(project, 60)
    start = time.monotonic()
    assert "Replayed 20 of 60" in project.cli("errors replay --exception KeyError --rate 10").out
    assert time.monotonic() - start > 1.8
    assert bodies(project.take("thumbnails")) == numbered(60)[1::3]
    assert bodies(project.take("thumbnails.error")) == [body for body in numbered(60) if int(body) % 3 != 1]


def test_a_newcomer_at_the_head_is_not_replayed_in_place_of_an_older_one(broker, make_project, monkeypatch):
    project = make_project(broker, DEAD_LETTERS % "arguments: {x-max-priority: 5}")
    project.send("dead", [("k", body, failed("a", "KeyError")) for body in numbered(6)])
    newcomers = [("k", b"new", failed("a", "KeyError", priority=5))]

    def move_and_admit_a_newcomer(*arguments, **options):
        tally = move(*arguments, **options)
        if newcomers:
            project.send("dead", [newcomers.pop()])
        return tally

    monkeypatch.setattr("rabbit_setup._errors.settle._PASS_SECONDS", 0.2)
    monkeypatch.setattr("rabbit_setup._errors.settle.move", move_and_admit_a_newcomer)
    assert "Replayed 6 of 6" in project.cli("errors replay --queue graveyard --rate 10").out
    assert bodies(project.take("a")) == numbered(6)
    assert bodies(project.take("graveyard")) == [b"new"]


def test_every_ack_of_a_short_run_takes_effect(each_broker, make_project):
    project = make_project(each_broker, TOPOLOGY)
    for run in range(1, 6):
        park(project, 240)
        assert "Discarded 80 of" in project.cli("errors discard --yes --exception KeyError").out
        project.await_ready("thumbnails.error", 160 * run)


def test_a_dry_run_and_a_limit(each_broker, make_project):
    project = make_project(each_broker, TOPOLOGY)
    park(project, 9)
    assert "Would replay 3 of 9" in project.cli("errors replay --exception KeyError --dry-run").out
    assert "Would discard 9 of 9" in project.cli("errors discard --dry-run").out
    assert "Replayed 2 of 9" in project.cli("errors replay --exception KeyError --limit 2").out
    assert "Replayed 1 of 7" in project.cli("errors replay --limit 1").out
    assert bodies(project.take("thumbnails")) == [b"1", b"4", b"0"]
    assert bodies(project.take("thumbnails.error")) == [b"2", b"3", b"5", b"6", b"7", b"8"]


def test_an_unroutable_message_goes_to_its_exchange(each_broker, make_project):
    project = make_project(each_broker, TOPOLOGY)
    each_broker.put("exchanges", project.vhost, "gone", body={"type": "fanout"})
    for exchange, key in (("gone", "k"), ("uploads", "video.new"), ("uploads", "sound.new")):
        each_broker.publish(project.vhost, exchange, key, [key.encode()])
    each_broker.delete("exchanges", project.vhost, "gone")
    each_broker.post("bindings", project.vhost, "e", "uploads", "q", "audit", body={"routing_key": "video.*"})

    result = project.cli("errors replay --queue unroutable")
    assert result.code == 3
    assert "Left 1 whose queue or exchange" in result.out
    assert [(m.exchange, m.routing_key) for m, _, _ in project.take("audit")] == [("uploads", "video.new")]
    assert sorted(bodies(project.take("unroutable"))) == [b"k", b"sound.new"]


@pytest.mark.parametrize("graveyard", ["type: classic", "type: quorum, arguments: {x-delivery-limit: 10}"])
def test_a_dead_letter_returns_with_its_key_to_the_one_queue_that_failed_it(
    each_broker, make_project, graveyard
):
    project = make_project(each_broker, DEAD_LETTERS % graveyard)
    each_broker.publish(project.vhost, "dead", "k", [b"stray"])
    each_broker.publish(project.vhost, "uploads", "b", [b"1"])
    project.reject("a", 1)
    project.await_ready("graveyard", 2)

    assert "Replayed 1 of 2" in project.cli("errors replay --queue graveyard").out
    [(method, properties, _)] = project.take("a")
    assert method.routing_key == "b"
    assert "x-death" not in properties.headers
    assert bodies(project.take("b")) == [b"1"]
    assert bodies(project.take("graveyard")) == [b"stray"]
    assert not [row for row in each_broker.get("exchanges", project.vhost) if "replay" in row["name"]]


def test_a_queue_that_one_interruption_could_empty_is_not_touched(broker, make_project):
    project = make_project(broker, DEAD_LETTERS % "type: quorum, arguments: {x-delivery-limit: 0}")
    project.send("dead", [("k", b"1", failed("a", "KeyError"))])
    result = project.cli("errors replay --queue graveyard")
    assert (result.code, "delivery limit of 0" in result.out) == (1, True)
    assert ("--allow loses-messages" in result.out, project.ready("graveyard")) == (True, 1)

    assert project.cli("errors replay --queue graveyard --allow loses-messages").code == 0
    assert bodies(project.take("a")) == [b"1"]


def test_a_work_queue_is_never_taken_for_its_dead_letters(broker, make_project):
    project = make_project(broker, DEAD_LETTERS % "" + "      c: {error_queue: true}")
    project.send("", [("a", b"1", None), ("c", b"1", None)])
    broker.delete("queues", project.vhost, "c.error")
    assert "is a work queue" in project.cli("errors discard --yes --queue a").err
    assert "does not exist" in project.cli("errors discard --yes --queue c").out
    assert project.counts("a") == project.counts("c") == (1, 0)


@pytest.mark.parametrize(
    "target", ["dead-letter-exchange: dead", "dead-letter-exchange: '', dead-letter-routing-key: graveyard"]
)
def test_a_policy_for_every_queue_makes_work_queues_but_not_of_their_dead_letters(
    broker, make_project, target
):
    topology = """
    exchanges: {dead: {type: fanout}}
    policies: {all: {pattern: ".*", apply_to: queues, definition: {%s}}}
    queues:
      work: {type: classic}
      graveyard: {type: classic, bindings: [{exchange: dead}]}
    """
    project = make_project(broker, topology % target)
    project.send("", [("work", b"1", None), ("graveyard", b"1", failed("work", "KeyError"))])

    assert "is a work queue" in project.cli("errors discard --yes --queue work").err
    assert project.cli("errors discard --yes --queue graveyard").code == 0
    assert (project.counts("work"), project.counts("graveyard")) == ((1, 0), (0, 0))


@pytest.mark.parametrize(
    "limit",
    [
        "x-max-length: 5, x-overflow: reject-publish",
        "x-max-length: 5, x-overflow: drop-head",
        "x-max-length-bytes: 5, x-overflow: drop-head",
    ],
)
def test_a_queue_is_never_overfilled_and_its_consumers_set_the_pace(broker, make_project, limit):
    project = make_project(
        broker, f"queues: {{thumbnails: {{type: classic, error_queue: true, arguments: {{{limit}}}}}}}"
    )
    park(project, 40)
    result = project.cli("errors replay")
    assert (result.code, "Replayed at least 5 of 40" in result.out, "is full" in result.out) == (
        3,
        True,
        True,
    )
    project.await_ready("thumbnails.error", 35)

    with LiveConsumer(project, "thumbnails", pause=0.01) as consumer:
        assert "Replayed 35 of 35" in project.cli("errors replay").out
        eventually(lambda: len(consumer.bodies) == 40, timeout=10)
    assert consumer.bodies == numbered(40)


def test_nothing_is_replayed_to_where_it_would_expire_unseen(broker, make_project):
    project = make_project(
        broker, "queues: {dead: {type: classic}, work: {type: classic, arguments: {x-message-ttl: 1m}}}"
    )
    project.send("", [("dead", body, failed("work", "KeyError")) for body in numbered(3)])
    assert project.cli("errors export --queue dead -o e.jsonl").code == 0

    for source in ("--queue dead", "--from-file e.jsonl"):
        result = project.cli(f"errors replay {source}")
        assert (result.code, "its message-ttl could drop" in result.out) == (1, True), result.text
    assert project.ready("work") == 0

    assert project.cli("errors replay --queue dead --allow loses-messages").code == 0
    assert bodies(project.take("work")) == numbered(3)


def test_discard_asks_and_takes_only_what_it_showed(broker, make_project, monkeypatch):
    project = make_project(broker, TOPOLOGY)
    park(project, 6)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: False)
    assert "Add --yes" in project.cli("errors discard").err

    def answering(answer):
        def read_line(*_):
            project.send("thumbnails.error", [("k", answer.encode(), failed("thumbnails", "KeyError"))])
            return answer

        monkeypatch.setattr(sys.stdin, "readline", read_line)
        return project.cli("errors discard --exception KeyError")

    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    refused = answering("n")
    assert (refused.code, "Would discard 2 of 6" in refused.err) == (1, True)
    assert "Discarded 3 " in answering("y").out
    assert bodies(project.take("thumbnails.error")) == [b"0", b"2", b"3", b"5", b"y"]


def test_a_later_rejection_outranks_an_earlier_exception(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    project.send("", [("thumbnails", b"1", failed("thumbnails", "KeyError"))])
    project.reject("thumbnails", 1)
    project.await_ready("thumbnails.error", 1)
    [message] = project.cli("errors show --format json").json()["messages"]
    assert (message["cause"], message["failures"]) == ("rejected", 4)


def test_headers_of_any_shape_are_no_obstacle(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    headers = {
        name: [{"queue": 1}]
        for name in ("rabbit-setup-exception", "rabbit-setup-failed-at", "rabbit-setup-deaths")
    }
    project.send("thumbnails.error", [("k", b"1", pika.BasicProperties(headers=headers, timestamp=2**63))])
    assert "unknown" in project.cli("errors list").out
    assert project.cli("errors replay").code == 0
    assert bodies(project.take("thumbnails")) == [b"1"]
