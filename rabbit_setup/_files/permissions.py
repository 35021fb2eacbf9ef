"""Turn `consume` and `publish` in a permission into its three patterns."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from rabbit_setup._files.declarations import Declarations
from rabbit_setup._frameworks import messenger
from rabbit_setup._generated.shorthands import least_privilege
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.permission import PERMISSION
from rabbit_setup._model.resource import Key, Resources
from rabbit_setup._routing.patterns import escape


def compile_permissions(found: Declarations, ladders: Collection[Key]) -> None:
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
        patterns = dict(
            least_privilege(body.get("consume", ()), body.get("publish", ()), with_ladder, declaring)
        )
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
        origins = ((key, self._resources[key].origin) for key in filter(self._retries_in, used))
        names = ((key, origin.body.get("error_queue")) for key, origin in origins if origin and origin.body)
        failed = [key.sibling("queue", name) for key, name in names if isinstance(name, str)]
        yield from (("write", exchange.name) for key in failed for exchange in self._exchanges(key))
        for exchange in {exchange for key in (*used, *failed) for exchange in self._exchanges(key)}:
            declared = [queue for queue in self._queues[exchange] if self._resources[queue].is_apps]
            yield from _rights_to_declare(declared, self._resources, self._sources)
            if declared and exchange.name:
                yield "configure", exchange.name

    def rights_to_delay(self, used: list[Key]) -> Iterator[tuple[str, str]]:
        """As (right, pattern)."""
        for key in used:
            for exchange in self._exchanges(key) if key.kind == "exchange" or self._retries_in(key) else ():
                yield from messenger.rights_to_delay(
                    exchange.name, [key.name] if key != exchange else [], escape
                )
