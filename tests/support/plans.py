"""Plans against a broker that exists only as data: it equals a topology, and its queues hold what we say."""

from dataclasses import replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._model.counts import Counts, Sureness
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.snapshot import Cluster, Snapshot
from rabbit_setup._model.version import Version
from rabbit_setup._plan.converge import Converge
from rabbit_setup._plan.facts import Applications, Facts
from rabbit_setup._plan.planner import plan_cluster
from tests.support.topologies import declared

UNKNOWN = Counts()


def holding(messages, consumers=0, **more):
    exact = Counts(messages, messages, 0, consumers, Sureness.EXACT, kept_dead_letters=0)
    return replace(exact, **more)


EMPTY = holding(0)


class InstantClock:
    time = 0.0

    def now(self):
        return self.time

    def wait(self, seconds, reason):
        self.time += seconds


def files(sections):
    """One vhost, `v`, that the files own. `root` holds what stands outside it."""
    vhost = {"owns": "all", **{key: value for key, value in sections.items() if key != "root"}}
    topology = declared({"rabbitmq": "4.2", **sections.get("root", {}), "vhosts": {"v": vhost}})
    assert [found for found in topology.diagnostics if found.severity == "error"] == []
    return topology


def broker_like(topology):
    resources = {}
    for key, resource in topology.resources.items():
        typed = {"type": "classic"} if key.kind == "queue" else {}
        resources[key] = Resource(key, {**KINDS[key.kind].defaults, **typed, **resource.attributes})
    return Snapshot("default", Cluster("c", Version(4, 2), "admin", frozenset(["administrator"])), resources)


class GivenFacts(Facts):
    def __init__(self, counts, applications):
        self._counts, self._applications = counts, applications or Applications()

    def counts(self, transition, queues, to_prove):
        given = self._counts
        return {key: given.get(key.name, EMPTY) if isinstance(given, dict) else given for key in queues}

    def applications(self, transition, counts, declared_by_apps):
        return self._applications


def live_plan(snapshot, new, counts=UNKNOWN, *, prune=True, applications=None):
    """`counts` are those of every queue, or a map by name in which the others are empty."""
    return plan_cluster(Converge(new, prune), snapshot, GivenFacts(counts, applications))


def hazards_of(steps):
    return {f"{hazard.name} {step.key.kind} {step.key.name}" for step in steps for hazard in step.hazards}
