"""The priority of the catch beside policies that only the broker has."""

from dataclasses import replace

import pytest

from rabbit_setup._generated.shorthands import LOWEST_PRIORITY
from rabbit_setup._generated.unroutable import above_catch_alls, gaps_in_catches
from rabbit_setup._model.names import UNROUTABLE_POLICY
from rabbit_setup._model.resource import Key
from tests.support.plans import broker_like, files, live_plan

OURS = Key("default", "policy", "v", UNROUTABLE_POLICY)
CATCH = {"unroutable": True, "exchanges": {"events": {"type": "topic"}}}
LIMIT, FEDERATE = {"max-length": 9}, {"federation-upstream-set": "all"}


def policy(definition, priority=0, pattern=".*", **more):
    return {"pattern": pattern, "priority": priority, "definition": definition, **more}


def planned(snapshot, **sections):
    declared = above_catch_alls(files({**CATCH, **sections}), snapshot.resources)
    plan = live_plan(snapshot, declared, prune=False)
    gaps = list(gaps_in_catches(declared, plan.transition.after.resources, snapshot.cluster.version))
    return declared.resources[OURS]["priority"], bool(gaps), plan


@pytest.mark.parametrize(
    ("theirs", "declared", "priority", "warns"),
    [
        (policy(LIMIT), {}, 1, False),
        (policy(LIMIT, 7), {"mine": policy(LIMIT, 8, "^q")}, 9, False),
        (policy(LIMIT), {"mine": policy(FEDERATE, 5, "^far")}, 1, False),
        (policy(LIMIT), {"mine": policy(FEDERATE, 1, "^far")}, LOWEST_PRIORITY, True),
        (policy(LIMIT, 1, "^(?!far)"), {"mine": policy(FEDERATE, 0, "^far")}, LOWEST_PRIORITY, True),
        (policy(LIMIT, 1, "exchange|events"), {"mine": policy(FEDERATE, 0, "^far")}, LOWEST_PRIORITY, True),
        (policy(LIMIT), {"theirs": policy(LIMIT)}, LOWEST_PRIORITY, False),
        (policy(FEDERATE), {}, LOWEST_PRIORITY, True),
        (policy({"shards-per-node": 2}), {}, LOWEST_PRIORITY, True),
        (policy({"alternate-exchange": "theirs"}), {}, LOWEST_PRIORITY, False),
        (policy(LIMIT, pattern="^events"), {}, LOWEST_PRIORITY, True),
        (policy(LIMIT, apply_to="queues"), {}, LOWEST_PRIORITY, False),
    ],
)
def test_it_outranks_only_what_gives_an_exchange_nothing(theirs, declared, priority, warns):
    snapshot = broker_like(files({"policies": {"theirs": theirs}}))
    assert planned(snapshot, policies=declared)[:2] == (priority, warns)


def test_a_catch_that_the_broker_has_at_the_lowest_priority_is_raised():
    theirs = broker_like(files({"policies": {"theirs": policy(LIMIT)}}))
    snapshot = replace(theirs, resources={**theirs.resources, **broker_like(files(CATCH)).resources})
    _, warns, plan = planned(snapshot)
    assert [(step.action, step.key, step.after["priority"]) for step in plan.steps] == [("update", OURS, 1)]
    assert not warns
