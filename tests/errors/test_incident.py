"""Finding one customer's messages, whoever parked them, and sending them back."""

import gzip
import json
import re
import shlex
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pika
import pytest

from rabbit_setup import Worker
from tests.support.brokers import eventually
from tests.support.commands import ROOT
from tests.support.messaging import bodies, failed
from tests.support.transcripts import shown

SHOP = """
    exchanges: {events: {type: topic}}
    queue_defaults: {type: classic}
    queues:
      error: {}
      masstransit: {}
      nservicebus: {}
      rebus: {}
      spring: {bindings: [{exchange: events, routing_key: "order.*"}]}
      bystander: {bindings: [{exchange: events, routing_key: order.shared}]}
"""
HOUR_AGO = datetime.now(UTC) - timedelta(hours=1)
SPRING = {
    "x-exception-stacktrace": "org.springframework.amqp.rabbit.support.ListenerExecutionFailedException: No\n"
    "\tat a.B.c(B.java:1)\nCaused by: java.lang.IllegalStateException: closed\n",
    "x-exception-message": "closed",
    "x-original-exchange": "events",
    "x-original-routingKey": "order.new",
}
FRAMEWORKS = {
    "masstransit": {
        "MT-Reason": "fault",
        "MT-Fault-ExceptionType": "System.TimeoutException",
        "MT-Fault-Message": "slow",
        "MT-Fault-Timestamp": f"{HOUR_AGO:%Y-%m-%dT%H:%M:%S.%f}1Z",
        "MT-Fault-InputAddress": "rabbitmq://mq/shop/masstransit?bind=true",
        "MT-Redelivery-Count": 3,
    },
    "nservicebus": {
        "NServiceBus.FailedQ": "nservicebus",
        "NServiceBus.ExceptionInfo.ExceptionType": "Shop.NoStock",
        "NServiceBus.ExceptionInfo.Message": "none left",
        "NServiceBus.TimeOfFailure": f"{HOUR_AGO:%Y-%m-%d %H:%M:%S:%f} Z",
        "NServiceBus.Retries": "3",
    },
    "rebus": {
        "rbs2-source-queue": b"rebus",
        "rbs2-delivery-count": "6",
        "rbs2-defer-count": "2",
        "rbs2-error-details": "26.12.2026 10:00:00 +01:00: System.FormatException: no date\r\n   at A.B()",
    },
    "spring": SPRING | {"retry-count": 3},
}


def with_headers(headers, **properties):
    return pika.BasicProperties(headers=headers, **properties)


def groups(project, *flags):
    result = project.cli("errors list --queue error --format json", *flags)
    return result.json()["queues"][0]["groups"]


def test_each_frameworks_message_goes_back_to_its_own_queue(each_broker, make_project):
    project = make_project(each_broker, SHOP)
    kept = {"MT-Fault-Address": "elsewhere", "rbs2-senttime": HOUR_AGO.isoformat()}
    messages = {name: headers | kept for name, headers in FRAMEWORKS.items()}
    messages |= {"shared": SPRING | {"x-original-routingKey": "order.shared"}, "bare": {}}
    project.send("", [("error", name.encode(), with_headers(headers)) for name, headers in messages.items()])

    found = groups(project, "--group-by", "cause", "--group-by", "exception-text")
    assert {
        (g["cause"], g["exception_text"]): g["oldest_age"] and g["oldest_age"] // 3600 for g in found
    } == {
        ("System.TimeoutException", "slow"): 1,
        ("Shop.NoStock", "none left"): 1,
        ("System.FormatException", "no date"): 1,
        ("java.lang.IllegalStateException", "closed"): None,
        ("unknown", None): None,
    }
    result = project.cli("errors replay --queue error")
    assert (result.code, "Left 2 " in result.out) == (3, True)
    keys = {"spring": "order.new", "masstransit": "error"}
    for name in FRAMEWORKS:
        ((method, properties, body),) = project.take(name)
        assert (body.decode(), method.routing_key) == (name, keys.get(name, name))
        assert properties.headers == {**kept, "rabbit-setup-exchange": "events" if name == "spring" else ""}
    assert project.counts("bystander") == (0, 0)

    assert [project.cli("errors replay --queue error --to", to).code for to in ("typo", "error")] == [1, 64]
    assert project.cli("errors replay --to spring").code == 64
    project.send("", [("error", b"rebus", with_headers(FRAMEWORKS["rebus"]))])
    assert "3 of them go to the queue of --to" in project.cli("errors replay --queue error --to spring").out
    assert [bodies(project.take(name)) for name in ("spring", "rebus", "error")] == [
        [b"shared", b"bare", b"rebus"],
        [],
        [],
    ]


def test_masstransit_keeps_its_key_and_the_count_in_its_envelope(broker, make_project):
    project = make_project(broker, SHOP)
    broker.post("bindings", project.vhost, "e", "amq.fanout", "q", "error")
    envelopes = [b'{"headers": {"MT-Redelivery-Count": 3}}', b'{"headers": {}}']
    project.send("amq.fanout", [("tenant-7", e, with_headers(FRAMEWORKS["masstransit"])) for e in envelopes])

    assert "For 1 of them, MassTransit's count" in project.cli("errors replay --queue error").out
    assert [(m.routing_key, body) for m, _, body in project.take("masstransit")] == [
        ("tenant-7", envelope) for envelope in envelopes
    ]


def test_filters_groups_and_packed_bodies(broker, make_project):
    project = make_project(broker, SHOP)
    messages = [
        (b"plain \xc3\xa9", with_headers({"customer": 42, "vip": True}, correlation_id="c1")),
        (
            gzip.compress(b"zipped needle"),
            with_headers({"customer": "42", "Authorization": "Bearer hunter2"}),
        ),
        (
            zlib.compress(b"deflated needle"),
            with_headers({"customer": b"7"}, content_encoding="deflate:UTF-8"),
        ),
        (
            zlib.compress(b"bare needle", wbits=-15),
            with_headers({"rbs2-corr-id": "c1"}, content_encoding="deflate"),
        ),
        (b"a liar", with_headers({}, content_encoding="gzip")),
        (gzip.compress(bytes(50_000_000) + b"needle", 1), with_headers({})),
    ]
    project.send("", [("error", *message) for message in messages])
    for flags, count in {
        "--header customer=42": 2,
        "--header customer=42 --header customer=7": 3,
        "--header customer=42 --header vip=true": 1,
        "--header customer=4": 0,
        "--body needle": 3,
        "--body é --body liar": 2,
        "--correlation-id c1": 2,
    }.items():
        assert sum(group["count"] for group in groups(project, *flags.split())) == count, flags
    assert [
        group["header:Authorization"] for group in groups(project, "--group-by", "header:Authorization")
    ].count("***") == 1
    by_customer = groups(project, "--group-by", "header:customer", "--group-by", "routing-key")
    assert [(g["header:customer"], g["routing_key"], g["count"]) for g in by_customer] == [
        (None, "error", 3),
        ("42", "error", 2),
        ("7", "error", 1),
    ]
    shown = project.cli("errors show --queue error").out
    for text in (
        "correlation_id: c1",
        "vip: true",
        "zipped needle (13 bytes, unpacked",
        "at least 4,194,304 bytes",
    ):
        assert text in shown
    assert "hunter2" not in shown
    for flags in (["--header", "customer"], ["--body", ""], ["--group-by", "customer"]):
        assert project.cli("errors list --queue error", *flags).code == 64


def test_a_file_is_checked_whole_and_its_edits_are_sent(broker, make_project):
    project = make_project(
        broker,
        "queues: {thumbnails: {type: classic, error_queue: true}, full: {type: classic, "
        "arguments: {x-max-length: 0, x-overflow: reject-publish}}}",
    )
    old = json.loads((ROOT / "tests/errors/export-1.jsonl").read_text()) | {"vhost": project.vhost}
    edited = old | {
        "body": "mended",
        "routing_key": "picture.old",
        "headers": old["headers"] | {"customer": "acme"},
        "properties": {"delivery_mode": 2, "priority": 3},
    }

    def replay(*records, flags=()):
        Path("e.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return project.cli("errors replay --from-file e.jsonl", *flags)

    for change, fault in [
        ({"vhost": "elsewhere"}, "no vhost"),
        ({"failed_queue": "gone"}, '"gone" is no queue'),
        ({"properties": old["properties"] | {"expiration": "5"}}, "property expiration"),
        ({"headers": old["headers"] | {"rabbit-setup-failures": 1}}, 'header "rabbit-setup-failures"'),
    ]:
        result = replay(old, old | change)
        assert (result.code, "e.jsonl:2: " in result.err, fault in result.err) == (1, True, True), result.err
    assert "Would replay 1 of 2" in replay(old, edited, flags=["--dry-run", "--body", "mended"]).out
    assert project.counts("thumbnails") == (0, 0)

    assert replay(old, edited).code == 0
    first, second = project.take("thumbnails")
    assert (first[0].routing_key, first[1].message_id, first[2]) == ("picture.new", "1", "é".encode())
    assert "rabbit-setup-failures" not in first[1].headers
    assert (second[0].routing_key, second[2]) == ("picture.old", b"mended")
    assert (second[1].message_id, second[1].priority, second[1].headers["customer"]) == (None, 3, "acme")

    result = replay(old, old | {"failed_queue": "full"}, flags=["--format", "json"])
    assert (result.code, result.json()["file"]["unsent_lines"]) == (3, [2])


@pytest.mark.parametrize("parked_by", ["worker", "broker"])
def test_a_message_that_a_shovel_moved_back_gets_its_retries_again(each_broker, make_project, parked_by):
    project = make_project(each_broker, "queues: {work: {retry: [10ms, 10ms]}}")
    url, attempts = each_broker.amqp_url(project.vhost), []

    def fail(message):
        attempts.append(message.attempt)
        raise TimeoutError

    project.send("", [("work", b"", None)])
    if parked_by == "worker":
        Worker(url, "work", fail, max_messages=3, time_limit=60).run()
    else:
        project.reject("work", 3)
    project.await_ready("work.error", 1)
    # What the management page's "Move messages" sets up.
    shovel = {"src-uri": url, "src-queue": "work.error", "dest-uri": url, "dest-queue": "work"}
    shovel |= {"src-delete-after": 1, "dest-add-forward-headers": False}
    each_broker.put("parameters", "shovel", project.vhost, "move", body={"value": shovel})
    eventually(lambda: each_broker.get("parameters", "shovel", project.vhost, "move") is None)
    attempts.clear()
    Worker(url, "work", fail, max_messages=3, time_limit=20).run()
    assert attempts == [1, 2, 3]
    project.await_ready("work.error", 1)


def test_the_incident_in_the_runbook(broker, make_project):
    project = make_project(broker, "queues: {thumbnails: {error_queue: true, alerts: {max_errors: 5}}}")
    parked = [("acme", "TimeoutError", b"a.jpg")] * 3 + [("acme", "BadImage", b"b.jgp")] * 2
    project.send(
        "thumbnails.error",
        [
            ("picture.new", body, failed("thumbnails", cause, ago=60, headers={"customer": customer}))
            for customer, cause, body in [*parked, ("globex", "TimeoutError", b"c.jpg")]
        ],
    )
    story = (ROOT / "docs/guides/runbook.md").read_text().split("\n## ")[1].replace("media", project.vhost)
    steps = re.findall(r"^\$ rabbit-setup (.*)\n((?:[^$`].*\n)*)", story, re.MULTILINE)
    assert len(steps) == 10
    for line, printed in steps:
        if "--from-file" in line:
            Path("acme.jsonl").write_text(Path("acme.jsonl").read_text().replace(".jgp", ".jpg"))
        # The ages move on, and `check` waits for statistics.
        expected = [row.removesuffix("1m").split() for row in printed.splitlines()]

        def is_as_told(line=line, expected=expected):
            result = project.cli("", *shlex.split(line))
            rows = [
                row.split()[: len(words)]
                for row, words in zip(result.out.splitlines(), expected, strict=False)
            ]
            return rows == expected and result.code == (2 if "CRITICAL" in result.out else 0)

        assert eventually(is_as_told, interval=1) if line == "check" else is_as_told(), line
    assert sorted(bodies(project.take("thumbnails"))) == [b"a.jpg"] * 3 + [b"b.jpg"] * 2 + [b"c.jpg"]
    assert project.counts("thumbnails.error") == (0, 0)


def test_the_runbook_keeps_a_copy_of_what_it_discards(broker, make_project):
    project = make_project(broker, "queues: {thumbnails: {error_queue: true}}")
    parked = [("BadImage", 7200, b"old"), ("BadImage", 60, b"new"), ("TimeoutError", 7200, b"other")]
    project.send(
        "thumbnails.error", [("k", body, failed("thumbnails", cause, ago=ago)) for cause, ago, body in parked]
    )

    assert project.cli("", *shown("runbook", "errors export")).code == 0
    assert project.cli("", *shown("runbook", "errors discard"), "--yes").code == 0

    assert (
        len([line for line in Path("bad-images.jsonl").read_text().splitlines() if "BadImage" in line]) == 2
    )
    assert bodies(project.take("thumbnails.error")) == [b"new", b"other"]
