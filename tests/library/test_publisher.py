import asyncio
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import trustme

from rabbit_setup import AsyncPublisher, Publisher, PublishError, UsageError, Worker
from rabbit_setup._sandbox.sandbox import Sandbox, free_ports
from tests.support.brokers import RealBroker, eventually
from tests.support.messaging import bodies, numbered

FULL = {"type": "classic", "arguments": {"x-max-length": 0, "x-overflow": "reject-publish"}}


def test_what_a_consumer_receives(deploy):
    project = deploy({"q": {}})
    with Publisher(project.app_url, timeout=60, name=project.vhost) as publisher:
        receipts = [publisher.publish("in", "q", body) for body in (b"\xff", "é", {"é": [1]})]
        options = {"message_id": "m", "type": "t", "priority": 3, "correlation_id": "c", "reply_to": "r"}
        publisher.publish("in", "q", b"", headers={"n": 1.5}, expiration=90.5, **options)
        shown = eventually(lambda: project.broker.get("vhosts", project.vhost, "connections"))
        assert shown[0]["client_properties"]["connection_name"] == project.vhost

    *plain, (_, full, _) = project.take("q")
    assert [(p.content_type, body) for _, p, body in plain] == [
        ("application/octet-stream", b"\xff"),
        ("text/plain", "é".encode()),
        ("application/json", '{"é":[1]}'.encode()),
    ]
    assert [(r.status, r.message_id) for r in receipts] == [("confirmed", p.message_id) for _, p, _ in plain]
    assert len({receipt.message_id for receipt in receipts}) == 3
    assert all(p.delivery_mode == 2 and abs(p.timestamp - time.time()) < 600 for _, p, _ in plain)
    assert {name: getattr(full, name) for name in options} == options
    assert (full.headers, full.expiration) == ({"n": 1.5}, "90500")
    with pytest.raises(UsageError, match="closed"):
        publisher.publish("in", "q", b"")


def test_the_envelope(deploy):
    project = deploy({"q": {}})
    with Publisher(project.app_url, timeout=60, envelope=True) as publisher:
        publisher.publish("in", "q", {"id": 1})
    [document] = map(json.loads, bodies(project.take("q")))
    assert datetime.fromisoformat(document["headers"].pop("date")).tzinfo
    assert document == {"headers": {"exchange": "in", "routingkey": "q"}, "body": {"id": 1}}


def test_what_waiting_cannot_cure_raises_and_spares_other_messages(deploy, tmp_path):
    project = deploy({"q": {}}, {"gone": {}})
    project.broker.delete("exchanges", project.vhost, "gone")
    refused = {
        "unroutable": ("in", "nowhere", b""),
        "missing-exchange": ("gone", "q", b""),
        "not-permitted": ("", "q", b""),
        "too-large": ("in", "q", bytes(17 * 2**20)),
        "invalid": ("in", "q", {1, 2}),
    }
    with Publisher(project.app_url, spool=tmp_path, timeout=60) as publisher, ThreadPoolExecutor(4) as pool:
        others = [pool.submit(publisher.publish, "in", "q", body) for body in numbered(400)]
        for reason, arguments in refused.items():
            with pytest.raises(PublishError) as failure:
                publisher.publish(*arguments)
            assert failure.value.reason == reason
        assert {other.result().status for other in others} == {"confirmed"}
    assert set(bodies(project.take("q"))) == set(numbered(400))


def test_publish_many_keeps_the_order_and_accounts_for_each_body(deploy):
    project = deploy({"q": {"type": "quorum"}})
    with Publisher(project.app_url, timeout=60) as publisher:
        receipts = publisher.publish_many("in", "q", iter(numbered(1_200)))
        with pytest.raises(PublishError, match="not bytes, text or JSON") as failure:
            publisher.publish_many("in", "q", [b"a", float("nan"), b"b"])
    taken = project.take("q")
    assert bodies(taken) == [*numbered(1_200), b"a", b"b"]
    assert [r.message_id for r in receipts] == [p.message_id for _, p, _ in taken[:1_200]]
    assert [r and r.status for r in failure.value.receipts] == ["confirmed", None, "confirmed"]


def test_a_nack_is_resent_a_few_times_and_is_no_outage(deploy):
    also_full = [{"exchange": "in", "routing_key": ["full", "sibling"]}]
    project = deploy({"full": FULL, "sibling": {"bindings": also_full}, "q": {}})
    notices = []
    with Publisher(project.app_url, timeout=60, on_fallback=notices.append) as publisher:
        with pytest.raises(PublishError) as failure:
            publisher.publish("in", "full", b"")
        assert publisher.publish("in", "q", b"").status == "confirmed"
        for _ in range(3):
            with pytest.raises(PublishError, match="Other queues may have got the message"):
                publisher.publish("in", "full", b"later")
    assert failure.value.reason == "nacked"
    copies = project.take("sibling")
    assert bodies(copies) == [b""] * 4 + [b"later"] * 3
    assert len({(p.message_id, p.timestamp) for _, p, _ in copies[:4]}) == 1
    assert notices == []


def test_the_standby_takes_over_with_one_notice_at_each_end(deploy, cable_to):
    project = deploy({"q": {}})
    cable, notices = cable_to(project), []
    with Publisher([cable.url, project.app_url], timeout=60, on_fallback=notices.append) as publisher:
        publisher.publish("in", "q", b"0")
        cable.cut()
        assert {publisher.publish("in", "q", body).status for body in numbered(20, start=1)} == {"confirmed"}
        cable.mend()
        eventually(lambda: len(notices) == 2)
    began, ended = notices
    assert (began.ended, began.count, ended.count) == (None, 1, 20)
    assert ended.ended >= ended.began == began.began
    assert "secret" not in began.reason
    assert bodies(project.take("q")) == numbered(21)


def test_with_no_spool_an_outage_raises_and_the_next_call_after_it_works(deploy, cable_to):
    project = deploy({"q": {}})
    cable = cable_to(project)
    cable.cut()
    with Publisher(cable.url, timeout=60) as publisher:
        for _ in range(3):
            with pytest.raises(PublishError) as failure:
                publisher.publish("in", "q", b"")
            assert failure.value.reason == "unavailable"
        cable.mend()
        assert publisher.publish("in", "q", b"").status == "confirmed"


def test_an_outage_is_one_line_in_the_log(dead_url, tmp_path, caplog):
    with Publisher(dead_url, spool=tmp_path) as publisher:
        for body in numbered(5):
            publisher.publish("in", "q", body)
    [record] = caplog.records
    assert record.getMessage().endswith("Connection refused")


def test_only_the_first_call_waits_for_a_silent_broker():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        start = time.monotonic()
        with Publisher(f"amqp://127.0.0.1:{silent.getsockname()[1]}", timeout=1) as publisher:
            for _ in range(100):
                with pytest.raises(PublishError, match="no answer within 1 s"):
                    publisher.publish("in", "q", b"")
        assert time.monotonic() - start < 50


FORKING = """
import os, sys
import rabbit_setup

with rabbit_setup.Publisher(sys.argv[1], spool=sys.argv[2], timeout=60) as publisher:
    publisher.publish("in", "q", "before")
    if not os.fork():
        sys.exit(publisher.publish("in", "q", "child").status != "confirmed")
    assert os.wait()[1] == 0
    assert publisher.publish("in", "q", "after").status == "confirmed"
heavy = {"httpx", "yaml", "typer", "rich", "prometheus_client", "pydantic", "opentelemetry"}
print(sorted(heavy & sys.modules.keys()))
"""


def test_a_forked_child_publishes_and_no_heavy_library_is_loaded(deploy, tmp_path):
    project = deploy({"q": {}})
    command = [sys.executable, "-c", FORKING, project.app_url, tmp_path]
    assert subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout == "[]\n"
    assert bodies(project.take("q")) == [b"before", b"child", b"after"]


def test_the_async_publisher_falls_back_and_awaits_its_notices(deploy, cable_to, tmp_path):
    project = deploy({"q": {}})
    cable, counts = cable_to(project), []

    async def notify(outage):
        await asyncio.sleep(0)
        counts.append(outage.count)

    async def main():
        async with AsyncPublisher(cable.url, spool=tmp_path, timeout=60, on_fallback=notify) as publisher:
            confirmed = await asyncio.gather(*(publisher.publish("in", "q", body) for body in numbered(100)))
            cable.cut()
            spooled = await publisher.publish_many("in", "q", numbered(5, start=100))
            cable.mend()
            assert await publisher.drain() == 5
        return [receipt.status for receipt in [*confirmed, *spooled]]

    assert asyncio.run(main()) == ["confirmed"] * 100 + ["spooled"] * 5
    assert counts == [5, 5]
    assert bodies(project.take("q")) == numbered(105)


def test_one_async_call_that_fails_or_is_cancelled_does_not_touch_those_beside_it(deploy):
    project = deploy({"q": {}})

    async def main():
        async with AsyncPublisher(project.app_url, timeout=60) as publisher:
            calls = [asyncio.create_task(publisher.publish("in", key, b"")) for key in ("q", "nowhere", "q")]
            await asyncio.sleep(0)
            calls[0].cancel()
            return await asyncio.gather(*calls, return_exceptions=True)

    cancelled, unroutable, receipt = asyncio.run(main())
    assert isinstance(cancelled, asyncio.CancelledError)
    assert (unroutable.reason, receipt.status) == ("unroutable", "confirmed")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"routing_key": "k" * 256}, "256 bytes long"),
        ({"routing_key": None}, "routing_key must be text"),
        ({"message_id": 7}, "message_id must be text"),
        ({"headers": {"when": object()}}, 'header "when"'),
        ({"headers": {"k" * 256: 1}}, "256 bytes long"),
        ({"priority": 256}, "priority"),
        ({"expiration": -1}, "expiration"),
        ({"header": {}}, "header is no option"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_spooled(options, complaint, tmp_path, dead_url):
    with Publisher(dead_url, spool=tmp_path) as publisher:
        with pytest.raises(UsageError, match=complaint):
            publisher.publish(**{"exchange": "in", "routing_key": "q", "body": b"", **options})
        assert publisher.drain() == 0


@pytest.mark.server
def test_tls_with_a_private_ca_and_a_client_certificate(tmp_path):
    authority = trustme.CA()
    ca, server, client = (tmp_path / f"{name}.pem" for name in ("ca", "server", "client"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server)
    authority.issue_cert("app", common_name="guest").private_key_and_cert_chain_pem.write_to_path(client)
    port = next(free_ports())
    config = f"""
        listeners.ssl.1 = 127.0.0.1:{port}
        ssl_options.cacertfile = {ca}
        ssl_options.certfile = {server}
        ssl_options.keyfile = {server}
        ssl_options.verify = verify_peer
        ssl_options.fail_if_no_peer_cert = true
        ssl_cert_login_from = common_name
        auth_mechanisms.1 = PLAIN
        auth_mechanisms.2 = EXTERNAL
    """
    sandbox = Sandbox(tmp_path / "sandbox")
    try:
        broker = RealBroker(sandbox.up(config=config)[0], sandbox)
        broker.ctl("enable", "rabbitmq_auth_mechanism_ssl", program="rabbitmq-plugins")
        broker.put("queues", "/", "q", body={"durable": True})
        by_password, by_certificate = f"amqps://guest:guest@127.0.0.1:{port}", f"amqps://127.0.0.1:{port}"
        files = {"ca_file": ca, "cert_file": client, "timeout": 60}
        for url in (by_password, by_certificate):
            with Publisher(url, **files) as publisher:
                publisher.publish("", "q", bytes(300_000))
        sizes = []
        options = {"park_to": ("amq.fanout", ""), "max_attempts": 1, "max_messages": 2}
        Worker(by_certificate, "q", lambda m: sizes.append(len(m.body)), **options, **files).run()
        assert sizes == [300_000] * 2

        for missing, complaint in [("ca_file", "not trusted"), ("cert_file", "client certificate")]:
            publisher = Publisher(by_password, **files | {missing: None})
            with publisher, pytest.raises(PublishError, match=complaint):
                publisher.publish("", "q", b"")
    finally:
        sandbox.down()
