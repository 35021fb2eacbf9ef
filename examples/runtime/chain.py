"""Each parcel is picked, packed and shipped before the next is begun.

python examples/runtime/chain.py amqp://localhost:5672/shop
"""

import sys

from rabbit_setup import Chain, Message, Publisher, Worker


def pick(message: Message) -> None:
    print("picked", message.json()["parcel"])


def pack(message: Message) -> None:
    print("packed", message.json()["parcel"])


def ship(message: Message) -> None:
    print("shipped", message.json()["parcel"])


parcels = Chain({"pick": pick, "pack": pack, "ship": ship})

if __name__ == "__main__":
    with Publisher(sys.argv[1]) as publisher:
        publisher.publish_many("orders", "parcel.new", [{"parcel": 1}, {"parcel": 2}])
    Worker(sys.argv[1], parcels.queues, parcels, max_messages=6).run()
