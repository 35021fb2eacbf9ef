"""Urgent mail goes first, although it was published last.

python examples/runtime/priority.py amqp://localhost:5672/shop
"""

import sys

from rabbit_setup import Message, Publisher, Worker


def send_mail(message: Message) -> None:
    print(message.body.decode())


with Publisher(sys.argv[1]) as publisher:
    publisher.publish_many("orders", "mail.bulk", ["newsletter 1", "newsletter 2"])
    publisher.publish_many("orders", "mail.urgent", ["password reset 1", "password reset 2"])
Worker(sys.argv[1], ["urgent", "bulk"], send_mail, max_messages=4).run()
