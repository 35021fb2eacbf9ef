import base64
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pika
import pytest

import rabbit_setup
from tests.support.messaging import ODD_FIELDS, OddProperties, bodies, failed, numbered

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


def test_the_total_counts_only_the_queues_that_hold_something(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    broker.publish(project.vhost, "uploads", "video.new", [b"1"])
    project.await_ready("unroutable", 1)

    assert project.cli("errors list").out.endswith("1 parked message in 1 of 2 queues.\n")


def test_causes_come_from_workers_from_the_broker_and_from_routing(each_broker, make_project):
    project = make_project(each_broker, TOPOLOGY)
    each_broker.publish(project.vhost, "uploads", "picture.new", [b"1", b"2"], type="Picture", message_id="m")

    def handle(message):
        raise ValueError("cannot reach postgres://app:hunter2@db")

    rabbit_setup.Worker(each_broker.amqp_url(project.vhost), "thumbnails", handle, max_messages=2).run()
    each_broker.publish(project.vhost, "uploads", "picture.old", [b"3"])
    project.reject("thumbnails", 1)
    each_broker.publish(project.vhost, "uploads", "picture.late", [b"4"], expiration="1")
    each_broker.publish(project.vhost, "uploads", "video.new", [b"5"])
    project.await_ready("thumbnails.error", 4)

    assert groups(project.cli("errors list --format json")) == {
        ("thumbnails.error", "ValueError", "Picture"): 2,
        ("thumbnails.error", "rejected", None): 1,
        ("thumbnails.error", "expired", None): 1,
        ("unroutable", "unroutable", None): 1,
    }
    shown = project.cli("errors show --queue thumbnails").out
    assert "ValueError: cannot reach postgres://app:***@db" in shown
    assert "in handle" in shown
    assert 'exchange "uploads" with key "picture.old"' in shown
    assert 'rejected in "thumbnails", 1 time' in shown
    assert "hunter2" not in shown
    assert shown.endswith("Showed 4 of 4 parked messages.\n")


def test_thirty_looks_leave_an_error_queue_as_it_was(each_broker, make_project):
    project = make_project(each_broker, TOPOLOGY)
    project.send(
        "thumbnails.error", [("k", body, failed("thumbnails", f"E{body[-1] % 2}")) for body in numbered(40)]
    )
    for _ in range(30):
        assert sum(groups(project.cli("errors list --queue thumbnails --format json")).values()) == 40
    for partial_look in (
        "show --limit 3",
        "show --limit 3 --exception E1",
        "replay --dry-run --exception E0",
    ):
        assert project.cli(f"errors {partial_look} --queue thumbnails").code == 0
    assert bodies(project.take("thumbnails.error")) == numbered(40)


def test_each_filter(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    project.send(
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
        messages = project.cli(f"errors show --format json {filters}").json()["messages"]
        assert "".join(message["body"] for message in messages) == expected, filters
    assert "2h 30m" in project.cli("errors list").out


def test_a_message_cannot_steer_a_terminal_or_a_markdown_page(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    properties = failed("thumbnails", "\x1b[2JBoom", type="a|b <img> [x](y)\n# z")
    project.send("thumbnails.error", [("k", b"\x1b[2J", properties)])
    assert "\x1b" not in project.cli("errors list").out + project.cli("errors show").out
    row = project.cli("errors list --format markdown").out.splitlines()[-1]
    assert r"| a\|b \<img\> \[x\](y)\\n\# z | 1 |" in row


def test_an_export_keeps_its_format_and_every_byte(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    headers = {
        "rabbit-setup-failed-at": datetime(2026, 1, 2, tzinfo=UTC),
        "rabbit-setup-exception-text": "slow",
    }
    text = failed("thumbnails", "TimeoutError", headers=headers, message_id="1")
    project.send(
        "thumbnails.error", [("picture.new", "é".encode(), text), ("k", b"\x00\xff", OddProperties())]
    )

    assert project.cli("errors export -o parked.jsonl").code == 0
    first, odd = map(json.loads, Path("parked.jsonl").read_text().splitlines())
    assert first | {"vhost": "media"} == json.loads(Path(__file__).with_name("export-1.jsonl").read_text())
    assert (odd["body_encoding"], base64.b64decode(odd["body"])) == ("base64", b"\x00\xff")
    assert all(field in base64.b64decode(odd["wire_properties"]) for field in ODD_FIELDS)
    json.dumps(odd, ensure_ascii=False, allow_nan=False).encode()

    again = project.cli("errors export -o parked.jsonl --limit 1")
    assert (again.code, len(Path("parked.jsonl").read_text().splitlines())) == (64, 2)
    project.await_ready("thumbnails.error", 2)


@pytest.mark.parametrize(
    ("arguments", "is_safe_on"),
    [("", [3]), ("x-delivery-limit: 2", []), ("x-delivery-limit: 1000000000", [3, 4])],
)
def test_a_queue_that_a_look_could_empty_is_only_counted(each_broker, make_project, arguments, is_safe_on):
    project = make_project(each_broker, DEAD_LETTERS % arguments)
    project.send("dead", [("k", b"1", pika.BasicProperties())])
    result = project.cli("errors list --queue graveyard --format json")
    [queue] = result.json()["queues"]
    if each_broker.version[0] in is_safe_on:
        assert (result.code, queue["examined"], queue["partial"]) == (0, 1, False)
    else:
        assert (result.code, queue["total"], queue["examined"], queue["partial"]) == (1, 1, 0, True)
        assert "delivery limit" in queue["error"]
        assert project.cli("errors export --queue graveyard -o out.jsonl").code == 1
        assert not list(Path().glob("out*"))
        assert not project.take("graveyard")[0][0].redelivered


def test_messages_that_another_reader_holds_are_not_reported_as_none(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    project.send("thumbnails.error", [("k", b"1", None)])
    with broker.channel(project.vhost) as channel:
        next(channel.consume("thumbnails.error"))
        result = project.cli("errors list --timeout 4s")
    assert result.code == 1
    assert "At least 0 parked" in result.out
    assert "has 1 consumer" in result.out


def test_it_needs_no_files_and_takes_either_name(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    project.send("thumbnails.error", [("k", b"1", failed("thumbnails", "Boom"))])
    Path("rabbit-setup.yml").unlink()
    for queue in ("--queue thumbnails", "--queue thumbnails.error", ""):
        result = project.cli(f"errors list --format json --vhost {project.vhost} {queue}")
        assert groups(result) == {("thumbnails.error", "Boom", None): 1}
    assert 'no queue "thumbs"' in project.cli(f"errors list --vhost {project.vhost} --queue thumbs").err
    assert "no vhost" in project.cli(f"errors list --vhost {project.vhost}-not --queue thumbnails").err


def test_a_parked_message_cannot_give_a_ci_runner_a_command(broker, make_project):
    project = make_project(broker, "queues: {'::error::q': {error_queue: true}}")
    body = b"first\n::error::second\r ::warning::third ##[group] ##vso[task.complete]"
    project.send("", [("::error::q.error", body, failed("::error::q", "##[error]"))])
    for line in (
        "errors list",
        "errors show",
        "errors export",
        "status",
        "check",
        "export --vhost " + project.vhost,
    ):
        printed = project.cli(line).out
        assert ":error::q" in printed or line == "check"
        assert not re.search(r"^\s*::|##\[|##vso", printed, re.MULTILINE), line
    assert project.cli("errors export").json()["body"] == body.decode()
