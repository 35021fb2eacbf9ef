import asyncio
import sys

from faststream import FastStream
from faststream.rabbit import RabbitBroker, RabbitQueue

broker = RabbitBroker(sys.argv[1], logger=None)


@broker.subscriber(RabbitQueue("orders", durable=True))
async def handle(body: str):
    raise ValueError(body)


asyncio.run(FastStream(broker, logger=None).run())
