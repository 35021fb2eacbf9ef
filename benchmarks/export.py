"""How an export grows from 1,000 to 10,000 queues, on a broker of its own: python benchmarks/export.py"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from rabbit_setup._sandbox.sandbox import Sandbox

STEP = 1_000


def add_queues(url, numbers):
    queues = [{"vhost": "/", "name": f"q.{n}", "arguments": {"x-message-ttl": 60_000}} for n in numbers]
    bindings = [
        {
            "vhost": "/",
            "source": "amq.direct",
            "destination": f"q.{n}",
            "destination_type": "queue",
            "routing_key": key,
        }
        for n in numbers
        for key in (f"a.{n}", f"b.{n}")
    ]
    body = {"queues": queues, "bindings": bindings}
    httpx.post(f"{url}/api/definitions", json=body, timeout=600, trust_env=False).raise_for_status()


def measure(url):
    """The command's seconds of CPU and its peak memory in MB (on Linux)."""
    command = [sys.executable, "-m", "rabbit_setup", "export", "--url", url, "--timeout", "5m"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


with tempfile.TemporaryDirectory() as home:
    sandbox = Sandbox(Path(home))
    try:
        url = sandbox.up("4.2")[0].url
        results = {}
        for count in range(STEP, 10 * STEP + 1, STEP):
            add_queues(url, range(count - STEP, count))
            if count in (STEP, 10 * STEP):
                results[count] = seconds, megabytes = measure(url)
                print(f"{count:>6,} queues: {seconds:.1f} s of CPU, {megabytes:.0f} MB")
        print(f"Ten times the queues took {results[10 * STEP][0] / results[STEP][0]:.1f} times the CPU.")
    finally:
        sandbox.down()
