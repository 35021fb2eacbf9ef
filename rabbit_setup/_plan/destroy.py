"""The deletions that take declared objects off one cluster."""

from collections.abc import Collection
from dataclasses import replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._model.diagnostic import diagnose
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import counted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.diff import deletion
from rabbit_setup._plan.draft import Draft, finish_deletions, own_grants, unreadable
from rabbit_setup._plan.holding import unfinished
from rabbit_setup._plan.ladders import ladder_owners
from rabbit_setup._plan.obstacles import outlives_deletion
from rabbit_setup._plan.scope import is_logins


def draft_destruction(declared: Declared, snapshot: Snapshot, only: Collection[Key] | None) -> Draft:
    """All that the files declare, or `only` some of it with whatever of theirs cannot exist without it."""
    live = snapshot.resources
    dependents = Dependents(live, snapshot.cluster.version)
    owners = ladder_owners(live)
    ours = {key for key in live if key in declared.resources or owners.get(key) in declared.resources}
    chosen = ours if only is None else _closure(only, ours, owners, dependents)
    skipped: dict[Key, str] = {}
    doomed: dict[Key, Resource] = {}
    for key, resource in live.items():
        if key not in chosen or KINDS[key.kind].is_brokers_own(resource):
            continue
        if is_logins(key, snapshot.cluster.login):
            skipped[key] = "it belongs to the login in use"
            continue
        doomed[key] = resource
        if key.kind in ("queue", "exchange"):
            doomed |= {
                binding.key: binding for binding in dependents.bindings(key) if destination_of(binding) == key
            }
    for key in [key for key in doomed if key.kind == "user" and only is None]:
        if any(permission.key not in doomed for permission in dependents.of(key)):
            skipped[key] = "it has other permissions"
            del doomed[key]
    for key in [key for key in doomed if key.kind == "vhost"]:
        others = [r for r in dependents.of(key) if r.key not in doomed and outlives_deletion(r, snapshot)]
        if others or not snapshot.cluster.grants("administrator"):
            reason = (
                f"it holds {counted(len(others), 'other object')}" if others else "only an administrator may"
            )
            skipped[key] = reason if others else f"{reason} delete it"
            del doomed[key]

    deletions = [replace(deletion(resource), part_of=owners.get(key)) for key, resource in doomed.items()]
    steps = finish_deletions(deletions, [key for key in ours if key.kind == "queue" and key not in owners])
    diagnostics = list(unreadable(declared, snapshot)) if only is None or set(only) - live.keys() else []
    for key in unfinished(live):
        if key in (declared.resources if only is None else only):
            message = f"A replacement of {key.address()} is under way, and holds its messages or bindings."
            diagnostics.append(diagnose("unfinished-replacement", None, message, "Run apply first."))
    return Draft([*own_grants(steps, snapshot), *steps], skipped=skipped, diagnostics=diagnostics)


def _closure(
    start: Collection[Key], ours: set[Key], owners: dict[Key, Key], dependents: Dependents
) -> set[Key]:
    pending = [*start, *(part for part, owner in owners.items() if owner in start)]
    chosen: set[Key] = set()
    while pending:
        key = pending.pop()
        if key in ours and key not in chosen:
            chosen.add(key)
            pending += [resource.key for resource in dependents.of(key)]
    return chosen
