"""The long form of the simulation of transfers. It needs no broker.

python benchmarks/simulation.py FIRST_SEED LAST_SEED    counts the outcomes, and lists the seeds that fail
python benchmarks/simulation.py SEED                    prints the steps of that one, if it fails
"""

import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.transfers.simulation.story import simulate


def main(first, last=None):
    outcomes, failures = Counter(), defaultdict(list)
    for seed in range(int(first), int(last or first) + 1):
        try:
            story = simulate(seed)
        except AssertionError as error:
            if not last:
                sys.exit(str(error))
            failures[re.sub(r"\d[\d.]*", "N", str(error).split("\n")[0].split(": ")[1])].append(seed)
        else:
            outcomes[f"{story.scenario.change}: {story.outcomes[0]}"] += 1
            outcomes["allowed to lose messages"] += story.may_lose
    print("\n".join(f"{count:>8,} {name}" for name, count in sorted(outcomes.items())))
    for failure, seeds in failures.items():
        print(f"{len(seeds):>8,} FAILED: {failure} Seeds: {seeds[:20]}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
