"""Real clients as processes. Each prints a line for every message that it has handled."""

import os
import subprocess
import sys
from contextlib import contextmanager

from tests.support.commands import ROOT

CLIENTS = ROOT / "tests/transfers/clients"
CELERY_WORKER = [sys.executable, "-m", "celery", "-q", "-A", "celery_app", "worker", "-P", "solo"]


class Application:
    def __init__(self, process, output):
        self.process = process
        self.output = output

    def handled(self):
        assert self.process.poll() is None, self.output.with_suffix(".err").read_text()
        return set(self.output.read_bytes().splitlines())


@contextmanager
def running(command, output, **environment):
    with output.open("w") as out, output.with_suffix(".err").open("w") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err, cwd=CLIENTS, env=os.environ | environment)
    try:
        yield Application(process, output)
    finally:
        process.kill()
        process.wait()


def consumers(project, queue):
    with project.broker.channel(project.vhost) as channel:
        return channel.queue_declare(queue, passive=True).method.consumer_count
