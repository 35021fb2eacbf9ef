"""A queue belongs to a ladder by the whole of it, never by its looks."""

import pytest

from rabbit_setup._generated.ladder import recognise
from rabbit_setup._generated.roles import Role
from rabbit_setup._plan.converge import Converge
from rabbit_setup._plan.destroy import Destroy
from tests.support.plans import broker_like, files

KEEPING = {"type": "quorum", "arguments": {"x-delivery-limit": 10**9}}
WAITING = {
    "type": "quorum",
    "arguments": {"x-delivery-limit": 10**9, "x-dead-letter-exchange": "mine.retry.1"},
}


def test_every_generated_object_is_recognised_with_its_role():
    topology = files({"queues": {"q": {"retry": ["1s"], "dead_letter_via": "policy"}}})

    parts = recognise(broker_like(topology).resources)

    assert parts.keys() == {key for key, resource in topology.resources.items() if resource.generated_by}
    assert {part.role for part in parts.values()} == set(Role) - {Role.ENTRANCE}


@pytest.mark.parametrize(
    ("theirs", "goes"),
    [
        ({"queues": {"mine.error": KEEPING}}, False),
        ({"queues": {"mine.retry.1.5s": WAITING}}, False),
        ({"queues": {"mine.error": KEEPING}, "exchanges": {"mine.error": {"type": "fanout"}}}, False),
        (
            {
                "queues": {"mine.error": {**KEEPING, "bindings": [{"exchange": "mine.error"}]}},
                "exchanges": {"mine.error": {"type": "fanout"}},
            },
            True,
        ),
    ],
    ids=["error queue", "wait queue", "with an unbound fanout", "all that error_queue leaves behind"],
)
def test_a_look_alike_is_neither_pruned_nor_destroyed(theirs, goes):
    snapshot = broker_like(files({**theirs, "queues": {"mine": {}, **theirs["queues"]}}))
    mine = files({"owns": {"queues": ["mine"]}, "queues": {"mine": {}}})

    pruning = Converge(mine, prune=True).differences(snapshot)

    for plan in (pruning, Destroy(mine, None).compare(snapshot)):
        assert any(step.key.name in theirs["queues"] for step in plan.steps) == goes
    assert pruning.cleanup == []
