"""What the broker deletes along with an object."""

from collections import defaultdict
from collections.abc import Iterable

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import source_of
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.version import Version


class Dependents:
    def __init__(self, live: Resources, version: Version) -> None:
        self._live = live
        self._by_key: dict[Key, list[Resource]] = defaultdict(list)
        for key, resource in live.items():
            kind = KINDS[key.kind]
            for needed in kind.is_deleted_with(resource, version):
                self._by_key[needed].append(resource)
            if kind.in_vhost:
                self._by_key[key.vhost_key].append(resource)

    def of(self, key: Key) -> list[Resource]:
        return list({resource.key: resource for resource in self._by_key.get(key, ())}.values())

    def bindings(self, key: Key) -> list[Resource]:
        """Both into and out of a queue or exchange."""
        return [resource for resource in self.of(key) if resource.key.kind == "binding"]

    def vanishing(self, removed: Iterable[Resource]) -> list[Resource]:
        """The auto-delete exchanges that go when these bindings do, followed by what goes with those."""
        pending = [resource for resource in removed if resource.key.kind == "binding"]
        gone = {binding.key for binding in pending}
        exchanges: dict[Key, Resource] = {}
        others: list[Resource] = []
        while pending:
            source = self._live.get(source_of(pending.pop()))
            if source is None or not source["auto_delete"] or source.key in exchanges:
                continue
            if all(b.key in gone for b in self.bindings(source.key) if source_of(b) == source.key):
                exchanges[source.key] = source
                taken = [resource for resource in self.of(source.key) if resource.key not in gone]
                gone.update(resource.key for resource in taken)
                others += taken
                pending += [resource for resource in taken if resource.key.kind == "binding"]
        return [*exchanges.values(), *others]
