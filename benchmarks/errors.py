"""The memory of a replay of 200,000 messages, on a broker of its own: python benchmarks/errors.py"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pika

import rabbit_setup
from rabbit_setup._sandbox.sandbox import Sandbox

TOPOLOGY = "vhosts: {/: {queues: {jobs: {error_queue: true}}}}"
BODY = b"x" * 1024
LIMIT_MB = 150


def park(channel, count):
    """Every other message is a KeyError."""
    kinds = [
        pika.BasicProperties(
            delivery_mode=2, headers={"rabbit-setup-queue": "jobs", "rabbit-setup-exception": name}
        )
        for name in ("KeyError", "TimeoutError")
    ]
    for number in range(count):
        channel.basic_publish("jobs.error", "key", BODY, kinds[number % 2])
        if number % 1_000 == 999:
            channel.tx_commit()


def replay(url, *filters):
    """The command's seconds, and its peak memory in MB (on Linux)."""
    command = [sys.executable, "-m", "rabbit_setup", "errors", "replay", "--queue", "jobs", "--yes", *filters]
    start = time.monotonic()
    process = subprocess.Popen(
        [*command, "--url", url, "--timeout", "2m"], stdout=subprocess.DEVNULL, cwd=home
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 10**6


def measure(node, count, expected, *filters):
    with pika.BlockingConnection(pika.URLParameters(f"{node.amqp_url}/%2F?heartbeat=0")) as connection:
        channel = connection.channel()
        channel.tx_select()
        park(channel, count)
        seconds, megabytes = replay(node.url, *filters)
        left = [channel.queue_purge(queue).method.message_count for queue in ("jobs", "jobs.error")]
    assert left == [expected, count - expected], left
    print(f"{expected:>7,} of {count:>7,} messages of 1 KiB replayed: {megabytes:3.0f} MB, {seconds:.0f} s")
    return megabytes


with tempfile.TemporaryDirectory() as home:
    sandbox = Sandbox(Path(home, "sandbox"))
    try:
        node = sandbox.up("4.2")[0]
        Path(home, "rabbit-setup.yml").write_text(TOPOLOGY)
        with rabbit_setup.Broker(node.url) as broker:
            broker.apply(broker.plan(rabbit_setup.load(Path(home, "rabbit-setup.yml"))))
        small = measure(node, 20_000, 20_000)
        large = measure(node, 200_000, 200_000)
        rotating = measure(node, 200_000, 100_000, "--exception", "KeyError")
    finally:
        sandbox.down()
print(f"Ten times the messages took {large / small:.2f} times the memory.")
sys.exit(0 if max(large, rotating) < LIMIT_MB else f"That is above {LIMIT_MB} MB.")
