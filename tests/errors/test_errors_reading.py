import base64
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pika
import pytest

import rabbit_setup
from tests.support.messaging import ODD_FIELDS, OddProperties, numbered
from tests.support.sites import failed

TOPOLOGY = """
    unroutable: true
    exchanges: {uploads: {type: topic}}
    queues:
      thumbnails: {bindings: [{exchange: uploads, routing_key: picture.*}], error_queue: true}
"""
DEAD_LETTERS = """
    exchanges: {dead: {type: fanout}}
    queues:
      work: {type: classic, arguments: {x-dead-letter-exchange: dead}}
      graveyard: {type: quorum, bindings: [{exchange: dead}], arguments: {%s}}
"""


def groups(result):
    return {
        (queue["queue"], group["cause"], group["type"]): group["count"]
        for queue in result.json()["queues"]
        for group in queue["groups"]
    }


def test_the_total_counts_only_the_queues_that_hold_something(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    broker.publish(site.vhost, "uploads", "video.new", [b"1"])
    site.await_ready("unroutable", 1)

    assert site.run("errors list").out.endswith("1 parked message in 1 of 2 queues.\n")


def test_causes_come_from_workers_from_the_broker_and_from_routing(each_broker, make_site):
    site = make_site(each_broker, TOPOLOGY)
    each_broker.publish(site.vhost, "uploads", "picture.new", [b"1", b"2"], type="Picture", message_id="m")

    def handle(message):
        raise ValueError("cannot reach postgres://app:hunter2@db")

    rabbit_setup.Worker(each_broker.amqp_url(site.vhost), "thumbnails", handle, max_messages=2).run()
    each_broker.publish(site.vhost, "uploads", "picture.old", [b"3"])
    site.reject("thumbnails", 1)
    each_broker.publish(site.vhost, "uploads", "picture.late", [b"4"], expiration="1")
    each_broker.publish(site.vhost, "uploads", "video.new", [b"5"])
    site.await_ready("thumbnails.error", 4)

    assert groups(site.run("errors list --format json")) == {
        ("thumbnails.error", "ValueError", "Picture"): 2,
        ("thumbnails.error", "rejected", None): 1,
        ("thumbnails.error", "expired", None): 1,
        ("unroutable", "unroutable", None): 1,
    }
    shown = site.run("errors show --queue thumbnails").out
    assert "ValueError: cannot reach postgres://app:***@db" in shown
    assert "in handle" in shown
    assert 'exchange "uploads" with key "picture.old"' in shown
    assert 'rejected in "thumbnails", 1 time' in shown
    assert "hunter2" not in shown
    assert shown.endswith("Showed 4 of 4 parked messages.\n")


def test_thirty_looks_leave_an_error_queue_as_it_was(each_broker, make_site):
    site = make_site(each_broker, TOPOLOGY)
    site.send(
        "thumbnails.error", [("k", body, failed("thumbnails", f"E{body[-1] % 2}")) for body in numbered(40)]
    )
    for _ in range(30):
        assert sum(groups(site.run("errors list --queue thumbnails --format json")).values()) == 40
    for partial_look in (
        "show --limit 3",
        "show --limit 3 --exception E1",
        "replay --dry-run --exception E0",
    ):
        assert site.run(f"errors {partial_look} --queue thumbnails").code == 0
    assert site.bodies("thumbnails.error") == numbered(40)


def test_each_filter(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    site.send(
        "thumbnails.error",
        [
            ("picture.new", b"a", failed("thumbnails", "app.BadImage", 9_000, type="T[1]", message_id="1")),
            ("picture.old", b"b", failed("thumbnails", "TimeoutError", 60, type="U", message_id="2")),
            ("video.new", b"c", None),
        ],
    )
    for filters, expected in {
        "--exception BadImage": "a",
        "--exception app.* --exception unknown": "ac",
        "--exception Image": "",
        "--type T[1]": "a",
        "--routing-key *.new": "ac",
        "--routing-key *.new --exception unknown": "c",
        "--id 2 --id 3": "b",
        "--older-than 1h": "a",
        "--newer-than 1h": "b",
        "--limit 2": "ab",
    }.items():
        messages = site.run(f"errors show --format json {filters}").json()["messages"]
        assert "".join(message["body"] for message in messages) == expected, filters
    assert "2h 30m" in site.run("errors list").out


def test_a_message_cannot_steer_a_terminal_or_a_markdown_page(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    properties = failed("thumbnails", "\x1b[2JBoom", type="a|b <img> [x](y)\n# z")
    site.send("thumbnails.error", [("k", b"\x1b[2J", properties)])
    assert "\x1b" not in site.run("errors list").out + site.run("errors show").out
    row = site.run("errors list --format markdown").out.splitlines()[-1]
    assert r"| a\|b \<img\> \[x\](y)\\n\# z | 1 |" in row


def test_an_export_keeps_its_format_and_every_byte(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    headers = {
        "rabbit-setup-failed-at": datetime(2026, 1, 2, tzinfo=UTC),
        "rabbit-setup-exception-text": "slow",
    }
    text = failed("thumbnails", "TimeoutError", headers=headers, message_id="1")
    site.send("thumbnails.error", [("picture.new", "é".encode(), text), ("k", b"\x00\xff", OddProperties())])

    assert site.run("errors export -o parked.jsonl").code == 0
    first, odd = map(json.loads, Path("parked.jsonl").read_text().splitlines())
    assert first | {"vhost": "media"} == json.loads(Path(__file__).with_name("export-1.jsonl").read_text())
    assert (odd["body_encoding"], base64.b64decode(odd["body"])) == ("base64", b"\x00\xff")
    assert all(field in base64.b64decode(odd["wire_properties"]) for field in ODD_FIELDS)
    json.dumps(odd, ensure_ascii=False, allow_nan=False).encode()

    again = site.run("errors export -o parked.jsonl --limit 1")
    assert (again.code, len(Path("parked.jsonl").read_text().splitlines())) == (64, 2)
    site.await_ready("thumbnails.error", 2)


@pytest.mark.parametrize(
    ("arguments", "is_safe_on"),
    [("", [3]), ("x-delivery-limit: 2", []), ("x-delivery-limit: 1000000000", [3, 4])],
)
def test_a_queue_that_a_look_could_empty_is_only_counted(each_broker, make_site, arguments, is_safe_on):
    site = make_site(each_broker, DEAD_LETTERS % arguments)
    site.send("dead", [("k", b"1", pika.BasicProperties())])
    result = site.run("errors list --queue graveyard --format json")
    [queue] = result.json()["queues"]
    if each_broker.version[0] in is_safe_on:
        assert (result.code, queue["examined"], queue["partial"]) == (0, 1, False)
    else:
        assert (result.code, queue["total"], queue["examined"], queue["partial"]) == (1, 1, 0, True)
        assert "delivery limit" in queue["error"]
        assert site.run("errors export --queue graveyard -o out.jsonl").code == 1
        assert not list(Path().glob("out*"))
        assert not site.take("graveyard")[0][0].redelivered


def test_messages_that_another_reader_holds_are_not_reported_as_none(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    site.send("thumbnails.error", [("k", b"1", None)])
    with broker.channel(site.vhost) as channel:
        next(channel.consume("thumbnails.error"))
        result = site.run("errors list --timeout 4s")
    assert result.code == 1
    assert "At least 0 parked" in result.out
    assert "has 1 consumer" in result.out


def test_it_needs_no_files_and_takes_either_name(broker, make_site):
    site = make_site(broker, TOPOLOGY)
    site.send("thumbnails.error", [("k", b"1", failed("thumbnails", "Boom"))])
    Path("rabbit-setup.yml").unlink()
    for queue in ("--queue thumbnails", "--queue thumbnails.error", ""):
        result = site.run(f"errors list --format json --vhost {site.vhost} {queue}")
        assert groups(result) == {("thumbnails.error", "Boom", None): 1}
    assert 'no queue "thumbs"' in site.run(f"errors list --vhost {site.vhost} --queue thumbs").err
    assert "no vhost" in site.run(f"errors list --vhost {site.vhost}-not --queue thumbnails").err


def test_a_parked_message_cannot_give_a_ci_runner_a_command(broker, make_site):
    site = make_site(broker, "queues: {'::error::q': {error_queue: true}}")
    body = b"first\n::error::second\r ::warning::third ##[group] ##vso[task.complete]"
    site.send("", [("::error::q.error", body, failed("::error::q", "##[error]"))])
    for line in (
        "errors list",
        "errors show",
        "errors export",
        "status",
        "check",
        "export --vhost " + site.vhost,
    ):
        printed = site.run(line).out
        assert ":error::q" in printed or line == "check"
        assert not re.search(r"^\s*::|##\[|##vso", printed, re.MULTILINE), line
    assert site.run("errors export").json()["body"] == body.decode()
