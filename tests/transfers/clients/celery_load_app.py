"""As a script it sends 100 tasks a second. Every tenth is retried once. The broker's URL is in BROKER_URL."""

import itertools
import os
import sys
import time

from celery import Celery
from kombu import Queue

app = Celery("celery_load_app", broker=os.environ["BROKER_URL"])
app.conf.update(worker_enable_remote_control=False, worker_redirect_stdouts=False)
app.conf.update(task_acks_late=True, broker_transport_options={"confirm_publish": True})
if os.environ["BROKER_RELEASE"].startswith("3."):
    app.conf.task_queues = [Queue("celery"), Queue("unused", queue_arguments={"x-queue-type": "quorum"})]


@app.task(bind=True, name="note")
def note(self, number):
    if number % 10 == 0 and not self.request.retries:
        raise self.retry(countdown=0.2)
    print(number, file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    started = time.monotonic()
    for number in itertools.count():
        time.sleep(max(0, started + number / 100 - time.monotonic()))
        note.delay(number)
        print(number, flush=True)
