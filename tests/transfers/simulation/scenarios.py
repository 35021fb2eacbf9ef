"""What a seed picks."""

from dataclasses import dataclass
from functools import cache
from random import Random
from typing import NamedTuple

from rabbit_setup._kinds.queue import QUEUE
from rabbit_setup._model.resource import Key, Resource

LIMITS = {
    "nothing": {},
    "length": {"x-max-length": 16},
    "refusal": {"x-max-length": 16, "x-overflow": "reject-publish"},
    "bytes": {"x-max-length-bytes": 1600},
    "ttl": {"x-message-ttl": 8000},
    "expiry": {"x-expires": 15000},
    "deliveries": {"x-delivery-limit": 12},
}
_HABITS = [
    "late",
    "too late",
    "never",
    "silent",
    "crashes on copies",
    "requeues copies",
    "stalls on copies",
    "declares the old",
]
_WAITING = {"x-message-ttl": 1500, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}


class Shape(NamedTuple):
    """A queue in the files. One `edition` cannot become another in place."""

    name: str
    type: str
    limit: str
    edition: int
    has_one_active: bool = False

    @property
    def arguments(self):
        limit = _WAITING if self.limit == "waiting" else LIMITS[self.limit]
        active = {"x-single-active-consumer": True} if self.has_one_active else {}
        return {**limit, **active, "x-edition": self.edition}


@cache
def definition(shape):
    attributes = {**QUEUE.defaults, "type": shape.type, "arguments": shape.arguments}
    return Resource(Key("default", "queue", "v", shape.name), attributes, facts={"exclusive": False})


@dataclass(frozen=True)
class Scenario:
    change: str
    old: Shape
    new: Shape
    further: Shape
    backlog: int = 10
    consumers: str = "quick"
    workers: int = 1
    habit: str = "prompt"
    workers_bind: bool = False
    pace: str = "steady"
    way: str = "exchange"
    replaces_feeder: bool = False
    """The queue that dead-letters to ours is replaced in the same run."""
    can_catch: bool = True
    version: int = 4
    statistics: str = "fresh"
    fault: str = "none"
    fault_at: int = 0
    then: str = "same"
    """The files of the run after one that did not succeed."""


def pick(seed):
    random = Random(seed)
    one_of = random.choice
    change = one_of(["replace"] * 5 + ["rename"] * 2 + ["migrate"])
    consumers = one_of(["none", "quick", "quick", "slow", "polling", "single active"])
    limit = one_of(["nothing", *LIMITS])
    before, after = one_of(
        [(limit, limit), ("nothing", limit), (limit, "nothing"), (one_of([*LIMITS]), limit)]
    )
    if consumers == "none" and before == "expiry":
        before = "nothing"  # it would be gone

    def shape(name, limit, edition):
        queue_type = "quorum" if limit == "deliveries" else one_of(["classic", "quorum"])
        return Shape(
            "q" if change == "replace" else name, queue_type, limit, edition, consumers == "single active"
        )

    ways = ["exchange"] * 4 + ["name"] * 2 + ["transaction"] + ["dead letter"] * (change == "replace")
    return Scenario(
        change,
        shape("q", before, 1),
        shape("b", after, 2),
        shape("c", one_of([*LIMITS]), 3),
        backlog=one_of([0, 3, 10, 30, 30] if before in ("nothing", "deliveries", "expiry") else [0, 3, 10]),
        consumers="quick" if consumers == "single active" else consumers,
        workers=one_of([1, 1, 2]),
        habit=one_of(["prompt"] * 5 + _HABITS),
        workers_bind=change == "replace" and random.random() < 0.2,
        pace=one_of(["none", "steady", "steady", "steady", "rare"]),
        way=one_of(ways),
        replaces_feeder=random.random() < 0.75,
        can_catch=random.random() < 0.85,
        version=one_of([3, 4, 4]),
        statistics=one_of(["fresh", "fresh", "late", "late", "late", "absent"]),
        fault=one_of(
            ["none"] * 5 + ["kill", "kill", "crash", "crash", "refused write", "refused queue", "dead node"]
        ),
        fault_at=random.randint(1, 40 if change == "replace" else 10),
        then=one_of(["same", "same", "old", "further"]),
    )
