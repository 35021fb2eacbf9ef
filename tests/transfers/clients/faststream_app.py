import asyncio
import sys

from faststream import FastStream
from faststream.rabbit import Channel, RabbitBroker, RabbitMessage, RabbitQueue

broker = RabbitBroker(sys.argv[1], logger=None, default_channel=Channel(prefetch_count=10))


# FastStream always names a type, so an application that must outlive a change of type leaves declaring to us.
@broker.subscriber(RabbitQueue(sys.argv[2], durable=True, declare=False))
async def handle(message: RabbitMessage):
    print(message.body.decode(), flush=True)


asyncio.run(FastStream(broker, logger=None).run())
