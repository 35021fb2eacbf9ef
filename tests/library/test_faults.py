"""Numbered messages through a publisher and a worker, while the broker and both processes come to harm."""

import itertools
import time
from collections import defaultdict
from contextlib import ExitStack

import pytest

from rabbit_setup import Park, Publisher, Worker
from tests.support.brokers import eventually
from tests.support.messaging import bodies
from tests.support.runtime import deploy, lines_of, python, running

PUBLISHER = """
import itertools, os, sys, time
from rabbit_setup import Publisher

publisher = Publisher(sys.argv[1], spool=sys.argv[2], timeout=2)
for number in itertools.count(int(sys.argv[3])):
    status = publisher.publish("in", "q", number).status
    os.write(1, f"{number} {status}\\n".encode())  # one write, so that a kill leaves no half line
    time.sleep(0.05)
"""
WORKER = """
import os, sys
from rabbit_setup import Retry, Worker

def handle(message):
    number = message.json()
    os.write(1, f"{number} {message.attempt}\\n".encode())
    if message.attempt <= number % 4:
        raise Retry

Worker(sys.argv[1], "q", handle, concurrency=2, timeout=2).run()
"""


@pytest.mark.long
def test_no_fault_loses_a_message_or_miscounts_an_attempt(each_own_broker, vhost, tmp_path):
    broker = each_own_broker
    queue = {"retry": ["100ms", "200ms"], "arguments": {"x-delivery-limit": 1_000}}
    site = deploy(broker, vhost, tmp_path, {"q": queue})
    time.sleep(2)  # a quorum queue that is younger may not survive a kill
    published, handled, spool = tmp_path / "published", tmp_path / "handled", tmp_path / "spool"
    first_numbers = itertools.count(step=1_000_000)

    def wait_for(status, count=10):
        before = len(lines_of(published))
        eventually(lambda: sum(status in line for line in lines_of(published)[before:]) >= count, 120)

    def wait_until_all_flows():
        wait_for("confirmed")
        before = len(lines_of(handled))
        eventually(lambda: len(lines_of(handled)) > before + 10, 120)

    def attempts():
        seen = defaultdict(set)
        for line in lines_of(handled):
            number, attempt = map(int, line.split())
            seen[number].add(attempt)
        return seen

    def set_memory_limit(fraction):
        broker.ctl("set_vm_memory_high_watermark", fraction)

    with ExitStack() as stack:

        def start(log, *arguments):
            return stack.enter_context(python("-c", *arguments, stdout=stack.enter_context(log.open("a"))))

        def start_publisher():
            return start(published, PUBLISHER, site.url, spool, next(first_numbers))

        publisher, worker = start_publisher(), start(handled, WORKER, site.url)
        for harm, heal in [
            (broker.freeze, broker.thaw),
            (lambda: set_memory_limit("0.0000001"), lambda: set_memory_limit("0.6")),
            (broker.stop, broker.start),
            (broker.kill, broker.start),
        ]:
            wait_until_all_flows()
            harm()
            try:
                wait_for("spooled")
            finally:
                heal()
        wait_until_all_flows()
        for process in (publisher, worker):
            assert process.poll() is None
            process.kill()
        publisher, worker = start_publisher(), start(handled, WORKER, site.url)
        wait_until_all_flows()
        publisher.kill()
        publisher.wait()
        with Publisher(site.url, spool=spool, timeout=60) as last:
            last.drain()

        expected = {
            n: set([1, 2, 3][: n % 4 + 1]) for n in (int(line.split()[0]) for line in lines_of(published))
        }
        eventually(lambda: (seen := attempts()) and all(seen[n] >= expected[n] for n in expected), 300, 0.5)
        parked = []
        always_failing = {number for number in expected if number % 4 == 3}
        eventually(
            lambda: parked.extend(site.take("q.error")) or always_failing <= set(map(int, bodies(parked)))
        )

    seen = attempts()
    assert {number: seen[number] for number in expected} == expected
    assert {(int(body) % 4, p.headers["rabbit-setup-failures"]) for _, p, body in parked} == {(3, 3)}


def test_under_an_alarm_a_worker_starts_and_acks_and_a_failure_waits_its_turn(own_broker, vhost, tmp_path):
    site, seen = deploy(own_broker, vhost, tmp_path, {"q": {"error_queue": True}}), []
    site.publish("q", [b"good", b"bad"])

    def handle(message):
        seen.append(message.body)
        if message.body == b"bad":
            raise Park

    own_broker.ctl("set_vm_memory_high_watermark", "0.0000001")
    try:
        eventually(lambda: own_broker.request("GET", "nodes")[0].get("mem_alarm"))
        with running(Worker(site.url, "q", handle, prefetch=1, max_messages=2, timeout=3)) as ended:
            eventually(lambda: b"bad" in seen)
            time.sleep(4)
            assert not ended.done()
            own_broker.ctl("set_vm_memory_high_watermark", "0.6")
            assert ended.result(120) == "max_messages"
    finally:
        own_broker.ctl("set_vm_memory_high_watermark", "0.6")
    assert bodies(site.take("q.error", 1)) == [b"bad"]
    assert site.ready("q") == 0
