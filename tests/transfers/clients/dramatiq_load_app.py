"""`send` makes 100 tasks a second, and `work` runs them.

Every tenth is retried once, and a few fail for good.
"""

import itertools
import os
import sys
import threading
import time

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

broker = RabbitmqBroker(url=os.environ["BROKER_URL"])
tried = set()


@dramatiq.actor(broker=broker, max_retries=1, min_backoff=200, max_backoff=400, throws=LookupError)
def note(number):
    if number % 10 == 0 and number not in tried:
        tried.add(number)
        raise ValueError(number)
    os.write(1, b"%d\n" % number)
    if number % 25 == 1:
        raise LookupError(number)


if sys.argv[1] == "work":
    dramatiq.Worker(broker, worker_threads=2).start()
    threading.Event().wait()
started = time.monotonic()
for number in itertools.count():
    time.sleep(max(0, started + number / 100 - time.monotonic()))
    note.send(number)
    print(number, flush=True)
