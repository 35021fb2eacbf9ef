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
from tests.support.messaging import numbered
from tests.support.sites import failed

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


def park(site, count):
    kinds = [failed("thumbnails", exception) for exception in EXCEPTIONS]
    site.send("thumbnails.error", ((f"picture.{n % 7}", b"%d" % n, kinds[n % 3]) for n in range(count)))


def test_one_type_of_20000_is_replayed_and_no_other_although_the_command_is_killed(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    park(site, 20_000)
    [report] = site.run("errors list --queue thumbnails --format json").json()["queues"]
    assert {g["cause"]: g["count"] for g in report["groups"]} == dict(
        zip(EXCEPTIONS, (6667, 6667, 6666), strict=True)
    )

    replay = "errors replay --queue thumbnails --exception KeyError"
    command = [*COMMAND, *replay.split(), "--rate", "500", "--url", broker.url]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        eventually(lambda: site.counts("thumbnails")[0] > 3_000, timeout=180)
        process.kill()
    assert site.counts("thumbnails")[0] < 6_667
    assert site.run(replay).code == 0

    replayed = site.take("thumbnails")
    assert {int(body) for _, _, body in replayed} == set(range(1, 20_000, 3))
    assert all(method.routing_key == f"picture.{int(body) % 7}" for method, _, body in replayed)
    assert not any("rabbit-setup-failures" in properties.headers for _, properties, _ in replayed)
    assert site.bodies("thumbnails.error") == [body for body in numbered(20_000) if int(body) % 3 != 1]
    assert site.counts("audit") == (0, 0)


def test_a_queue_too_long_to_see_is_reported_as_partial_and_rotated(broker, make_site):
    site = make_site(broker, "queues: {graveyard: {type: classic}, work: {type: classic}}")
    wanted = failed("work", "KeyError")
    site.send("", (("graveyard", b"%d" % n, wanted if n in (5, 65_599) else None) for n in range(65_600)))

    assert "only the first 65,535 of 65,600" in site.run("errors list --queue graveyard").out
    result = site.run("errors replay --queue graveyard --exception KeyError")
    assert "Replayed 2 of 65,600" in result.out
    assert "Rotated the queue: 65,598 other messages" in result.out
    assert site.bodies("work") == [b"5", b"65599"]
    site.await_ready("graveyard", 65_598)
    head = site.run("errors show --queue graveyard --limit 6 --format json").json()["messages"]
    assert [message["body"] for message in head] == list("012346")


def test_a_rotation_keeps_the_order_and_what_a_later_replay_needs(each_broker, make_site, monkeypatch):
    monkeypatch.setattr("rabbit_setup._errors.settle.MAX_PREFETCH", 2)
    site = make_site(each_broker, TOPOLOGY)
    for number in range(4):
        each_broker.publish(site.vhost, "uploads", f"picture.{number}", [b"%d" % number])
        each_broker.publish(site.vhost, "uploads", f"video.{number}", [b"%d" % number])
    site.reject("thumbnails", 4)
    site.await_ready("thumbnails.error", 4)

    def described():
        fields = ("exchange", "routing_key", "cause", "failures", "parked_at", "deaths", "body")
        messages = site.run("errors show --format json").json()["messages"]
        return [[message[field] for field in fields] for message in messages]

    before = described()
    assert site.run("errors discard --yes --routing-key *.1").out.count("Rotated the queue: 3 other") == 2
    assert described() == [message for message in before if message[-1] != "1"]


@pytest.mark.parametrize("filters", ["", "--exception *"])
def test_it_ends_although_every_message_fails_again_at_once(each_broker, make_site, monkeypatch, filters):
    monkeypatch.setattr("rabbit_setup._errors.settle._PASS_SECONDS", 0.5)
    site = make_site(each_broker, TOPOLOGY)
    park(site, 1_200)
    seen = Counter()

    def reject_all():
        with each_broker.channel(site.vhost) as channel:
            for method, _, body in channel.consume("thumbnails"):
                if body == b"stop":
                    channel.basic_ack(method.delivery_tag)
                    return
                seen[body] += 1
                channel.basic_reject(method.delivery_tag, requeue=False)

    consumer = threading.Thread(target=reject_all, daemon=True)
    consumer.start()
    assert "Replayed 1,200 of 1,200" in site.run(f"errors replay --queue thumbnails --rate 900 {filters}").out
    each_broker.publish(site.vhost, "", "thumbnails", [b"stop"])
    consumer.join(120)
    assert seen == Counter(numbered(1_200))
    site.await_ready("thumbnails.error", 1_200)


def test_a_slow_replay_goes_in_passes_and_keeps_to_its_rate(each_broker, make_site, monkeypatch):
    monkeypatch.setattr("rabbit_setup._errors.settle._PASS_SECONDS", 0.2)
    site = make_site(each_broker, TOPOLOGY)
    park(site, 60)
    start = time.monotonic()
    assert "Replayed 20 of 60" in site.run("errors replay --exception KeyError --rate 10").out
    assert time.monotonic() - start > 1.8
    assert site.bodies("thumbnails") == numbered(60)[1::3]
    assert site.bodies("thumbnails.error") == [body for body in numbered(60) if int(body) % 3 != 1]


def test_a_newcomer_at_the_head_is_not_replayed_in_place_of_an_older_one(broker, make_site, monkeypatch):
    site = make_site(broker, DEAD_LETTERS % "arguments: {x-max-priority: 5}")
    site.send("dead", [("k", body, failed("a", "KeyError")) for body in numbered(6)])
    newcomers = [("k", b"new", failed("a", "KeyError", priority=5))]

    def move_and_admit_a_newcomer(*arguments, **options):
        tally = move(*arguments, **options)
        if newcomers:
            site.send("dead", [newcomers.pop()])
        return tally

    monkeypatch.setattr("rabbit_setup._errors.settle._PASS_SECONDS", 0.2)
    monkeypatch.setattr("rabbit_setup._errors.settle.move", move_and_admit_a_newcomer)
    assert "Replayed 6 of 6" in site.run("errors replay --queue graveyard --rate 10").out
    assert site.bodies("a") == numbered(6)
    assert site.bodies("graveyard") == [b"new"]


def test_every_ack_of_a_short_run_takes_effect(each_broker, make_site):
    site = make_site(each_broker, TOPOLOGY)
    for run in range(1, 6):
        park(site, 240)
        assert "Discarded 80 of" in site.run("errors discard --yes --exception KeyError").out
        site.await_ready("thumbnails.error", 160 * run)


def test_a_dry_run_and_a_limit(each_broker, make_site):
    site = make_site(each_broker, TOPOLOGY)
    park(site, 9)
    assert "Would replay 3 of 9" in site.run("errors replay --exception KeyError --dry-run").out
    assert "Would discard 9 of 9" in site.run("errors discard --dry-run").out
    assert "Replayed 2 of 9" in site.run("errors replay --exception KeyError --limit 2").out
    assert "Replayed 1 of 7" in site.run("errors replay --limit 1").out
    assert site.bodies("thumbnails") == [b"1", b"4", b"0"]
    assert site.bodies("thumbnails.error") == [b"2", b"3", b"5", b"6", b"7", b"8"]


def test_an_unroutable_message_goes_to_its_exchange(each_broker, make_site):
    site = make_site(each_broker, TOPOLOGY)
    each_broker.put("exchanges", site.vhost, "gone", body={"type": "fanout"})
    for exchange, key in (("gone", "k"), ("uploads", "video.new"), ("uploads", "sound.new")):
        each_broker.publish(site.vhost, exchange, key, [key.encode()])
    each_broker.delete("exchanges", site.vhost, "gone")
    each_broker.post("bindings", site.vhost, "e", "uploads", "q", "audit", body={"routing_key": "video.*"})

    result = site.run("errors replay --queue unroutable")
    assert result.code == 3
    assert "Left 1 whose queue or exchange" in result.out
    assert [(m.exchange, m.routing_key) for m, _, _ in site.take("audit")] == [("uploads", "video.new")]
    assert sorted(site.bodies("unroutable")) == [b"k", b"sound.new"]


@pytest.mark.parametrize("graveyard", ["type: classic", "type: quorum, arguments: {x-delivery-limit: 10}"])
def test_a_dead_letter_returns_with_its_key_to_the_one_queue_that_failed_it(
    each_broker, make_site, graveyard
):
    site = make_site(each_broker, DEAD_LETTERS % graveyard)
    each_broker.publish(site.vhost, "dead", "k", [b"stray"])
    each_broker.publish(site.vhost, "uploads", "b", [b"1"])
    site.reject("a", 1)
    site.await_ready("graveyard", 2)

    assert "Replayed 1 of 2" in site.run("errors replay --queue graveyard").out
    [(method, properties, _)] = site.take("a")
    assert method.routing_key == "b"
    assert "x-death" not in properties.headers
    assert site.bodies("b") == [b"1"]
    assert site.bodies("graveyard") == [b"stray"]
    assert not [row for row in each_broker.get("exchanges", site.vhost) if "replay" in row["name"]]


def test_a_queue_that_one_interruption_could_empty_is_not_touched(broker, make_site):
    site = make_site(broker, DEAD_LETTERS % "type: quorum, arguments: {x-delivery-limit: 0}")
    site.send("dead", [("k", b"1", failed("a", "KeyError"))])
    result = site.run("errors replay --queue graveyard")
    assert (result.code, "delivery limit of 0" in result.out) == (1, True)
    assert site.bodies("graveyard") == [b"1"]


def test_a_work_queue_is_never_taken_for_its_dead_letters(broker, make_site):
    site = make_site(broker, DEAD_LETTERS % "" + "      c: {error_queue: true}")
    site.send("", [("a", b"1", None), ("c", b"1", None)])
    broker.delete("queues", site.vhost, "c.error")
    assert "is a work queue" in site.run("errors discard --yes --queue a").err
    assert "does not exist" in site.run("errors discard --yes --queue c").out
    assert site.counts("a") == site.counts("c") == (1, 0)


@pytest.mark.parametrize(
    "target", ["dead-letter-exchange: dead", "dead-letter-exchange: '', dead-letter-routing-key: graveyard"]
)
def test_a_policy_for_every_queue_makes_work_queues_but_not_of_their_dead_letters(broker, make_site, target):
    topology = """
    exchanges: {dead: {type: fanout}}
    policies: {all: {pattern: ".*", apply_to: queues, definition: {%s}}}
    queues:
      work: {type: classic}
      graveyard: {type: classic, bindings: [{exchange: dead}]}
    """
    site = make_site(broker, topology % target)
    site.send("", [("work", b"1", None), ("graveyard", b"1", failed("work", "KeyError"))])

    assert "is a work queue" in site.run("errors discard --yes --queue work").err
    assert site.run("errors discard --yes --queue graveyard").code == 0
    assert (site.counts("work"), site.counts("graveyard")) == ((1, 0), (0, 0))


def test_a_full_queue_stops_a_replay_and_nothing_is_lost(broker, make_site):
    limit = "{x-max-length: 5, x-overflow: reject-publish}"
    site = make_site(
        broker, f"queues: {{thumbnails: {{type: classic, error_queue: true, arguments: {limit}}}}}"
    )
    park(site, 20)
    result = site.run("errors replay")
    assert result.code == 3
    assert "Replayed at least 5 of 20" in result.out
    assert site.bodies("thumbnails") + site.bodies("thumbnails.error") == numbered(20)


def test_discard_asks_and_takes_only_what_it_showed(broker, make_site, monkeypatch):
    site = make_site(broker, TOPOLOGY)
    park(site, 6)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: False)
    assert "Add --yes" in site.run("errors discard").err

    def answering(answer):
        def read_line(*_):
            site.send("thumbnails.error", [("k", answer.encode(), failed("thumbnails", "KeyError"))])
            return answer

        monkeypatch.setattr(sys.stdin, "readline", read_line)
        return site.run("errors discard --exception KeyError")

    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    refused = answering("n")
    assert (refused.code, "Would discard 2 of 6" in refused.err) == (1, True)
    assert "Discarded 3 " in answering("y").out
    assert site.bodies("thumbnails.error") == [b"0", b"2", b"3", b"5", b"y"]


def test_a_later_rejection_outranks_an_earlier_exception(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    site.send("", [("thumbnails", b"1", failed("thumbnails", "KeyError"))])
    site.reject("thumbnails", 1)
    site.await_ready("thumbnails.error", 1)
    [message] = site.run("errors show --format json").json()["messages"]
    assert (message["cause"], message["failures"]) == ("rejected", 4)


def test_headers_of_any_shape_are_no_obstacle(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    headers = {
        name: [{"queue": 1}]
        for name in ("rabbit-setup-exception", "rabbit-setup-failed-at", "rabbit-setup-deaths")
    }
    site.send("thumbnails.error", [("k", b"1", pika.BasicProperties(headers=headers, timestamp=2**63))])
    assert "unknown" in site.run("errors list").out
    assert site.run("errors replay").code == 0
    assert site.bodies("thumbnails") == [b"1"]
