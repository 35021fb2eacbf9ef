"""Recognise the parts of retry ladders on a broker, by their names and their arguments together."""

from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._model.names import (
    BROWSABLE_DELIVERY_LIMIT,
    DEAD_LETTER_POLICY_PREFIX,
    LadderNames,
    parse_step_exchange,
    parse_wait_queue,
)
from rabbit_setup._model.resource import Key, Resource, Resources

_SUFFIXES = LadderNames("")
_ALTERNATES = {
    _SUFFIXES.dead: _SUFFIXES.dead_first,
    _SUFFIXES.dead_first: _SUFFIXES.error,
    _SUFFIXES.resend: _SUFFIXES.error,
}


def ladder_owners(resources: Resources) -> dict[Key, Key]:
    """For each queue, exchange, policy and binding of a ladder, its work queue, which may be gone."""
    owners = {key: key.sibling("queue", name) for key, r in resources.items() if (name := _marked_as_part(r))}
    if not owners:
        return owners
    known = set(owners.values())
    for key, resource in resources.items():
        # A plain fanout has no mark of its own, so it counts only beside other parts.
        if key.kind == "exchange" and resource["type"] == "fanout":
            step = parse_step_exchange(key.name)
            queue = key.sibling("queue", step[0] if step else key.name.removesuffix(_SUFFIXES.error))
            if queue in known and queue.name != key.name:
                owners[key] = queue
    for key, resource in resources.items():
        owner = owners.get(source_of(resource)) if key.kind == "binding" else None
        # Anyone may listen on the error fanout: the ladder works the same, so that binding is theirs.
        if owner and (resource["source"] != LadderNames(owner.name).error or is_error_part(resource, owner)):
            owners[key] = owner
    return owners


def _marked_as_part(resource: Resource) -> str | None:
    """The work queue's name, if the object could only have come from a shorthand."""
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


def work_queue_of(part: str) -> str:
    """For the name of a wait queue or of a ladder's exchange."""
    if numbered := parse_wait_queue(part) or parse_step_exchange(part):
        return numbered[0]
    return next((part.removesuffix(suffix) for suffix in _ALTERNATES if part.endswith(suffix)), part)


def is_error_part(resource: Resource, owner: Key) -> bool:
    """The error queue, its fanout or the binding between them. They outlive `retry`, until pruned."""
    error = LadderNames(owner.name).error
    if resource.key.kind == "binding":
        return source_of(resource).name == error == destination_of(resource).name
    return resource.key.kind != "policy" and resource.key.name == error


def is_way_back(binding: Resource, owner: Key) -> bool:
    """From a step's exchange to the work queue. Waiting messages need it until the last has left."""
    step = parse_step_exchange(binding["source"])
    return step is not None and step[0] == owner.name and destination_of(binding) == owner
