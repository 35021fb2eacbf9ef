"""Replace a queue that holds 200,000 messages of 1 KiB, and compare each hop with a bare pika consume loop.

python benchmarks/move.py
"""

import time
import warnings

import pika
from common import COMMAND, measure, throwaway

from rabbit_setup import Broker, Publisher, load
from rabbit_setup._apply.applying import apply_plan
from rabbit_setup._plan.consent import Consent

COUNT = 200_000


def declare(folder, queue_type):
    path = folder / "move.yml"
    path.write_text(f"vhosts: {{/: {{queues: {{q: {{type: {queue_type}}}}}}}}}")
    return path


def fill(node):
    with Publisher(node.amqp_url, timeout=120) as publisher:
        for _ in range(COUNT // 10_000):
            publisher.publish_many("", "q", [b"x" * 1024] * 10_000)


def bare_rate(node):
    """Empties the queue, one ack a message. It fails unless every message is there."""
    with pika.BlockingConnection(pika.URLParameters(node.amqp_url)) as connection:
        channel = connection.channel()
        assert channel.queue_declare("q", passive=True).method.message_count == COUNT
        channel.basic_qos(prefetch_count=200)
        started = time.perf_counter()
        for method, _, _ in channel.consume("q"):
            channel.basic_ack(method.delivery_tag)
            if method.delivery_tag == COUNT:
                break
        return COUNT / (time.perf_counter() - started)


def hop_rates(node, path):
    """Messages a second by hop, from the first report of progress to the last."""
    reports = {}

    def note(label, done, total):
        if total == COUNT:
            reports.setdefault(label, []).append((time.perf_counter(), done))

    with Broker(node.url) as broker:
        apply_plan(
            broker.plan(load(path)), {"default": broker._session}, Consent(["moves-messages"]), 0, note
        )
    return {label: (seen[-1][1] - seen[0][1]) / (seen[-1][0] - seen[0][0]) for label, seen in reports.items()}


def main():
    warnings.simplefilter("ignore", DeprecationWarning)
    with throwaway() as (folder, node):
        apply = [COMMAND, "apply", "--url", node.url, "--yes", "--allow", "moves-messages"]
        measure(*apply, declare(folder, "classic"))
        fill(node)
        bare = {"classic": bare_rate(node)}
        fill(node)
        emptying, refilling = hop_rates(node, declare(folder, "quorum")).values()
        bare["quorum"] = bare_rate(node)
        fill(node)
        cost = measure(*apply, declare(folder, "classic"))
        bare_rate(node)
    print("| Hop | Messages/s | Bare pika, same source type | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for label, rate, source in (
        ("Classic to holding", emptying, "classic"),
        ("Holding to quorum", refilling, "quorum"),
    ):
        print(f"| {label} | {rate:,.0f} | {bare[source]:,.0f} | {rate / bare[source]:.2f} | 0.5 |")
    print(f"\nQuorum to classic, the whole command: {cost.megabytes:.0f} MB (target: 150 MB)")


if __name__ == "__main__":
    main()
