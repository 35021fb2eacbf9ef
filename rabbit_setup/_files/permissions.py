"""Turn `consume` and `publish` in a permission into its three patterns."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from rabbit_setup._files.declarations import Declarations
from rabbit_setup._frameworks import messenger
from rabbit_setup._generated.chain import gates
from rabbit_setup._generated.shorthands import least_privilege
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.permission import PERMISSION
from rabbit_setup._model.resource import Key, Resources
from rabbit_setup._routing.patterns import escape


def compile_permissions(found: Declarations, ladders: Collection[Key], chains: Collection[Key]) -> None:
    sources: dict[Key, list[Key]] = defaultdict(list)
    if any(resource.is_apps or messenger.owns(resource) for resource in found.resources.values()):
        for binding in (
            r for key, r in found.resources.items() if key.kind == "binding" and not r.generated_by
        ):
            sources[destination_of(binding)].append(source_of(binding))
    transports = _Transports(found.resources, sources)
    for key, permission in found.resources.items():
        body = permission.origin.body if permission.origin and key.kind == PERMISSION.name else None
        if body is None or not ("consume" in body or "publish" in body):
            continue
        for pattern in PERMISSION.defaults.keys() & body.keys():
            message = f"A permission has {pattern}, or consume and publish, not both."
            found.problems.error("invalid-value", body.spans[pattern], message, "Keep one form.")
        queues = [key.sibling("queue", name) for name in body.get("consume", ())]
        # A queue that another team's file declares may have a ladder.
        with_ladder = [queue.name for queue in queues if queue in ladders or queue not in found.resources]
        used = [*queues, *(key.sibling("exchange", name) for name in body.get("publish", ()))]
        declaring = [*_rights_to_declare(used, found.resources, sources), *transports.rights(used)]
        publish = body.get("publish", ())
        publish = [*publish, *gates(key, publish, chains, found.resources)]
        patterns = dict(least_privilege(body.get("consume", ()), publish, with_ladder, declaring))
        for right, pattern in dict.fromkeys(transports.rights_to_delay(used)):
            patterns[right] = f"{patterns[right]}|^{pattern}$".removeprefix("^$|")
        found.resources[key] = replace(permission, attributes=patterns)


def _rights_to_declare(
    used: list[Key], resources: Resources, sources: Mapping[Key, list[Key]]
) -> Iterator[tuple[str, str]]:
    """For the objects that an application declares, and the exchanges of its own that it binds them to."""
    pending = list(used)
    for key in pending:
        if key in resources and resources[key].is_apps:
            yield from KINDS[key.kind].rights_to_create(resources[key])
            for source in sources.get(key, ()):
                yield from (("write", key.name), ("read", source.name))
                pending += [source] if source not in pending else []


class _Transports:
    """Messenger's: each an exchange with its queues. Whoever uses a part of one declares all of it."""

    def __init__(self, resources: Resources, sources: Mapping[Key, list[Key]]) -> None:
        self._resources, self._sources = resources, sources
        self._queues: dict[Key, list[Key]] = defaultdict(list)
        for queue in filter(messenger.owns, resources.values()):
            for exchange in self._exchanges(queue.key):
                self._queues[exchange].append(queue.key)

    def _exchanges(self, key: Key) -> list[Key]:
        if key.kind == "exchange":
            return [key] if key in self._queues else []
        is_messengers = key in self._resources and messenger.owns(self._resources[key])
        return (self._sources.get(key) or [key.sibling("exchange", "")]) if is_messengers else []

    def _retries_in(self, key: Key) -> bool:
        return key in self._resources and messenger.retries_itself(self._resources[key])

    def rights(self, used: list[Key]) -> Iterator[tuple[str, str]]:
        """As (right, name). A worker also publishes to its failure transport."""
        workers = filter(self._retries_in, used)
        failed = [key.sibling("queue", name) for key in workers for name in self._named(key, "error_queue")]
        yield from (("write", exchange.name) for key in failed for exchange in self._exchanges(key))
        for exchange in {exchange for key in (*used, *failed) for exchange in self._exchanges(key)}:
            declared = [queue for queue in self._queues[exchange] if self._resources[queue].is_apps]
            yield from _rights_to_declare(declared, self._resources, self._sources)
            if declared and exchange.name:
                yield "configure", exchange.name

    def rights_to_delay(self, used: list[Key]) -> Iterator[tuple[str, str]]:
        """As (right, pattern). After a rename, the old workers go on retrying under the old name."""
        for key in used:
            if key.kind == "exchange" or self._retries_in(key):
                retried = [key.name, *self._named(key, "renamed_from")] if key.kind == "queue" else []
                for exchange in self._exchanges(key):
                    yield from messenger.rights_to_delay(exchange.name, retried, escape)

    def _named(self, queue: Key, setting: str) -> list[str]:
        origin = self._resources[queue].origin
        name = origin.body.get(setting) if origin and origin.body else None
        return [name] if isinstance(name, str) else []
