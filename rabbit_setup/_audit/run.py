"""An audit of a running broker. It only reads."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from rabbit_setup._audit.activity import Activity, Drops, FeatureFlag, Traffic
from rabbit_setup._audit.report import AuditReport, report
from rabbit_setup._convert.export import read_inventory
from rabbit_setup._convert.export_writer import write_down
from rabbit_setup._convert.inventory import NOT_CARRIED, Inventory
from rabbit_setup._convert.selection import mark_messenger, remove
from rabbit_setup._files.topology import load_sources
from rabbit_setup._frameworks import messenger
from rabbit_setup._kinds.providers import is_plugins_queue
from rabbit_setup._kinds.queue import QUEUE, QUORUM
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.clients import has_counters, read_clients
from rabbit_setup._management.counts import VhostQueues
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._management.leftovers import Leftover, read_leftovers
from rabbit_setup._management.links import read_links
from rabbit_setup._management.reader import read_alarms
from rabbit_setup._management.session import Session
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.resource import Key, Resources
from rabbit_setup._model.topology import Declared, Source
from rabbit_setup._model.version import Version
from rabbit_setup._routing.policies import type_of

_PARALLEL_VHOSTS = 8


def read_activity(session: Session, objects: Collection[Key]) -> Activity:
    """For the vhosts, shovels and upstreams among these."""
    vhosts = [key for key in objects if key.kind == "vhost"]
    counts_messages = has_counters(session)
    queues: dict[Key, Counts] = {}
    traffic: dict[Key, Traffic] = {}
    leftovers: list[Leftover] = []
    for found, left in in_parallel(lambda vhost: _queues(session, vhost), vhosts, _PARALLEL_VHOSTS):
        queues |= found
        leftovers += left
    for own in in_parallel(lambda vhost: _traffic(session, vhost), vhosts if counts_messages else ()):
        traffic |= own
    clients = in_parallel(lambda vhost: read_clients(session, vhost.name), vhosts, _PARALLEL_VHOSTS)
    nodes = _rows(session, "nodes", query="columns=name,uptime") or ()
    return Activity(
        session.cluster,
        queues=queues,
        leaderless=frozenset(session.leaderless(queues)),
        clients=dict(zip(vhosts, clients, strict=True)),
        traffic=traffic if counts_messages else None,
        drops=_drops(session, vhosts) if counts_messages else {},
        leftovers=leftovers,
        links=read_links(session, objects),
        alarms=read_alarms(session.client),
        feature_flags=_feature_flags(session),
        uptime=min((node["uptime"] / 1000 for node in nodes if "uptime" in node), default=None),
    )


def _rows(session: Session, *path: str, query: str = "") -> list[dict[str, Any]] | None:
    try:
        return session.client.rows(*path, query=query)
    except (RejectedError, NotFoundError):
        return None


def _statistics(row: Mapping[str, Any]) -> Mapping[str, Any]:
    return row.get("message_stats") or {}


def _queues(session: Session, vhost: Key) -> tuple[dict[Key, Counts], list[Leftover]]:
    listing = VhostQueues(session, vhost.name, "display")
    counts = listing.count_apart(listing.names, over_amqp=False)
    queues = {vhost.sibling("queue", name): own for name, own in counts.items()}
    return queues, read_leftovers(session, vhost.name, listing)


def _traffic(session: Session, vhost: Key) -> dict[Key, Traffic]:
    columns = "columns=name,message_stats.publish_in,message_stats.publish_out"
    return {
        vhost.sibling("exchange", row["name"]): Traffic(
            _statistics(row).get("publish_in", 0), _statistics(row).get("publish_out", 0)
        )
        for row in _rows(session, "exchanges", vhost.name, query=columns) or ()
    }


def _drops(session: Session, vhosts: Collection[Key]) -> dict[Key, Drops]:
    by_name = {row.get("name"): _statistics(row) for row in _rows(session, "vhosts") or ()}
    return {
        vhost: Drops(own.get("drop_unroutable", 0), own.get("drop_unroutable_details", {}).get("rate", 0))
        for vhost in vhosts
        if (own := by_name.get(vhost.name))
    }


def _feature_flags(session: Session) -> dict[str, FeatureFlag] | None:
    if (rows := _rows(session, "feature-flags")) is None:
        return None
    return {
        row["name"]: FeatureFlag(row.get("state") == "enabled", row.get("stability") != "experimental")
        for row in rows
    }


def audit(session: Session, *, vhost: str | None, target: Version | None) -> AuditReport:
    inventory = read_inventory(session, vhost, is_partial=False)
    mark_messenger(inventory)
    # Delay queues are no part of the topology. One that will vanish with its messages is still reported.
    delay_queues = filter(messenger.is_delay_queue, inventory.resources.values())
    passed_over = {q.key for q in delay_queues if type_of(q) != QUORUM or messenger.is_daily(q)}
    remove(passed_over, inventory)
    # The broker is slow to gather statistics, so it does that while we work on the export.
    with ThreadPoolExecutor(1) as pool:
        activity = pool.submit(read_activity, session, list(inventory.resources))
        declared = _as_exported(inventory)
    unseen = (note.message for note in inventory.notes if note.rule == NOT_CARRIED)
    queues = {key: counts for key, counts in activity.result().queues.items() if key not in passed_over}
    seen = replace(activity.result(), queues=queues)
    return report(declared, _with_deprecations(session, seen) if target else seen, target, unseen)


def _with_deprecations(session: Session, activity: Activity) -> Activity:
    def transient(vhost: Key) -> list[Key]:
        return [
            vhost.sibling("queue", row["name"])
            for row in _rows(session, "queues", vhost.name, query=QUEUE.list_query) or ()
            if not (row["durable"] or row.get("exclusive") or is_plugins_queue(row["name"]))
        ]

    used = _rows(session, "deprecated-features", "used")
    return replace(
        activity,
        deprecated_in_use=None if used is None else [row["name"] for row in used],
        transient_queues=[key for own in in_parallel(transient, list(activity.clients)) for key in own],
    )


def _as_exported(inventory: Inventory) -> Declared:
    """An export checks its text by loading it, perhaps several times. This keeps the last result."""
    declared = Declared({})

    def read_back(source: Source, variables: Mapping[str, str]) -> Resources:
        nonlocal declared
        declared = load_sources({"": source}, variables=variables)
        return declared.resources

    write_down(inventory, with_secrets=False, keeps_faults=False, read_back=read_back)
    return declared
