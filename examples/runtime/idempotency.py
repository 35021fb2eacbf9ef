"""A payment that arrives three times is booked once.

python examples/runtime/idempotency.py amqp://localhost:5672/shop
"""

import sqlite3
import sys
from contextlib import closing

from rabbit_setup import Idempotent, Message, Publisher, Worker

SCHEMA = """
CREATE TABLE IF NOT EXISTS payments (cents INTEGER);
CREATE TABLE IF NOT EXISTS rabbit_setup_handled (
    message_key CHAR(64) PRIMARY KEY, handled_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP);
"""

once = Idempotent(lambda: sqlite3.connect("shop.sqlite3"))


def book(message: Message) -> None:
    once.connection.execute("INSERT INTO payments VALUES (?)", [message.json()["cents"]])


with Publisher(sys.argv[1]) as publisher:
    for _ in range(3):
        publisher.publish("orders", "payment.received", {"cents": 990}, message_id="payment-17")

with closing(sqlite3.connect("shop.sqlite3")) as database:
    database.executescript(SCHEMA)
    Worker(
        sys.argv[1], "payments", book, processors=[once], stop_on=(sqlite3.OperationalError,), max_messages=3
    ).run()
    print("booked:", database.execute("SELECT cents FROM payments").fetchall())
