"""Turn `consume` and `publish` in a permission into its three patterns."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from rabbit_setup._files.declarations import Declarations
from rabbit_setup._generated.shorthands import least_privilege
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.permission import PERMISSION
from rabbit_setup._model.resource import Key, Resources


def compile_permissions(found: Declarations, ladders: Collection[Key]) -> None:
    sources: dict[Key, list[Key]] = defaultdict(list)
    if any(resource.is_apps for resource in found.resources.values()):
        for binding in (
            r for key, r in found.resources.items() if key.kind == "binding" and not r.generated_by
        ):
            sources[destination_of(binding)].append(source_of(binding))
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
        declaring = _rights_to_declare(used, found.resources, sources)
        patterns = least_privilege(body.get("consume", ()), body.get("publish", ()), with_ladder, declaring)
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
