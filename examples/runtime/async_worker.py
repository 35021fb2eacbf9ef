"""Publish and work with asyncio, ten messages at a time.

python examples/runtime/async_worker.py amqp://localhost:5672/shop
"""

import asyncio
import sys

from rabbit_setup import AsyncPublisher, AsyncWorker, Message


async def send_receipt(message: Message) -> None:
    await asyncio.sleep(0.1)
    print("sent receipt", message.json()["order"])


async def main(url: str) -> None:
    async with AsyncPublisher(url) as publisher:
        await publisher.publish_many("orders", "receipt.new", [{"order": n} for n in range(20)])
    await AsyncWorker(url, "receipts", send_receipt, concurrency=10, max_messages=20).run()


asyncio.run(main(sys.argv[1]))
