"""Which queues and exchanges of a broker an export leaves out, and which it marks as an application's."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rabbit_setup._convert.inventory import LEFT_OUT, Inventory
from rabbit_setup._generated.shorthand_finder import find_folds
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._model.topology import matches_glob
from rabbit_setup._model.version import NEWEST

_UUID = "-?".join(f"[0-9a-f]{{{digits}}}" for digits in (8, 4, 4, 4, 12))
_BASE64_UUID = "[A-Za-z0-9_-]{22}"
_NAMES_OF_ONE_PROCESS = {
    "Celery": re.compile(r"celeryev\..+|.+\.pidbox"),
    "Spring": re.compile(rf"spring\.gen-{_BASE64_UUID}|.+\.anonymous\.{_BASE64_UUID}(?:\.dlq)?"),
    "Nameko": re.compile(rf"rpc\.reply-.+-{_UUID}"),
}
_HAS_UUID = re.compile(_UUID)


@dataclass(frozen=True)
class Selection:
    """Globs for the names of queues and exchanges."""

    exclude: Sequence[str] = ()
    declared_by_app: Sequence[str] = ()

    def narrow(self, inventory: Inventory, declared: Collection[Key] = ()) -> None:
        """What is `declared` in files already is none of its business."""
        named = [k for k in inventory.resources if k.kind in ("queue", "exchange") and k not in declared]
        excluded = _matching(self.exclude, named, inventory)
        apps = _matching(self.declared_by_app, named, inventory)
        inventory.apps = {key for key in apps if key.kind == "queue" or key.name not in BUILT_IN_EXCHANGES}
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
        _remove({key for keys in by_reason.values() for key in keys}, inventory)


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
    for maker, names in _NAMES_OF_ONE_PROCESS.items():
        if names.fullmatch(queue.key.name):
            return maker
    # Such as Celery's queues for results and broadcasts. A lasting queue may have a tenant's id in its name.
    return "a client" if queue["auto_delete"] and _HAS_UUID.search(queue.key.name) else None


def _remove(keys: set[Key], inventory: Inventory) -> None:
    """With their bindings, and the retry ladders of the queues among them."""
    folds = find_folds(inventory.resources, inventory.rabbitmq or NEWEST, ()) if keys else ()
    gone = keys.union(*(fold.absorbed for fold in folds if fold.host in keys))
    inventory.resources = {
        key: resource
        for key, resource in inventory.resources.items()
        if key not in gone
        and (key.kind != "binding" or gone.isdisjoint((source_of(resource), destination_of(resource))))
    }
