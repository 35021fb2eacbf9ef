"""What the benchmarks of whole commands share."""

import base64
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import rabbit_setup
from rabbit_setup._sandbox.sandbox import Sandbox

COMMAND = str(Path(sys.executable).with_name("rabbit-setup"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float


@contextmanager
def throwaway():
    """A scratch folder and a RabbitMQ node. The package is compiled, as it is when installed."""
    compileall.compile_dir(Path(rabbit_setup.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox(Path(folder, "sandbox"))
        try:
            yield Path(folder), sandbox.up()[0]
        finally:
            sandbox.down()


def measure(*command):
    """The wall time and peak memory of a whole process, which must succeed."""
    # A child's peak starts at its parent's size, so a small process does the forking and the measuring.
    launcher = (
        "import os, sys, time; started = time.perf_counter();"
        "child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ,"
        " file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]);"
        "_, status, usage = os.wait4(child, 0); print(time.perf_counter() - started, usage.ru_maxrss, status)"
    )
    result = subprocess.run(
        [sys.executable, "-S", "-c", launcher, *map(str, command)], capture_output=True, text=True
    )
    seconds, peak, status = result.stdout.split()
    if int(status):
        sys.exit(f"{command} failed:\n{result.stderr}")
    return Cost(float(seconds), int(peak) / (2**20 if os.uname().sysname == "Darwin" else 2**10))


def call(node, method, path, body=None):
    """One request to the management API. Returns its seconds."""
    headers = {
        "Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
        "Content-Type": "application/json",
    }
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{node.http_port}/api/{path}", data, headers, method=method
    )
    started = time.perf_counter()
    with urllib.request.urlopen(request, timeout=900) as reply:
        reply.read()
    return time.perf_counter() - started
