"""Numbered messages through a publisher and a worker, while the broker and both processes come to harm."""

import itertools
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest

from rabbit_setup import Park, Publisher, Worker
from tests.library.workers import running
from tests.support.brokers import eventually
from tests.support.commands import lines_of, python
from tests.support.messaging import bodies
from tests.support.project import Project, command

PUBLISHER = """
import itertools, logging, os, sys, time
from rabbit_setup import Publisher

logging.basicConfig(level="INFO", format="%(asctime)s publisher %(message)s")
logging.getLogger("pika").setLevel("CRITICAL")
publisher = Publisher(sys.argv[1], spool=sys.argv[2], timeout=2)
for number in itertools.count(int(sys.argv[3])):
    status = publisher.publish("in", "q", number).status
    os.write(1, f"{number} {status}\\n".encode())  # one write, so that a kill leaves no half line
    time.sleep(0.05)
"""
WORKER = """
import logging, os, sys
from rabbit_setup import Retry, Worker

logging.basicConfig(level="INFO", format="%(asctime)s worker %(message)s")
logging.getLogger("pika").setLevel("CRITICAL")
logging.root.handlers[0].addFilter(lambda record: getattr(record, "outcome", "") not in ("retried", "parked"))

def handle(message):
    number = message.json()
    os.write(1, f"{number} {message.attempt}\\n".encode())
    if message.attempt <= number % 4:
        raise Retry

Worker(sys.argv[1], "q", handle, concurrency=2, timeout=2).run()
"""


@contextmanager
def evidence_on_failure(project, spool):
    """Print where the messages are. The processes' own logs are in the captured stderr."""
    try:
        yield
    except BaseException:
        print("The spool:", command("spool", "list", spool).text, sep="\n")
        print("The broker's log:", project.broker.log_tail(), sep="\n")
        if project.broker.node.is_running():
            for queue in project.broker.get("queues", project.vhost):
                print(
                    {
                        key: queue.get(key)
                        for key in ("name", "state", "messages", "messages_dlx", "consumers")
                    }
                )
        raise


@pytest.mark.long
def test_no_fault_loses_a_message_or_miscounts_an_attempt(each_own_broker, vhost, tmp_path):
    broker = each_own_broker
    queue = {"retry": ["100ms", "200ms"], "arguments": {"x-delivery-limit": 1_000}}
    project = Project(tmp_path, broker, vhost).deploy({"q": queue})
    time.sleep(2)  # a quorum queue that is younger may not survive a kill
    published, handled, spool = tmp_path / "published", tmp_path / "handled", tmp_path / "spool"
    first_numbers = itertools.count(step=1_000_000)

    processes = {}

    def wait(what, probe):
        def has_happened():
            ended = {
                name: code for name, process in processes.items() if (code := process.poll()) is not None
            }
            assert not ended, f"exit codes {ended} while waiting for {what}"
            return probe()

        print(time.strftime("%X"), "waiting for", what)
        eventually(has_happened, 120)

    def kill(name):
        process = processes.pop(name)
        assert process.poll() is None, f"the {name} has ended by itself"
        process.kill()
        process.wait()

    def wait_for(status, count=10):
        before = len(lines_of(published))
        wait(status, lambda: sum(status in line for line in lines_of(published)[before:]) >= count)

    def wait_until_all_flows():
        wait_for("confirmed")
        before = len(lines_of(handled))
        wait("the worker", lambda: len(lines_of(handled)) > before + 10)

    def attempts():
        seen = defaultdict(set)
        for line in lines_of(handled):
            number, attempt = map(int, line.split())
            seen[number].add(attempt)
        return seen

    def set_memory_limit(fraction):
        broker.ctl("set_vm_memory_high_watermark", fraction)

    with broker.prompt_forwarder(), evidence_on_failure(project, spool), ExitStack() as stack:

        def start(log, *arguments):
            return stack.enter_context(python("-c", *arguments, stdout=stack.enter_context(log.open("a"))))

        def start_both():
            processes["publisher"] = start(published, PUBLISHER, project.app_url, spool, next(first_numbers))
            processes["worker"] = start(handled, WORKER, project.app_url)

        start_both()
        for fault, harm, heal in [
            ("freeze", broker.freeze, broker.thaw),
            ("alarm", lambda: set_memory_limit("0.0000001"), lambda: set_memory_limit("0.6")),
            ("stop", broker.stop, broker.start),
            ("kill", broker.kill, broker.start),
        ]:
            wait_until_all_flows()
            print(time.strftime("%X"), "fault:", fault)
            harm()
            try:
                wait_for("spooled")
            finally:
                heal()
        wait_until_all_flows()
        kill("publisher")
        kill("worker")
        start_both()
        wait_until_all_flows()
        kill("publisher")
        with Publisher(project.app_url, spool=spool, timeout=60) as last:
            last.drain()

        expected = {
            n: set([1, 2, 3][: n % 4 + 1]) for n in (int(line.split()[0]) for line in lines_of(published))
        }
        parked, unfinished = [], {}

        def is_finished():
            parked.extend(project.take("q.error"))
            seen, done = attempts(), set(map(int, bodies(parked)))
            unfinished.clear()
            unfinished.update(
                {n: seen[n] for n in expected if expected[n] - seen[n] or (n % 4 == 3 and n not in done)}
            )
            return not unfinished

        try:
            wait("every attempt, and the parking of those that always fail", is_finished)
        finally:
            print("Unfinished, with the attempts seen:", unfinished)

        seen = attempts()
        assert {number: seen[number] for number in expected if seen[number] != expected[number]} == {}
        assert {(int(body) % 4, p.headers["rabbit-setup-failures"]) for _, p, body in parked} == {(3, 3)}


def test_under_an_alarm_a_worker_starts_and_acks_and_a_failure_waits_its_turn(own_broker, vhost, tmp_path):
    project, seen = Project(tmp_path, own_broker, vhost).deploy({"q": {"error_queue": True}}), []
    project.publish("in", "q", [b"good", b"bad"])

    def handle(message):
        seen.append(message.body)
        if message.body == b"bad":
            raise Park

    own_broker.ctl("set_vm_memory_high_watermark", "0.0000001")
    try:
        eventually(lambda: own_broker.request("GET", "nodes")[0].get("mem_alarm"))
        with running(Worker(project.app_url, "q", handle, prefetch=1, max_messages=2, timeout=3)) as ended:
            eventually(lambda: b"bad" in seen)
            time.sleep(4)
            assert not ended.done()
            own_broker.ctl("set_vm_memory_high_watermark", "0.6")
            assert ended.result(120) == "max_messages"
    finally:
        own_broker.ctl("set_vm_memory_high_watermark", "0.6")
    assert bodies(project.take("q.error", 1)) == [b"bad"]
    assert project.ready("q") == 0
