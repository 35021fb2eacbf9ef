"""Change queues under load on real brokers, a scenario for each seed, and count what is lost or doubled.

python benchmarks/scenarios.py [--seeds 0:200] [--at-once 10] [--on NAME] [--verbose]

Each seed runs on one of the brokers below. To repeat one, give --seeds N:N+1. It exits 1 if any fails.
"""

import argparse
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from rabbit_setup._sandbox.sandbox import Sandbox
from tests.support.brokers import RealBroker
from tests.support.scenarios import Outcome, Scenario, Trial

BROKERS = {
    "4.2": {"version": "4.2"},
    "3.13": {"version": "3.13"},
    "4.2-fresh-statistics": {"version": "4.2", "config": "collect_statistics_interval = 500"},
    "4.2-no-rates": {"version": "4.2", "config": "management.rates_mode = none"},
    "4.2-cluster": {"version": "4.2", "nodes": 3},
    "3.13-cluster": {"version": "3.13", "nodes": 3},
}
TURNS = ["4.2", "3.13"] * 3 + list(BROKERS)[2:]


def run_seed(seed, name, nodes, folder, is_verbose):
    scenario, vhost = Scenario.of(seed), f"seed-{seed}."
    (folder := folder / str(seed)).mkdir()
    try:
        outcome = Trial(scenario, nodes[0], vhost, folder, nodes[-1] if kills(seed, nodes) else None).run()
    except Exception:
        outcome = Outcome(codes=[None], log=traceback.format_exc())
    nodes[0].wipe(vhost)
    counts = (
        f"sent {outcome.sent}, lost {outcome.lost}, doubled {outcome.doubled}, stranded {outcome.stranded}"
    )
    details = f"\n{scenario}{outcome.log}\n"
    failure = f" FAILED{details}" if not outcome.is_sound else details if is_verbose else ""
    print(f"Seed {seed} on {name}, {scenario.change}: {counts}, exits {outcome.codes}{failure}", flush=True)
    return outcome


def kills(seed, nodes):
    return len(nodes) > 1 and Scenario.of(seed).fault == "dead node"


def run_on(name, seeds, at_once, is_verbose):
    """Those that kill a node run alone, after the others."""
    with tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox(Path(folder, "sandbox"))
        try:
            nodes = [RealBroker(node, sandbox) for node in sandbox.up(**BROKERS[name])]

            def run(seed):
                return run_seed(seed, name, nodes, Path(folder), is_verbose)

            with ThreadPoolExecutor(at_once) as pool:
                together = list(pool.map(run, [seed for seed in seeds if not kills(seed, nodes)]))
            return together + [run(seed) for seed in seeds if kills(seed, nodes)]
        finally:
            sandbox.down()


def main():
    warnings.simplefilter("ignore", DeprecationWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:200", type=lambda text: range(*map(int, text.split(":"))))
    parser.add_argument("--at-once", default=10, type=int)
    parser.add_argument("--on", choices=BROKERS, help="Run them all on this broker.")
    parser.add_argument("--verbose", action="store_true", help="Show the output of those that pass too.")
    given = parser.parse_args()
    results = {}
    for name in BROKERS:
        if seeds := [seed for seed in given.seeds if (given.on or TURNS[seed % len(TURNS)]) == name]:
            results[name] = run_on(name, seeds, given.at_once, given.verbose)
    print("\n| Broker | Scenarios | Failed | Sent | Lost | Doubled |\n|---|--:|--:|--:|--:|--:|")
    for name, outcomes in results.items():
        failed = sum(not outcome.is_sound for outcome in outcomes)
        totals = (sum(getattr(outcome, key) for outcome in outcomes) for key in ("sent", "lost", "doubled"))
        print(f"| {name} | {len(outcomes)} | {failed} | {' | '.join(f'{total:,}' for total in totals)} |")
    return not all(outcome.is_sound for outcomes in results.values() for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
