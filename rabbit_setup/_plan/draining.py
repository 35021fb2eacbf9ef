"""A chain that the files no longer have still holds messages.

They must find a way out of the new topology.
"""

from collections.abc import Collection, Iterable

from rabbit_setup._generated.chain import alternate_policy, dead_ends, drop_binding, policy_key, recognise
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._model.names import DELAY_POLICY_PREFIX, ChainNames
from rabbit_setup._model.resource import Key, Origin, Resource, Resources
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._routing.router import Router

_SINK_SUFFIX = ChainNames("").unroutable


def ways_to_drain(wanted: Resources, snapshot: Snapshot, deleted: Collection[Key]) -> dict[Key, Resource]:
    """What `ways_to_drop` is to a declared chain."""
    live = snapshot.resources
    sinks = {key: r for key, r in live.items() if key.name.endswith(_SINK_SUFFIX) and key not in wanted}
    if not sinks:
        return {}
    staying = {
        key: resource
        for key, resource in {**live, **wanted}.items()
        if key not in deleted and not key.name.startswith(DELAY_POLICY_PREFIX)
    }
    router = Router(staying, snapshot.cluster.version)
    owners = {part.owner for key, part in recognise(sinks).items() if key.kind == "queue" and key in staying}
    found: dict[Key, Resource] = {}
    for owner in sorted(owners & staying.keys()):
        for end in dead_ends(router, owner):
            key = policy_key(end)
            policy = wanted.get(key) or found.get(key)
            # A new policy is ours to write only if the files declare both exchanges.
            cause = policy or (wanted.get(end) and wanted.get(owner))
            if not (cause and cause.origin):
                continue
            origin = Origin(cause.origin.span, generated_by=owner)
            if policy is None:
                sink, winner = ChainNames(owner.name).unroutable, router.policies.winner(wanted[end])
                policy = found[key] = alternate_policy(end, sink, winner and wanted.get(winner.key), origin)
            binding = drop_binding(policy["definition"][ALTERNATE], owner, origin)
            found[binding.key] = binding
    return found


def borrowed_sinks(ways: Iterable[Resource]) -> set[Key]:
    """Those that drop the due messages of another chain."""
    bindings = (way for way in ways if way.key.kind == "binding")
    return {source_of(b) for b in bindings if source_of(b).name != destination_of(b).name}
