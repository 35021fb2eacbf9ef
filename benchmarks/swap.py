"""Swap classic queues for quorum ones: a consumer's pause, and how the time grows with the number of queues.

python benchmarks/swap.py [QUEUES…]    By default 1, 60, 100 and 1000.
"""

import itertools
import json
import sys
import time
import warnings
from pathlib import Path

from common import COMMAND, measure, throwaway

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.brokers import RealBroker, eventually
from tests.support.ladders import LiveConsumer, LivePublisher, preload
from tests.support.project import Project

FLAGS = ["--yes", "--allow=moves-messages", "--allow=interrupts-consumers", "--allow=breaks-redeclare"]


class TimedConsumer(LiveConsumer):
    times = ()

    def handle(self, *delivery):
        self.times = [*self.times, time.monotonic()]
        super().handle(*delivery)


def apply(project, count, queue_type):
    queues = {f"q{n}": {"type": queue_type, "bindings": [{"exchange": "amq.fanout"}]} for n in range(count)}
    project.path.write_text(json.dumps({"vhosts": {project.vhost: {"queues": queues}}}))
    return measure(COMMAND, "apply", project.path, "--url", project.url, *FLAGS)


def longest_pause(project):
    """Between two deliveries to a consumer that has 1,000 messages before it."""
    apply(project, 1, "classic")
    bodies = preload(project, "amq.fanout", "k", 1000)
    with TimedConsumer(project, "q0", pause=0.05) as consumer:
        with LivePublisher(project, "amq.fanout", "k") as publisher:
            apply(project, 1, "quorum")
        consumer.pause = 0
        eventually(lambda: set(consumer.bodies) >= {*bodies, *publisher.confirmed})
    return max(later - earlier for earlier, later in itertools.pairwise(consumer.times))


def cost_of(project, count):
    """Each queue holds ten messages."""
    apply(project, count, "classic")
    preload(project, "amq.fanout", "k", 10)
    cost = apply(project, count, "quorum")
    assert {project.ready(f"q{n}") for n in range(0, count, 7)} == {10}
    project.broker.delete("vhosts", project.vhost)
    return cost


def main(*counts):
    warnings.simplefilter("ignore", DeprecationWarning)
    with throwaway() as (folder, node):
        broker = RealBroker(node, None)
        pause = longest_pause(Project(folder, broker, "pause"))
        print(f"The longest pause of a consumer: {pause:.1f} s (target: 2 s)")
        costs = {}
        for count in map(int, counts or (1, 60, 100, 1000)):
            costs[count] = cost = cost_of(Project(folder, broker, f"v{count}"), count)
            print(f"{count:>5,} queues: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB", flush=True)
    for many, few, target in ((60, 1, 3), (1000, 100, 12)):
        if many in costs and few in costs:
            print(
                f"{many:,} against {few}: {costs[many].seconds / costs[few].seconds:.1f} (target: {target})"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
