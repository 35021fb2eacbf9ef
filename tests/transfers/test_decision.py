"""How the engine watches consumers come back to a queue that it has swapped."""

import pytest

from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._routing.drops import Drops
from rabbit_setup._transfers.engine.actions import Do, GoBack, Wait
from rabbit_setup._transfers.engine.decision import decide
from rabbit_setup._transfers.engine.facts import Facts, Goal, Permit, Target
from rabbit_setup._transfers.engine.history import History

QUEUE = Resource(Key("default", "queue", "v", "q"), {"type": "classic", "arguments": {}})


def watch(cancelled, consumers_from):
    """All but the waits, by second. `consumers_from` says from which second on it has how many consumers."""
    goal = Goal("replace", '"q"', QUEUE, Drops(), cancelled=cancelled)
    permit, past, actions = Permit(may_interrupt=True, patience=30), History(0), {}
    for now in range(60):
        consumers = consumers_from[max(second for second in consumers_from if second <= now)]
        facts = Facts(now, target=Target(QUEUE, consumers=consumers, bindings=1))
        past.saw(facts, goal)
        action = decide(facts, goal, permit, past)
        past.did(action, facts, True, now)
        if not isinstance(action, Wait):
            actions[now] = action
        if action is Do.REMOVE or isinstance(action, GoBack):
            break
    return actions


GONE = GoBack('The consumers of "q" did not come back in 30 s.')
THROWN_OUT = GoBack('The consumers of "q" came back and were thrown out again.')
CASES = {
    "they stay for 5 s": (2, {0: 0, 1: 2}, {6: Do.REMOVE}),
    "one leaves, so the 5 s begin again": (2, {0: 2, 3: 1, 4: 2}, {8: Do.REMOVE}),
    "a nudge brings them": (1, {0: 0, 11: 1}, {10: Do.NUDGE, 16: Do.REMOVE}),
    "a late one still gets its 5 s": (1, {0: 0, 29: 1}, {10: Do.NUDGE, 34: Do.REMOVE}),
    "only some return": (2, {0: 1}, {10: Do.NUDGE, 31: Do.REMOVE}),
    "none returns": (1, {0: 0}, {10: Do.NUDGE, 31: GONE}),
    "they do not stay": (1, {0: 1, 2: 0}, {10: Do.NUDGE, 31: THROWN_OUT}),
}


@pytest.mark.parametrize(("cancelled", "consumers_from", "expected"), CASES.values(), ids=CASES)
def test_the_watch_for_consumers(cancelled, consumers_from, expected):
    assert watch(cancelled, consumers_from) == expected
