"""Apply a file in a process of its own, which is killed after a given number of steps.

A step is a write over HTTP, a delete over AMQP, or the first confirmed batch of messages.
"""

import copy
import multiprocessing.connection
import os
import re
import signal
import subprocess
import threading
from contextlib import contextmanager

import deepdiff  # noqa: F401 - imported once, before the forks

from rabbit_setup import Broker, load
from rabbit_setup._amqp import requests
from rabbit_setup._management.client import ApiClient
from rabbit_setup._transfers import ladders
from rabbit_setup._transfers.carry import carrier
from tests.support.commands import COMMAND
from tests.support.proxy import Proxy

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])
# Starting a process polls all the others, and of two threads that poll one, the second reads 255.
POLLING = threading.Lock()


@contextmanager
def applying(project, *flags):
    """An apply in a process of its own, for the test to signal."""
    arguments = [*COMMAND, "apply", project.path, "--url", project.url, "--yes", *flags]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def apply_until(project, request, *flags):
    """Kill an apply just before it makes the request that this pattern finds in `METHOD /path`."""
    process = None

    def interfere(seen):
        if re.search(request, f"{seen.command} {seen.path.partition('?')[0]}"):
            process.kill()
            return seen.drop()
        return False

    with Proxy(project.broker.node.http_port, interfere) as proxy:
        through = copy.copy(project)
        through.url = proxy.url
        with applying(through, *flags) as process:
            errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors


def die_after(steps):
    def count():
        nonlocal steps
        if not (steps := steps - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    def counting(function):
        return lambda *arguments, **options: (function(*arguments, **options), count())[0]

    def moving(*arguments, on_progress, real=carrier.move, **options):
        first = [count]
        return real(*arguments, on_progress=lambda _: first and first.pop()(), **options)

    ApiClient.send = counting(ApiClient.send)
    requests.delete_queue = counting(requests.delete_queue)
    carrier.move = moving
    carrier.move_held = counting(carrier.move_held)


def die_in_cleanup(steps):
    """The count begins with the first queue that the end of a rename deletes."""

    def begin_counting(*arguments, real=ladders.delete_queue):
        ladders.delete_queue = real
        die_after(steps)
        real(*arguments)

    ladders.delete_queue = begin_counting


def apply_and_die(url, path, steps, allow, prune, die):
    die(steps)
    with Broker(url, timeout=120) as broker:
        broker.apply(broker.plan(load(path), prune=prune), allow=allow)


def doomed_apply(url, path, steps, *, allow, prune=False, die=die_after):
    """The exit code: -9 if it was killed, and 0 if it finished in fewer steps."""
    process = PROCESSES.Process(target=apply_and_die, args=[url, path, steps, allow, prune, die])
    with POLLING:
        process.start()
    multiprocessing.connection.wait([process.sentinel])
    with POLLING:
        process.join()
        return process.exitcode
