"""Run a command line that is killed right after one step. Usage: dying.py STEP ARGUMENT…"""

import os
import signal
import sys

from rabbit_setup._amqp.channel import Channel
from rabbit_setup._amqp.reader import QueueReader
from rabbit_setup._amqp.sender import Sender
from rabbit_setup._cli import run

STEPS = ("queue_declare", "exchange_declare", "queue_bind", "basic_consume", "send", "ack", "close")


def die_after(step):
    owner = {"send": Sender, "ack": QueueReader, "close": QueueReader}.get(step, Channel)
    name = "call" if owner is Channel else step
    real = getattr(owner, name)

    def dying(self, *arguments, **options):
        result = real(self, *arguments, **options)
        if owner is not Channel or arguments == (step,):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, dying)


if __name__ == "__main__":
    die_after(sys.argv[1])
    sys.exit(run(sys.argv[2:]))
