"""`max_delay`: the rules for using it, and its expansion."""

from contextlib import suppress

from rabbit_setup._files.declarations import Declarations
from rabbit_setup._generated import chain
from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES
from rabbit_setup._model.names import DELAY_POLICY_PREFIX, MAX_NAME_BYTES
from rabbit_setup._model.resource import Key, Origin, Resource
from rabbit_setup._model.units import format_duration
from rabbit_setup._model.version import Version
from rabbit_setup._routing.patterns import SlowPatternError
from rabbit_setup._routing.router import Router


def expand_chains(found: Declarations, version: Version) -> list[Key]:
    """Returns the exchanges that got one."""
    origins = {}
    for exchange in list(found.resources.values()):
        body = exchange.origin.body if exchange.origin and exchange.key.kind == "exchange" else None
        if body is None or not (longest := body.get("max_delay")):
            continue
        line = f"max_delay: {format_duration(longest)}"
        origin = Origin(body.spans["max_delay"], generated_by=exchange.key, shorthand=line)
        if fault := _fault(exchange, longest):
            found.problems.error("invalid-value", origin.span, *fault)
            continue
        origins[exchange.key] = origin
        for resource in chain.expand(exchange.key, longest // 1000, origin):
            found.add(resource)
    # Lint reports a slow pattern, at its place.
    with suppress(SlowPatternError):
        for resource in list(chain.ways_to_drop(origins, Router(found.resources, version))):
            found.add(resource)
    return list(origins)


def _fault(exchange: Resource, longest: int) -> tuple[str, str] | None:
    """What is wrong and its cure."""
    if longest % 1000:
        return "A delay is counted in whole seconds.", f"Write {longest // 1000 + 1}s."
    if exchange.key.name in BUILT_IN_EXCHANGES:
        message = "The broker reserves the names that max_delay would generate for a built-in exchange."
        return message, "Give max_delay to an exchange of your own, and bind this one to it."
    for flag, harm in (
        ("internal", "max_delay would let clients publish to it after all"),
        ("auto_delete", "it could vanish while messages wait for it"),
    ):
        if exchange[flag]:
            return f"This exchange has {flag}: true, so {harm}.", "Remove one of the two."
    if not exchange["durable"]:
        return "This exchange would vanish in a restart, while messages wait for it.", "Make it durable."
    # No generated name is longer than that of the policy.
    if len((DELAY_POLICY_PREFIX + exchange.key.name).encode()) > MAX_NAME_BYTES:
        message = f"A name generated for this exchange is longer than {MAX_NAME_BYTES} bytes."
        return message, "Shorten the exchange's name."
    return None
