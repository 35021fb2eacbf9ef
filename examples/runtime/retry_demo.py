"""A message fails, is retried after each delay, and is parked. It needs examples/first.yml.

python examples/runtime/retry_demo.py amqp://localhost:5672/media
"""

import logging
import sys
import time

from rabbit_setup import Message, Publisher, Worker

url = sys.argv[1]
logging.basicConfig(stream=sys.stdout, format="        worker: %(message)s")
start = time.monotonic()


def make_thumbnail(message: Message) -> None:
    picture = message.json()["picture"]
    print(f"{time.monotonic() - start:4.1f} s  {picture}, attempt {message.attempt}")
    if picture == "broken.jpg" or message.attempt == 1:
        raise TimeoutError("the image service did not answer")


with Publisher(url) as publisher:
    for name in ("lucky", "broken"):
        publisher.publish("uploads", "picture.new", {"picture": f"{name}.jpg"}, message_id=name)

# Two deliveries of one message, and four of the other.
Worker(url, "thumbnails", make_thumbnail, max_messages=6, time_limit=120).run()
print("lucky.jpg was done at its second attempt. broken.jpg waits in thumbnails.error with its cause.")
