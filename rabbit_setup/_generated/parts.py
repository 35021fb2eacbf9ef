"""The parts of retry ladders and delay chains among a broker's objects. Both come and go in one way."""

from rabbit_setup._generated import chain, ladder
from rabbit_setup._generated.roles import Part, Role
from rabbit_setup._model.resource import Key, Resource, Resources


def recognise(resources: Resources) -> dict[Key, Part]:
    return ladder.recognise(resources) | chain.recognise(resources)


def role_of(part: Resource, owner: Key) -> Role:
    """For an object that is known to belong to this queue or exchange."""
    return chain.role_of(part, owner) if owner.kind == "exchange" else ladder.role_of(part, owner)


def retired_parts(resources: Resources) -> set[Key]:
    """Those that only wait for their last messages to leave."""
    return ladder.retired_parts(resources) | chain.retired_parts(resources)
