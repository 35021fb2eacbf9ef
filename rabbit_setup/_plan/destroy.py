"""The intent of `destroy`: take declared objects off one cluster."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from rabbit_setup._generated.parts import recognise
from rabbit_setup._kinds import KINDS, is_destination
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.providers import is_providers
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import closest, counted, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.diff import deletion
from rabbit_setup._plan.effects import outdated_copies
from rabbit_setup._plan.intent import Comparison, Intent
from rabbit_setup._plan.obstacles import outlives_deletion
from rabbit_setup._plan.rights import add_own_grants, unreadable
from rabbit_setup._plan.transition import Transition
from rabbit_setup._plan.undeclared import belongs_to_login, note_mass_deletion, with_riders


def declared_at(addresses: Iterable[str], declared: Declared) -> set[Key]:
    """The objects that a user named. Raises UsageError for one that cannot be destroyed alone."""
    chosen = set()
    for address in addresses:
        found = [key for key in declared.resources if key.is_at(address)]
        if len(found) > 1:
            raise UsageError(
                f"{quoted(address)} is on several connections. Write {found[0].address(True)} for one."
            )
        if not found:
            near = closest(address, (key.address() for key in declared.resources))
            cure = (
                f"Did you mean {near}?"
                if near
                else "An address is kind/vhost/name, such as queue/%2F/orders."
            )
            raise UsageError(f"The files declare nothing at {quoted(address)}. {cure}")
        if declared.resources[found[0]].generated_by:
            cure = "Remove the key that asks for it, such as retry, or destroy the queue that it serves."
            raise UsageError(f"{quoted(address)} is generated. {cure}")
        chosen.add(found[0])
    return chosen


@dataclass
class Destroy(Intent):
    declared: Declared
    only: Collection[Key] | None
    """These, with whatever of the files cannot exist without them. With None, all that is declared."""

    def compare(self, snapshot: Snapshot) -> Comparison:
        return _destruction(self.declared, snapshot, self.only)

    def findings(self, transition: Transition) -> Iterable[Diagnostic]:
        return outdated_copies(transition)


def _destruction(declared: Declared, snapshot: Snapshot, only: Collection[Key] | None) -> Comparison:
    live = snapshot.resources
    dependents = Dependents(live, snapshot.cluster.version)
    owners = {key: part.owner for key, part in recognise(live).items()}
    ours = {key for key in live if key in declared.resources or owners.get(key) in declared.resources}
    chosen = ours if only is None else _closure(only, ours, owners, dependents)
    skipped: dict[Key, str] = {}
    doomed: dict[Key, Resource] = {}
    for key, resource in live.items():
        if key in chosen and is_providers(resource):
            skipped[key] = "it is protected, or the provider's"
        if key not in chosen or KINDS[key.kind].is_brokers_own(resource):
            continue
        if belongs_to_login(key, snapshot.cluster.login):
            skipped[key] = "it belongs to the login in use"
            continue
        doomed[key] = resource
        if is_destination(key):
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

    deletions = [deletion(resource, owners.get(key)) for key, resource in doomed.items()]
    diagnostics = list(unreadable(declared, snapshot)) if only is None or set(only) - live.keys() else []
    for key in snapshot.replacements:
        if key in doomed or any(binding.key in doomed for binding in dependents.bindings(key)):
            message = f"A replacement of {key.address()} is under way, and holds its messages or bindings."
            diagnostics.append(diagnose("unfinished-replacement", None, message, "Run apply first."))
    comparison = Comparison(
        with_riders(deletions), declared=declared, skipped=skipped, diagnostics=diagnostics
    )
    owned = [key for key in ours if key.kind == "queue" and key not in owners]
    note_mass_deletion(deletions, owned, comparison.remarks)
    add_own_grants(comparison, snapshot)
    return comparison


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
