"""Messages as dataclasses, with a handler for each type and an upgrade from an older version.

python examples/runtime/typed_messages.py amqp://localhost:5672/shop
"""

import sys
from dataclasses import dataclass
from decimal import Decimal

from rabbit_setup import Dispatcher, Event, Message, Publisher, Worker


def add_currency(fields: dict, version: int) -> dict:
    return {**fields, "currency": "EUR"}


@dataclass
class OrderPlaced(Event, exchange="orders", routing_key="order.placed", version=2, upgrade=add_currency):
    order: int
    total: Decimal
    currency: str


@dataclass
class OrderCancelled(Event, exchange="orders", routing_key="order.cancelled"):
    order: int


handlers = Dispatcher()


@handlers.on(OrderPlaced, retry_on=(TimeoutError,), max_attempts=2)
def charge(event: OrderPlaced, message: Message) -> None:
    print(f"order {event.order}: charged {event.total} {event.currency}")


@handlers.on(OrderCancelled)
def refund(event: OrderCancelled, message: Message) -> None:
    print(f"order {event.order}: refunded")


if __name__ == "__main__":
    with Publisher(sys.argv[1]) as publisher:
        publisher.send(OrderPlaced(1, Decimal("9.90"), "USD"))
        # As last year's code sent it.
        publisher.publish("orders", "order.placed", {"order": 2, "total": "5.00"}, type="OrderPlaced")
        publisher.send(OrderCancelled(1))
    Worker(sys.argv[1], "events", handlers, max_messages=3).run()
