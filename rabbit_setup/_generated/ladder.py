"""The retry ladder: what `retry` and `error_queue` expand to, and how its parts are known on a broker.

docs/concepts/ladder.md draws it and says why it has this shape. `LadderNames` spells its names.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rabbit_setup._generated.roles import Part, Role
from rabbit_setup._generated.shorthands import carried_over, catch_all, plain_exchange, wait_queue
from rabbit_setup._kinds.binding import destination_of, make_binding, source_of
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.queue import QUORUM
from rabbit_setup._model.names import (
    BROWSABLE_DELIVERY_LIMIT,
    DEAD_LETTER_POLICY_PREFIX,
    RESEND_TO_HEADER,
    RESEND_TO_QUEUE,
    LadderNames,
    parse_step_exchange,
    parse_wait_queue,
    resend_to_step,
)
from rabbit_setup._model.resource import Attributes, Key, Origin, Resource, Resources
from rabbit_setup._routing.deaths import CRASH_SAFE
from rabbit_setup._routing.patterns import exactly

_SUFFIXES = LadderNames("")
_ALTERNATES = {
    _SUFFIXES.dead: _SUFFIXES.dead_first,
    _SUFFIXES.dead_first: _SUFFIXES.error,
    _SUFFIXES.resend: _SUFFIXES.error,
}


def expand(queue: Key, delays: Sequence[int], origin: Origin | None = None) -> Iterator[Resource]:
    """All of a ladder but the dead-letter settings of the work queue itself."""
    names = LadderNames(queue.name)
    error_queue = queue.sibling("queue", names.error)
    waits = [queue.sibling("queue", names.wait_queue(step, delay)) for step, delay in enumerate(delays, 1)]

    def resend(to: str, destination: Key) -> Resource:
        return make_binding(names.resend, destination, "", {"x-match": "all", RESEND_TO_HEADER: to}, origin)

    yield from catch_all(error_queue, origin)
    yield plain_exchange(queue.sibling("exchange", names.dead), "headers", origin, names.dead_first)
    yield plain_exchange(queue.sibling("exchange", names.dead_first), "headers", origin, names.error)
    yield plain_exchange(queue.sibling("exchange", names.resend), "headers", origin, names.error)
    yield resend(RESEND_TO_QUEUE, queue)
    # Only rejections may wait: the broker takes any other death followed by a TTL for a cycle.
    rejected = {"x-match": "all-with-x", "x-last-death-reason": "rejected"}
    if waits:
        yield make_binding(names.dead_first, waits[0], "", rejected, origin)
    for step, (wait, following) in enumerate(zip(waits, [*waits[1:], error_queue], strict=False), 1):
        way_back = names.step_exchange(step)
        yield wait_queue(wait, delays[step - 1], way_back, origin)
        yield plain_exchange(queue.sibling("exchange", way_back), "fanout", origin)
        yield make_binding(way_back, queue, origin=origin)
        yield make_binding(names.dead, following, "", {**rejected, "x-last-death-exchange": way_back}, origin)
        yield resend(resend_to_step(step), wait)


def dead_letter_settings(queue: str, queue_type: str, overflow: object) -> Attributes:
    """What a work queue needs, by policy key. `overflow` is the user's own choice, or None."""
    is_crash_safe = queue_type == QUORUM and overflow in (None, CRASH_SAFE["overflow"])
    return {"dead-letter-exchange": LadderNames(queue).dead, **(CRASH_SAFE if is_crash_safe else {})}


def dead_letter_policy(
    queue: Key, settings: Attributes, displaced: Resource | None, origin: Origin | None = None
) -> Resource:
    """Only one policy applies to a queue, so this one carries over the one that it displaces."""
    attributes = {
        "pattern": exactly([queue.name]),
        "apply_to": "queues",
        "priority": (displaced["priority"] if displaced else 0) + 1,
        "definition": {**carried_over(displaced), **settings},
    }
    return Resource(queue.sibling("policy", LadderNames(queue.name).policy), attributes, origin)


def role_of(part: Resource, queue: Key) -> Role:
    """For an object that is known to belong to this queue's ladder."""
    names, kind, name = LadderNames(queue.name), part.key.kind, part.key.name
    if kind == "binding":
        if is_step_exchange(part["source"], queue) and destination_of(part) == queue:
            return Role.WAY_BACK
        return Role.ERROR if part["source"] == names.error == part["destination"] else Role.ROUTE
    if kind == "policy":
        return Role.POLICY
    if name == names.error:
        return Role.ERROR
    if kind == "queue":
        return Role.WAIT_QUEUE
    if is_step_exchange(name, queue):
        return Role.STEP_EXCHANGE
    return Role.RESEND_EXCHANGE if name == names.resend else Role.DEAD_LETTER_EXCHANGE


def is_step_exchange(name: str, queue: Key) -> bool:
    step = parse_step_exchange(name)
    return step is not None and step[0] == queue.name


def has_routing_name(exchange: str) -> bool:
    """Whether it is named like an exchange inside a ladder. The error fanout is open to listeners."""
    return exchange.endswith(tuple(_ALTERNATES)) or parse_step_exchange(exchange) is not None


def recognise(resources: Resources) -> dict[Key, Part]:
    """The parts of ladders among the resources. A queue counts only together with other parts."""
    alike = {key: key.sibling("queue", name) for key, r in resources.items() if (name := _looks_like_part(r))}
    routed = {queue for key, queue in alike.items() if key.kind == "exchange"}
    owners = {
        key: queue
        for key, queue in alike.items()
        if key.kind != "queue" or queue in routed or _is_linked(resources[key], resources)
    }
    if not owners:
        return {}
    known = set(owners.values())
    for key, resource in resources.items():
        # A plain fanout has no mark of its own, so it counts only beside other parts.
        if key.kind == "exchange" and resource["type"] == "fanout":
            step = parse_step_exchange(key.name)
            queue = key.sibling("queue", step[0] if step else key.name.removesuffix(_SUFFIXES.error))
            if queue in known and queue.name != key.name:
                owners[key] = queue
    parts = {key: Part(queue, role_of(resources[key], queue)) for key, queue in owners.items()}
    for key, resource in resources.items():
        if key.kind == "binding" and (source := parts.get(source_of(resource))):
            role = role_of(resource, source.owner)
            # Anyone may listen on the error fanout: the ladder works the same, so that binding is theirs.
            if source.role is not Role.ERROR or role is Role.ERROR:
                parts[key] = Part(source.owner, role)
    return parts


def _looks_like_part(resource: Resource) -> str | None:
    """The work queue's name, if the object has the name and the arguments that a ladder would give it."""
    kind, name = resource.key.kind, resource.key.name
    if kind == "policy" and name.startswith(DEAD_LETTER_POLICY_PREFIX):
        return name.removeprefix(DEAD_LETTER_POLICY_PREFIX)
    if kind == "exchange" and resource["type"] == "headers":
        for suffix, alternate in _ALTERNATES.items():
            queue = name.removesuffix(suffix)
            if queue != name and resource["arguments"].get(ALTERNATE) == queue + alternate:
                return queue
    if kind == "queue" and resource["arguments"].get("x-delivery-limit") == BROWSABLE_DELIVERY_LIMIT:
        if name.endswith(_SUFFIXES.error):
            return name.removesuffix(_SUFFIXES.error)
        if wait := parse_wait_queue(name):
            way_back = LadderNames(wait[0]).step_exchange(wait[1])
            return wait[0] if resource["arguments"].get("x-dead-letter-exchange") == way_back else None
    return None


def _is_linked(queue: Resource, resources: Resources) -> bool:
    """Once a ladder's headers exchanges are gone, a queue is ours only with all the rest of what we make."""
    if way_back := queue["arguments"].get("x-dead-letter-exchange"):
        fanout = plain_exchange(queue.key.sibling("exchange", way_back), "fanout")
        return parse_wait_queue(queue.key.name) is not None and resources.get(fanout.key) == fanout
    return all(resources.get(part.key) == part for part in catch_all(queue.key))


def delays_of(resend_bindings: Iterable[Resource], resources: Resources) -> list[int]:
    """A live ladder's delays. Its resend exchange has a binding to the wait queue of each step."""
    targets = {str(b["arguments"].get(RESEND_TO_HEADER)): destination_of(b) for b in resend_bindings}
    delays: list[int] = []
    while wait := targets.get(resend_to_step(len(delays) + 1)):
        delay = resources[wait]["arguments"].get("x-message-ttl") if wait in resources else None
        if type(delay) is not int:
            break
        delays.append(delay)
    return delays


def retired_parts(resources: Resources) -> set[Key]:
    """Wait queues that nothing feeds any more, and the step exchanges that only they lead to."""
    parts = recognise(resources)
    bindings = [resource for key, resource in resources.items() if key.kind == "binding"] if parts else []
    fed = set(map(destination_of, bindings))
    waits, steps = (
        {key for key, part in parts.items() if part.role is role}
        for role in (Role.WAIT_QUEUE, Role.STEP_EXCHANGE)
    )
    in_use = {
        key.sibling("exchange", resources[key]["arguments"]["x-dead-letter-exchange"]) for key in waits & fed
    }
    retired = (waits | steps) - in_use - fed
    return retired | {binding.key for binding in bindings if source_of(binding) in retired}


def wait_queues_among(names: Iterable[str]) -> dict[str, set[str]]:
    """By work queue, for a reader that has only the names of queues."""
    found = defaultdict(set)
    for name in names:
        if wait := parse_wait_queue(name):
            found[wait[0]].add(name)
    return found
