"""A task that rejects its first delivery. The broker's URL is in BROKER_URL."""

import os
import sys

from celery import Celery
from celery.exceptions import Reject

app = Celery("celery_app", broker=os.environ["BROKER_URL"])
app.conf.update(task_acks_late=True, worker_enable_remote_control=False, worker_redirect_stdouts=False)


@app.task(bind=True, name="note")
def note(self, text, rejects=False):
    is_retry = bool((self.request.headers or {}).get("x-death"))
    if rejects and not is_retry:
        raise Reject(text, requeue=False)
    print(text, file=sys.__stdout__, flush=True)
