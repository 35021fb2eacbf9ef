import asyncio
import sys

import aio_pika


async def main(url, name):
    channel = await (await aio_pika.connect_robust(url)).channel()
    await channel.set_qos(prefetch_count=10)
    queue = await channel.declare_queue(name, durable=True)
    await queue.bind("amq.fanout")

    async def handle(message):
        async with message.process():
            print(message.body.decode(), flush=True)

    await queue.consume(handle)
    await asyncio.Future()


asyncio.run(main(*sys.argv[1:]))
