"""Measure delayed publishing on a throwaway RabbitMQ, with 100,000 messages waiting.

python benchmarks/delay.py          # the publishing rate, and how late messages are
python benchmarks/delay.py cluster  # three nodes, of which one is killed while messages fall due

It exits 1 if a message is early or lost.
"""

import json
import random
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median
from threading import Thread

import pika

sys.path.insert(0, str(Path(__file__).parents[1]))

from rabbit_setup import Broker, Publication, Publisher, load
from rabbit_setup._sandbox.sandbox import Sandbox
from tests.support.brokers import RealBroker

WAITING, ROUNDS, WEEK = 100_000, 5, 7 * 86_400
BODY = b"x" * 200
TOPOLOGY = {
    "exchanges": {"later": {"type": "direct", "max_delay": "7d"}},
    "queues": {
        name: {"type": "quorum", "bindings": [{"exchange": "later", "routing_key": name}]}
        for name in ("bulk", "probes")
    },
}


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def rates(publisher, draw):
    """The delayed ones stay, and are the messages that wait."""

    def many(delay):
        return seconds_of(
            lambda: publisher.publish_many("later", "bulk", [BODY] * (WAITING // ROUNDS), delay=delay)
        )

    def single(delay):
        return seconds_of(
            lambda: [publisher.publish("later", "bulk", BODY, delay=delay) for _ in range(1000)]
        )

    for name, send in (("publish_many", many), ("publish", single)):
        ratios = [send(None) / send(draw.randrange(3600, WEEK)) for _ in range(ROUNDS)]
        print(f"`{name}` with a delay has {median(ratios):.2f} of the rate without", flush=True)


def lateness(name, node, publisher, delays, meanwhile=lambda: None):
    """Whether all came, and none early."""
    late, copies = {}, []

    def consume():
        with pika.BlockingConnection(pika.URLParameters(f"{node.amqp_url}/")) as connection:
            for method, _, body in connection.channel().consume("probes", True, inactivity_timeout=420):
                if method:
                    copies.append(body)
                    late.setdefault(body, time.time() - float(body.split()[0]))
                if method is None or len(late) == len(delays):
                    return

    (consumer := Thread(target=consume)).start()
    for start in range(0, len(delays), 50):
        publisher.publish_batch(
            Publication("later", "probes", f"{time.time() + delay} {number}", delay=delay)
            for number, delay in enumerate(delays[start : start + 50], start)
        )
    meanwhile()
    consumer.join()
    times = sorted(late.values())
    print(
        f"{name}: {len(late):,} of {len(delays):,} came, {len(copies) - len(late)} twice, "
        f"{times[0]:.3f} to {times[-1]:.3f} s late, median {median(times):.3f} s",
        flush=True,
    )
    return len(late) == len(delays) and times[0] >= 0


def main():
    warnings.simplefilter("ignore", DeprecationWarning)
    draw, is_cluster = random.Random(1), "cluster" in sys.argv
    spread = [draw.randint(1, 31) for _ in range(300)]
    with tempfile.TemporaryDirectory() as folder:
        path, sandbox = Path(folder, "topology.yml"), Sandbox(Path(folder, "sandbox"))
        path.write_text(json.dumps({"vhosts": {"/": TOPOLOGY}}))
        try:
            nodes = sandbox.up(nodes=3 if is_cluster else 1)
            # The queues are made through the node that is killed, and the clients use another.
            with Broker(nodes[0].url, timeout=120) as broker:
                broker.apply(broker.plan(load(path)))
            with Publisher(f"{nodes[-1].amqp_url}/", timeout=60) as publisher:
                if not is_cluster:
                    rates(publisher, draw)
                sound = [lateness("Delays of 1 to 31 s", nodes[-1], publisher, spread)]
                if is_cluster:

                    def kill():
                        time.sleep(3)
                        RealBroker(nodes[0], None).kill()

                    sound.append(lateness("With a node killed", nodes[-1], publisher, spread, kill))
                else:
                    sound.append(lateness("A burst with one delay", nodes[-1], publisher, [10] * 10_000))
        finally:
            sandbox.down()
    return not all(sound)


if __name__ == "__main__":
    sys.exit(main())
