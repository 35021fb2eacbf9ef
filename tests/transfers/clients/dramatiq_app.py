"""The broker's URL is in BROKER_URL."""

import os
import sys
import threading

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

broker = RabbitmqBroker(url=os.environ["BROKER_URL"], confirm_delivery=True)


@dramatiq.actor(broker=broker, max_retries=1, min_backoff=100, max_backoff=200)
def note(text):
    print(text, flush=True)
    raise ValueError(text)


dramatiq.Worker(broker, worker_threads=1).start()
note.send(sys.argv[1])
threading.Event().wait()
