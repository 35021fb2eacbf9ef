"""What a service needs of a publisher: batches, new credentials, health and traces."""

import asyncio
from dataclasses import dataclass

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rabbit_setup import (
    AsyncPublisher,
    Chain,
    Event,
    Health,
    Publication,
    Publisher,
    PublishError,
    Retry,
    UsageError,
    Worker,
)
from rabbit_setup._library import tracing
from tests.library.workers import running
from tests.support.brokers import eventually
from tests.support.messaging import bodies, numbered
from tests.support.project import Project


@dataclass
class Ping(Event, exchange="in", routing_key="q"):
    n: int = 0


def test_a_batch_keeps_each_messages_address_id_and_order(deploy):
    project = deploy(
        {"q": {"bindings": [{"exchange": x, "routing_key": "q"} for x in ("in", "b")]}, "r": {}}, {"b": {}}
    )
    rows = [
        Publication("b" if n % 300 == 0 else "in", "q", str(n), message_id=f"m{n}", headers={"n": n})
        for n in range(1_000)
    ]
    with Publisher(project.app_url, timeout=60) as publisher:
        assert [r.message_id for r in publisher.publish_batch(rows)] == [f"m{n}" for n in range(1_000)]
        publisher.send(Ping(1), routing_key="r")
        with pytest.raises(PublishError) as failure:
            publisher.publish_batch(
                [Publication("in", "nowhere", b""), Publication.of(Ping(2), routing_key="r", message_id="p")]
            )
        with pytest.raises(UsageError, match="takes Publication"):
            publisher.publish_batch([("in", "q", b"")])
    assert [receipt and receipt.message_id for receipt in failure.value.receipts] == [None, "p"]
    taken = project.take("q")
    assert bodies(taken) == numbered(1_000)
    assert (taken[7][1].message_id, taken[7][1].headers) == ("m7", {"n": 7})
    assert [(p.type, body) for _, p, body in project.take("r")] == [
        ("Ping", b'{"n":1}'),
        ("Ping", b'{"n":2}'),
    ]


def test_a_url_function_is_asked_before_each_connection(deploy, cable_to, caplog):
    project, seen, password = deploy({"q": {"error_queue": True}}), [], "secret"
    cable = cable_to(project)

    def url():
        if password is None:
            raise LookupError("no lease at https://app:hunter2@vault/")
        return cable.url.replace(":secret@", f":{password}@")

    with Publisher(url, timeout=60) as publisher, running(Worker([url], "q", seen.append)):
        publisher.publish("in", "q", b"before")
        eventually(lambda: seen)
        password = None
        cable.cut()
        eventually(lambda: "The URL function raised LookupError" in caplog.text)
        project.broker.put("users", project.vhost, body={"password": "rotated", "tags": ""})
        password = "rotated"
        cable.mend()
        eventually(lambda: publisher.health().connected)
        publisher.publish("in", "q", b"after")
        eventually(lambda: seen[-1].body == b"after")
    assert "hunter2" not in caplog.text


def test_a_url_function_may_not_change_the_vhost(dead_url):
    urls = iter([f"{dead_url}/a", *[f"{dead_url}/b"] * 100])
    with Publisher(urls.__next__) as publisher, pytest.raises(PublishError, match="another vhost"):
        publisher.publish("in", "q", b"")


def test_health_through_an_alarm(own_broker, vhost, tmp_path):
    project = Project(tmp_path, own_broker, vhost).deploy({"q": {"error_queue": True}})
    worker = Worker(project.app_url, "q", lambda _: None)
    with Publisher(project.app_url, spool=tmp_path, timeout=2) as publisher:
        eventually(lambda: publisher.health() == Health(connected=True, spool_depth=0))
        own_broker.ctl("set_vm_memory_high_watermark", "0.0000001")
        try:
            eventually(lambda: publisher.publish("in", "q", b"").status == "spooled")
            eventually(lambda: publisher.health() == Health(connected=False, blocked=True, spool_depth=1))
            with running(worker):
                eventually(lambda: worker.health() == Health(connected=True, blocked=True))
        finally:
            own_broker.ctl("set_vm_memory_high_watermark", "0.6")
        eventually(lambda: publisher.health() == Health(connected=True, spool_depth=0))
    assert not publisher.health().connected


def test_one_trace_runs_through_the_spool_a_retry_and_a_chain(deploy, dead_url, tmp_path, monkeypatch):
    project = deploy({"q": {"retry": ["50ms"]}, "next": {"error_queue": True}})
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing, "_tracer", provider.get_tracer("rabbit_setup"))

    async def request(publisher, name):
        with provider.get_tracer("app").start_as_current_span(name):
            await (
                publisher.send(Ping()) if name == "one" else publisher.publish_batch([Publication.of(Ping())])
            )

    async def serve():
        async with AsyncPublisher(f"{dead_url}/{project.vhost}", spool=tmp_path, tracing=True) as publisher:
            await asyncio.gather(request(publisher, "one"), request(publisher, "two"))

    def first(message):
        assert trace.get_current_span().name == "process q"
        if message.attempt == 1:
            raise Retry("at postgres://app:hunter2@db")

    asyncio.run(serve())
    with Publisher(project.app_url, spool=tmp_path, timeout=60):
        chain = Chain({"q": first, "next": lambda _: None})
        Worker(project.app_url, chain.queues, chain, tracing=True, max_messages=6, time_limit=60).run()

    spans = exporter.get_finished_spans()
    roots = [span for span in spans if span.name in ("one", "two")]
    assert len(roots) == 2
    for root in roots:
        sent, *handled = (s for s in spans if s.context.trace_id == root.context.trace_id and s is not root)
        assert (sent.name, sent.kind.name, sent.parent.span_id) == (
            "send in",
            "PRODUCER",
            root.context.span_id,
        )
        assert sent.attributes["rabbit_setup.status"] == "spooled"
        assert [(span.name, span.attributes.get("error.type")) for span in handled] == [
            ("process q", "Retry"),
            ("process q", None),
            ("process next", None),
        ]
        assert {(span.kind.name, span.parent.span_id) for span in handled} == {
            ("CONSUMER", sent.context.span_id)
        }
        assert handled[0].attributes["messaging.message.id"] == sent.attributes["messaging.message.id"]
        destinations = [span.attributes["messaging.destination.name"] for span in (sent, *handled)]
        assert destinations == ["in:q", "in:q", "in:q", "in:q:next"]
        assert "hunter2" not in handled[0].to_json()
