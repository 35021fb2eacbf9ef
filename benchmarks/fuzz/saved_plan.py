"""Fuzz the reader of saved plans: any bytes must give a plan or a refusal. It needs atheris.

python benchmarks/fuzz/saved_plan.py -max_total_time=180
"""

import contextlib
import copy
import json
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rabbit_setup"]):
    from rabbit_setup._kinds import KINDS
    from rabbit_setup._model.errors import RefusedError
    from rabbit_setup._model.resource import canonical
    from rabbit_setup._plan.output.text import plan_lines
    from rabbit_setup._plan.plans import parse_saved_plan

from topology import ODD_VALUES, places

VALID = (Path(__file__).parents[2] / "tests/fixtures/plan-format-1.json").read_bytes()


def edited(data):
    choices, document = atheris.FuzzedDataProvider(data), json.loads(VALID)
    for _ in range(choices.ConsumeIntInRange(1, 3)):
        (holder, key), (other, other_key) = (
            choices.PickValueInList(list(places(document))) for _ in range(2)
        )
        values = [choices.PickValueInList([*ODD_VALUES, *KINDS]), choices.ConsumeUnicode(6), other[other_key]]
        holder[key] = copy.deepcopy(choices.PickValueInList(values))
        if not choices.ConsumeIntInRange(0, 4):
            del holder[key]
    return json.dumps(document).encode()


def fuzz(data):
    with contextlib.suppress(RefusedError):
        changeset = parse_saved_plan(edited(data[1:]) if data[:1] < b"\xe0" else data[1:], {}).changeset
        writes = [step for step in changeset.steps if step.after]
        plan_lines(type(changeset)(steps=tuple(writes)))
        for step in writes:
            for request in KINDS[step.key.kind].write(step.after, None):
                canonical(request.body)


if __name__ == "__main__":
    atheris.Setup(sys.argv, fuzz)
    atheris.Fuzz()
