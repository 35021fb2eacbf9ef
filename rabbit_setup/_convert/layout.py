"""Arrange entries into the tree of a topology file, in an order that never varies."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rabbit_setup._convert.entries import entry
from rabbit_setup._convert.inventory import Inventory
from rabbit_setup._files.schema_check import vhost_shape
from rabbit_setup._files.yaml_text import Section
from rabbit_setup._generated.shorthand_finder import Fold
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.vhost import VHOST
from rabbit_setup._model.connection import DEFAULT_CONNECTION
from rabbit_setup._model.resource import Key, Origin, Resource, canonical
from rabbit_setup._model.secret import Secret

Path = tuple[str | int, ...]


def _kinds_in_order() -> list[str]:
    """What stands at the root, then the vhosts, and within those the sections as the schema lists them."""
    ranks = {section: rank for rank, section in enumerate(vhost_shape()["properties"])}
    kinds = sorted(
        KINDS.values(), key=lambda kind: (kind.in_vhost, kind is VHOST, ranks.get(kind.section, 0))
    )
    return [kind.name for kind in kinds]


class Layout:
    """`tree` is the document. `origins` says, by path, where each of its entries came from."""

    def __init__(
        self, inventory: Inventory, folds: Sequence[Fold], urls: Mapping[str, Secret], *, groups_keys: bool
    ) -> None:
        self.tree = Section({"rabbitmq": str(inventory.rabbitmq)} if inventory.rabbitmq else {})
        self.origins: dict[Path, Origin] = {}
        self._resources = inventory.resources
        self._apps = inventory.apps
        self._labels = dict(inventory.labels)
        self._taken = set(self._labels.values())
        self._shorthands = {fold.host: fold.shorthand for fold in folds}
        self._groups_keys = groups_keys
        self._marks = inventory.marks
        if urls:
            self.tree["connections"] = Section({name: {"url": url} for name, url in urls.items()})

        absorbed = {key for fold in folds for key in fold.absorbed}
        trimmed = {key: resource for fold in folds for key, resource in fold.trimmed.items()}
        by_kind: dict[str, list[Resource]] = defaultdict(list)
        self._bindings: dict[Key, list[Resource]] = defaultdict(list)
        for key in sorted(self._resources.keys() - absorbed, key=lambda k: (k.name, k)):
            resource = trimmed.get(key, self._resources[key])
            is_binding = key.kind == "binding"
            (self._bindings[destination_of(resource)] if is_binding else by_kind[key.kind]).append(resource)
        for kind in _kinds_in_order():
            for resource in by_kind[kind]:
                self._put(resource)
        for destination, bindings in self._bindings.items():
            if destination not in self._resources:
                self._put_as_routes(destination, bindings)
        if "vhosts" in self.tree:
            self.tree["vhosts"] = Section(sorted(self.tree["vhosts"].items()))

    def _section(self, path: Iterable[str | int]) -> Any:
        section: Any = self.tree
        for step in path:
            section = section.setdefault(step, Section())
        return section

    def _vhost(self, vhost: Key) -> Path:
        """Opens the section of a vhost. Two clusters may each have one of this name."""
        if vhost not in self._labels:
            label = vhost.name
            while label in self._taken:
                label += f"@{vhost.connection}"
            self._labels[vhost] = label
            self._taken.add(label)
            named = {} if label == vhost.name else {"name": vhost.name}
            self._section(("vhosts", label)).update(named | _connection_of(vhost))
        return ("vhosts", self._labels[vhost])

    def _ownership(self, key: Key, ladder: Mapping[str, Any]) -> dict[str, Any]:
        """A framework's queue can have a ladder only by a policy, and with its own retries off."""
        if key in self._marks and (not ladder or ladder.get("dead_letter_via") == "policy"):
            return self._marks[key] | ({"framework_retries": False} if ladder else {})
        return {"declared_by": "app"} if key in self._apps else {}

    def _put(self, resource: Resource) -> None:
        key, kind = resource.key, KINDS[resource.key.kind]
        body = entry(resource, self._resources.get(key.vhost_key))
        shorthand = self._shorthands.get(key, {})
        # A parameter's entry may be a list.
        if (ownership := self._ownership(key, shorthand)) or shorthand:
            body = ownership | body | shorthand
        if key.kind == "vhost":
            path = self._vhost(key)
            self._section(path).update(body)
        else:
            path = (*(self._vhost(key.vhost_key) if kind.in_vhost else ()), *kind.place_in_file(key))
            section = self._section(path[:-1])
            if key.kind == "user":
                body |= _connection_of(key, section.get(key.name))
            section[path[-1]] = body
        if key in self._bindings:
            body["bindings"] = self._binding_items(self._bindings[key], (*path, "bindings"))
        if resource.origin:
            self.origins[path] = resource.origin

    def _binding_items(self, bindings: list[Resource], path: Path) -> list[dict[str, Any]]:
        groups: dict[object, list[Resource]] = defaultdict(list)
        for binding in sorted(bindings, key=lambda b: (b["source"], b["routing_key"])):
            alike = (binding["source"], canonical(binding["arguments"]))
            groups[alike if self._groups_keys else binding.key].append(binding)
        items: list[dict[str, Any]] = []
        for first, *others in groups.values():
            if first.origin:
                self.origins[*path, len(items)] = first.origin
            item = entry(first, None)
            keys = {"routing_key": [b["routing_key"] for b in (first, *others)]} if others else {}
            items.append({"exchange": item["exchange"], **keys, **item} | keys)
        return items

    def _put_as_routes(self, missing: Key, bindings: list[Resource]) -> None:
        """Bindings to an undeclared destination are written under `routes`, so that lint reports them."""
        path = self._vhost(missing.vhost_key)
        routes = self._section(path).setdefault("routes", [])
        for binding in bindings:
            if binding.origin:
                self.origins[*path, "routes", len(routes)] = binding.origin
            is_queue = missing.kind == "queue"
            route = {
                "exchange": binding["source"] if is_queue else missing.name,
                "routing_key": binding["routing_key"],
                "headers": {name: value for name, value in binding["arguments"].items() if name != "x-match"},
            }
            reaches = [missing.name] if is_queue else []
            routes.append({name: value for name, value in route.items() if value} | {"reaches": reaches})


def _connection_of(key: Key, same_elsewhere: Mapping[str, Any] | None = None) -> dict[str, Any]:
    if same_elsewhere is None:
        return {} if key.connection == DEFAULT_CONNECTION else {"connection": key.connection}
    earlier = same_elsewhere.get("connection", DEFAULT_CONNECTION)
    return {"connection": [*(earlier if isinstance(earlier, list) else [earlier]), key.connection]}
