"""Ask the real planner whether a change may lose messages."""

from dataclasses import replace
from functools import cache

from rabbit_setup._model.clients import ByName, Client, VhostClients
from rabbit_setup._model.plan import LOSES_MESSAGES
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._model.version import Version
from rabbit_setup._plan.facts import Applications
from tests.support.plans import broker_like, files, live_plan
from tests.transfers.simulation.broker import KEYS
from tests.transfers.simulation.scenarios import definition

VERSIONS = {3: Version(3, 13), 4: Version(4, 2)}


@cache
def _files(shapes, renamed_from=None):
    queues = {shape.name: {"type": shape.type, "arguments": shape.arguments} for shape in shapes}
    queues[shapes[0].name]["bindings"] = [{"exchange": "amq.direct", "routing_key": key} for key in KEYS]
    if renamed_from:
        queues[shapes[0].name]["renamed_from"] = renamed_from
    return files({"queues": queues})


@cache
def _applications(way, has_workers, has_counters, can_catch):
    is_by_name = way in ("name", "dead letter") if has_counters else None
    app = [Client("c", "app", "host", 1)]
    clients = VhostClients(app * bool(way or has_workers), transactional=app * (way == "transaction"))
    return Applications(
        {"v": clients},
        by_name={"v": ByName(is_by_name, has_counters=has_counters)},
        why_no_catch={"v": None if can_catch else "the login is no administrator"},
    )


def reports_loss(scenario, has_counters, standing, wanted, counts, markers):
    """`standing` and `wanted` are shapes, with the work queue first. `counts` and `markers` go by name."""
    snapshot = broker_like(_files(standing))
    replacements = {
        definition(m.was).key: Marker(definition(m.was), consumers=m.consumers, is_polled=m.is_polled)
        for m in markers.values()
    }
    cluster = replace(snapshot.cluster, version=VERSIONS[scenario.version])
    old, new = standing[0].name, wanted[0].name
    way = scenario.way if scenario.pace != "none" else None
    plan = live_plan(
        replace(snapshot, cluster=cluster, replacements=replacements),
        _files(wanted, old if old != new else None),
        counts,
        prune=False,
        applications=_applications(way, scenario.consumers != "none", has_counters, scenario.can_catch),
    )
    return any(hazard.name == LOSES_MESSAGES for step in plan.steps for hazard in step.hazards)
