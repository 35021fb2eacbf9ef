"""Count publishes and outcomes for Prometheus. It needs the extra `metrics`.

python examples/runtime/metrics.py amqp://localhost:5672/shop
"""

import sys

from prometheus_client import generate_latest

from rabbit_setup import Message, Publisher, Worker


def send_receipt(message: Message) -> None:
    message.json()


with Publisher(sys.argv[1], metrics=True) as publisher:
    publisher.publish_many("orders", "receipt.new", [{"order": 1}, "not JSON"], type="Receipt")
Worker(sys.argv[1], "receipts", send_receipt, metrics=True, max_messages=2).run()

# A service would call prometheus_client.start_http_server(port) instead.
for line in generate_latest().decode().splitlines():
    if line.startswith("rabbit_setup") and "_total" in line:
        print(line)
