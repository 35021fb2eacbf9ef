"""How the engine watches consumers come back to a queue that it has swapped."""

import pytest

from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._routing.drops import Drops
from rabbit_setup._transfers.engine.actions import Carried, Carry, Do, GoBack, Wait
from rabbit_setup._transfers.engine.decision import decide
from rabbit_setup._transfers.engine.facts import Counters, Facts, Goal, Permit, Target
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


@pytest.mark.parametrize(("taken_by_us", "are_handled"), [(0, True), (3, False)])
def test_our_own_acknowledgements_do_not_show_that_copies_are_handled(taken_by_us, are_handled):
    goal, past = Goal("replace", '"q"', QUEUE, Drops(length=10)), History(0)
    past.did(Do.DECLARE, Facts(0), True, 0)
    facts = Facts(0, target=Target(QUEUE, consumers=1), counters=Counters())
    past.saw(facts, goal)
    past.did(Do.FORWARD, facts, Carried(taken_by_us), 0)
    past.did(Carry(3, lends=True), facts, Carried(3), 0)

    past.saw(Facts(6, target=facts.target, counters=Counters(acknowledged=3), lent=3), goal)

    assert past.serving.are_copies_handled is are_handled
