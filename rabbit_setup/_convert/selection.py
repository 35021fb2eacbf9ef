"""Which queues and exchanges of a broker an export leaves out, and which it marks as an application's."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rabbit_setup._convert.inventory import LEFT_OUT, Inventory
from rabbit_setup._frameworks import FRAMEWORKS, messenger
from rabbit_setup._frameworks.base import UUID
from rabbit_setup._generated.shorthand_finder import find_folds
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._model.topology import matches_glob
from rabbit_setup._model.version import NEWEST


@dataclass(frozen=True)
class Selection:
    """Globs for the names of queues and exchanges."""

    exclude: Sequence[str] = ()
    declared_by_app: Sequence[str] = ()

    def narrow(self, inventory: Inventory, declared: Collection[Key] = ()) -> None:
        """Objects that files have `declared` already are never left out."""
        named = [k for k in inventory.resources if KINDS[k.kind].is_destination and k not in declared]
        excluded = _matching(self.exclude, named, inventory)
        apps = _matching(self.declared_by_app, named, inventory)
        inventory.apps = {key for key in apps if not KINDS[key.kind].is_built_in(key)}
        mark_messenger(inventory)
        by_reason = defaultdict(list)
        for key in named:
            if key in excluded:
                by_reason["as asked"].append(key)
            elif key.kind == "queue" and (maker := _short_lived_maker(inventory.resources[key])):
                by_reason[f"since {maker} makes one for each process"].append(key)
        for reason, keys in by_reason.items():
            names = listed(f"{quoted(key.name)} in {quoted(key.vhost)}" for key in sorted(keys))
            count = counted(len(keys), "object" if keys[0] in excluded else "queue")
            message = f"Left out {count}, {reason}: {names}."
            inventory.notes.warning(LEFT_OUT, None, message, "Their bindings are left out too.")
        # No note on delay queues: it would make two exports of one topology differ.
        delay_queues = {key for key in named if messenger.is_delay_queue(inventory.resources[key])}
        remove(delay_queues.union(*by_reason.values()), inventory)


def mark_messenger(inventory: Inventory) -> None:
    for key in messenger.recognise(inventory.resources):
        if key.kind == "queue":
            inventory.marks[key] = {"framework": messenger.KEYWORD}
        elif not KINDS[key.kind].is_built_in(key):
            inventory.apps.add(key)


def _matching(globs: Sequence[str], keys: list[Key], inventory: Inventory) -> set[Key]:
    found: set[Key] = set()
    for glob in globs:
        matches = [key for key in keys if matches_glob(glob, key.name)]
        if not matches:
            message = f"No queue or exchange to export matches {quoted(glob)}."
            inventory.notes.warning("unused-glob", None, message, "Only * and ? are special in a glob.")
        found.update(matches)
    return found


def _short_lived_maker(queue: Resource) -> str | None:
    for framework in FRAMEWORKS:
        if framework.short_lived_queues and re.fullmatch(framework.short_lived_queues, queue.key.name):
            return framework.name
    # An id in the name is not enough: a lasting queue may be named after a tenant.
    return "a client" if queue["auto_delete"] and re.search(UUID, queue.key.name) else None


def remove(keys: set[Key], inventory: Inventory) -> None:
    """With their bindings, and the retry ladders of the queues among them."""
    folds = find_folds(inventory.resources, inventory.rabbitmq or NEWEST, ()) if keys else ()
    gone = keys.union(*(fold.absorbed for fold in folds if fold.host in keys))
    inventory.resources = {
        key: resource
        for key, resource in inventory.resources.items()
        if key not in gone
        and (key.kind != "binding" or gone.isdisjoint((source_of(resource), destination_of(resource))))
    }
