"""The memory of a replay of 200,000 messages: python benchmarks/errors.py"""

import sys
import warnings

import pika
from common import COMMAND, measure, throwaway

TOPOLOGY = "vhosts: {/: {queues: {jobs: {error_queue: true}}}}"
BODY = b"x" * 1024
LIMIT_MB = 150


def park(channel, count):
    """Every other message is a KeyError."""
    kinds = [
        pika.BasicProperties(
            delivery_mode=2, headers={"rabbit-setup-queue": "jobs", "rabbit-setup-exception": name}
        )
        for name in ("KeyError", "TimeoutError")
    ]
    for number in range(count):
        channel.basic_publish("jobs.error", "key", BODY, kinds[number % 2])
        if number % 1_000 == 999:
            channel.tx_commit()


def replay(node, path, count, expected, *filters):
    """Returns the command's peak memory in MB."""
    with pika.BlockingConnection(pika.URLParameters(f"{node.amqp_url}/%2F?heartbeat=0")) as connection:
        channel = connection.channel()
        channel.tx_select()
        park(channel, count)
        options = ["--queue", "jobs", "--yes", "--url", node.url, "--timeout", "2m", *filters]
        seconds, megabytes = measure(COMMAND, "errors", "replay", path, *options)
        left = [channel.queue_purge(queue).method.message_count for queue in ("jobs", "jobs.error")]
    assert left == [expected, count - expected], left
    print(f"{expected:>7,} of {count:>7,} messages of 1 KiB replayed: {megabytes:3.0f} MB, {seconds:.0f} s")
    return megabytes


def main():
    warnings.simplefilter("ignore", DeprecationWarning)
    with throwaway() as (folder, node):
        path = folder / "jobs.yml"
        path.write_text(TOPOLOGY)
        measure(COMMAND, "apply", path, "--url", node.url, "--yes")
        small = replay(node, path, 20_000, 20_000)
        large = replay(node, path, 200_000, 200_000)
        rotating = replay(node, path, 200_000, 100_000, "--exception", "KeyError")
    print(f"Ten times the messages took {large / small:.2f} times the memory.")
    sys.exit(0 if max(large, rotating) < LIMIT_MB else f"That is above {LIMIT_MB} MB.")


if __name__ == "__main__":
    main()
