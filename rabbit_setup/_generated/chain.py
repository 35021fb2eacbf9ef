"""The delay chain: what `max_delay` expands to, and how its parts are known on a broker.

docs/guides/delays.md says how a message goes through it. `ChainNames` spells its names.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product

from rabbit_setup._generated.roles import Part, Role
from rabbit_setup._generated.shorthands import (
    LOWEST_PRIORITY,
    carried_over,
    keeping_queue,
    plain_exchange,
    wait_queue,
)
from rabbit_setup._kinds.binding import destination_of, make_binding, source_of
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.settings import LONGEST_TTL_MS
from rabbit_setup._model.names import (
    DELAY_POLICY_PREFIX,
    FIRST_STEP_HEADER,
    ChainNames,
    delay_headers,
    parse_chain_part,
    step_header,
)
from rabbit_setup._model.resource import Attributes, Key, Origin, Resource, Resources, join_name
from rabbit_setup._model.version import NEWEST
from rabbit_setup._routing.patterns import exactly
from rabbit_setup._routing.router import Router


def steps_up_to(seconds: int) -> list[int]:
    return [1 << bit for bit in range(seconds.bit_length())]


def expand(exchange: Key, longest: int, origin: Origin | None = None) -> Iterator[Resource]:
    """The chain for delays of up to `longest` seconds. Another `longest` changes no object but bindings."""
    names = ChainNames(exchange.name)
    limit = exchange.sibling("exchange", names.limit)
    yield from _ends(exchange, origin)
    for step in steps_up_to(longest):
        yield from _step(exchange, step, origin)
        queue, first = exchange.sibling("queue", names.step(step)), {FIRST_STEP_HEADER: str(step)}
        if 2 * step <= longest:
            yield _when(names.gate, queue, first, origin)
        else:
            # Only a delay that starts in the largest step can be too long, and the check costs time.
            yield _when(names.gate, limit, first, origin)
            yield _when(names.longest, queue, first, origin)
    # A delay that is too long leads back to where it is, and so to no queue: the publisher gets it back.
    for too_long in _just_over(longest):
        yield _when(names.limit, limit, delay_headers(too_long), origin)


def _just_over(longest: int) -> list[int]:
    """Each delay that is too long has all the steps of one of these."""
    return [longest - longest % step + step for step in steps_up_to(longest) if not longest & step]


def _when(source: str, destination: Key, headers: Attributes, origin: Origin | None) -> Resource:
    return make_binding(source, destination, "", {"x-match": "all-with-x", **headers}, origin)


def _step(exchange: Key, seconds: int, origin: Origin | None = None) -> Iterator[Resource]:
    names = ChainNames(exchange.name)
    queue = exchange.sibling("queue", names.step(seconds))
    onward = names.step(seconds // 2) if seconds > 1 else names.due
    yield wait_queue(queue, seconds * 1000, onward, origin)
    yield plain_exchange(queue.sibling("exchange", queue.name), "headers", origin, onward)
    yield _when(queue.name, queue, step_header(seconds), origin)


def _ends(exchange: Key, origin: Origin | None = None) -> Iterator[Resource]:
    """All but the steps. An exchange that is its own alternate gets none from a policy."""
    names = ChainNames(exchange.name)
    gate, limit, longest, due, sink = (
        exchange.sibling("exchange", name)
        for name in (names.gate, names.limit, names.longest, names.due, names.unroutable)
    )
    yield plain_exchange(gate, "headers", origin, names.gate)
    yield plain_exchange(limit, "headers", origin, names.longest)
    yield plain_exchange(longest, "headers", origin, names.longest)
    # A consumer sees the exchange to which a message was last dead-lettered, so all leave from one queue.
    yield plain_exchange(due, "fanout", origin, names.due)
    yield wait_queue(due.sibling("queue", names.due), 0, exchange.name, origin)
    yield make_binding(names.due, due.sibling("queue", names.due), origin=origin)
    yield plain_exchange(sink, "headers", origin, names.unroutable)
    yield keeping_queue(sink.sibling("queue", names.unroutable), origin, {"x-message-ttl": 0})


def gates(
    permission: Key, publish: Iterable[str], chains: Collection[Key], resources: Resources
) -> list[str]:
    """What `publish` also grants. A gate checks no routing key, so it would undo a topic permission."""
    return [
        ChainNames(name).gate
        for name in publish
        if permission.sibling("exchange", name) in chains
        and permission.sibling("topic_permission", join_name(permission.name, name)) not in resources
    ]


def onward_exchanges(router: Router, exchange: Key) -> list[Key]:
    """This one, and the others that a message published to it can pass. Those of a chain are left out."""

    def enters(key: Key) -> bool:
        resource = router.find(key)
        return resource is not None and not _part(resource)

    return list(router.onward(exchange, enters))


def dead_ends(router: Router, exchange: Key) -> list[Key]:
    """Where a due message could reach no queue. The broker would keep it, and 32 such block all others."""
    return [
        key
        for key in onward_exchanges(router, exchange)
        if router.alternate(key) in (None, key)
        and not (router.type_of(key) == "fanout" and router.bindings_from(key))
    ]


def ways_to_drop(origins: Mapping[Key, Origin], router: Router) -> Iterator[Resource]:
    """For the exchanges with chains: an alternate for each dead end, which takes due messages alone.

    Any other message still reaches no queue, so that its publisher is told as before.
    """
    sharers: dict[Key, list[Key]] = defaultdict(list)
    for exchange in sorted(origins):
        for end in dead_ends(router, exchange):
            sharers[end].append(exchange)
    for end, exchanges in sharers.items():
        sinks = [ChainNames(exchange.name).unroutable for exchange in exchanges]
        found = router.find(end)
        yield alternate_policy(end, sinks[0], found and router.policies.winner(found), origins[exchanges[0]])
        # Every sink is ready to take over, for the messages that still wait when the first chain is removed.
        for sink, exchange in product(sinks, exchanges):
            yield drop_binding(sink, exchange, origins[exchange])


def drop_binding(sink: str, exchange: Key, origin: Origin) -> Resource:
    """Makes the sink of any chain take the due messages of this exchange."""
    names = ChainNames(exchange.name)
    return _when(sink, exchange.sibling("queue", names.unroutable), {"x-last-death-queue": names.due}, origin)


def policy_key(dead_end: Key) -> Key:
    return dead_end.sibling("policy", DELAY_POLICY_PREFIX + dead_end.name)


def alternate_policy(exchange: Key, alternate: str, displaced: Resource | None, origin: Origin) -> Resource:
    """It outranks only the declared policy that it copies, so that it takes nothing from an exchange."""
    attributes = {
        "pattern": exactly([exchange.name]),
        "apply_to": "exchanges",
        "priority": displaced["priority"] + 1 if displaced else LOWEST_PRIORITY - 1,
        "definition": {**carried_over(displaced), ALTERNATE: alternate},
    }
    return Resource(policy_key(exchange), attributes, origin)


def role_of(part: Resource, exchange: Key) -> Role:
    """For an object that is known to belong to this exchange's chain."""
    names, key = ChainNames(exchange.name), part.key
    entrances = (names.gate, names.limit, names.longest)
    if key.kind == "binding":
        to = part["destination"]
        is_onward = part["destination_type"] == "queue" and to in (part["source"], names.unroutable)
        return Role.WAY_BACK if is_onward else Role.ROUTE
    if key.kind == "exchange":
        return Role.ENTRANCE if key.name in entrances else Role.STEP_EXCHANGE
    return Role.POLICY if key.kind == "policy" else Role.WAIT_QUEUE


def recognise(resources: Resources) -> dict[Key, Part]:
    """The parts of chains among the resources."""
    parts = {key: part for key, r in resources.items() if ".delay" in key.name and (part := _part(r))}
    for key, binding in resources.items() if parts else ():
        if key.kind == "binding" and (source := parts.get(source_of(binding))):
            owner = parts.get(destination_of(binding), source).owner
            parts[key] = Part(owner, role_of(binding, owner))
    return parts


def _part(resource: Resource) -> Part | None:
    """A queue or an exchange is one only if it is just as a chain would have it."""
    key = resource.key
    is_policy = key.kind == "policy" and key.name.startswith(DELAY_POLICY_PREFIX)
    if not is_policy and key.kind not in ("queue", "exchange"):
        return None
    found = parse_chain_part(str(resource["definition"].get(ALTERNATE)) if is_policy else key.name)
    if found is None:
        return None
    exchange, step = key.sibling("exchange", found[0]), found[1]
    is_ours = is_policy or resource in (_step(exchange, step) if step else _ends(exchange))
    return Part(exchange, role_of(resource, exchange)) if is_ours else None


def longest_delay(exchange: Key, router: Router) -> int:
    """In seconds, by the bindings of a chain's entrances. 0 if it takes no message."""
    names = ChainNames(exchange.name)
    starts, refusals = (
        [binding["arguments"] for binding in router.bindings_from(exchange.sibling("exchange", name))]
        for name in (names.gate, names.limit)
    )
    steps = steps_up_to(LONGEST_TTL_MS // 1000)
    taken = [step for step in steps if any(a.get(FIRST_STEP_HEADER) == str(step) for a in starts)]
    lacking = {
        next((step for step in steps if step_header(step).items() <= arguments.items()), 0)
        for arguments in refusals
    }
    return max(0, sum(taken) - sum(lacking))


def step_of(key: Key) -> int:
    """The seconds of the step that a queue or an exchange is named for, or 0."""
    found = parse_chain_part(key.name)
    return found[1] if found else 0


def retired_parts(resources: Resources) -> set[Key]:
    """What no new message can enter: the steps above the longest delay, or a whole chain that has none."""
    parts, router = recognise(resources), Router(resources, NEWEST)
    longest = {owner: longest_delay(owner, router) for owner in {part.owner for part in parts.values()}}
    ends = {owner: _covered_ends(router, owner) if longest[owner] else set() for owner in longest}

    def is_retired(key: Key, owner: Key) -> bool:
        start = source_of(resources[key]) if key.kind == "binding" else key
        lender = parts[start].owner
        # A sink stays bound when the dead end that called for it is gone.
        if key.kind == "binding" and start.name == ChainNames(lender.name).unroutable:
            return ends[owner].isdisjoint(ends[lender])
        return not longest[owner] or step_of(start) > longest[owner]

    return {key for key, part in parts.items() if is_retired(key, part.owner)}


def _covered_ends(router: Router, exchange: Key) -> set[Key]:
    """The dead ends that have a generated policy."""
    return {end for end in onward_exchanges(router, exchange) if policy_key(end) in router.resources}
