"""Expand `unroutable` on a vhost into the exchange, queue and policy that it stands for."""

from collections import defaultdict
from dataclasses import replace

from rabbit_setup._files.declarations import Declarations
from rabbit_setup._generated import shorthands
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._model.resource import Key, Origin, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import matches_glob
from rabbit_setup._routing.patterns import SlowPatternError
from rabbit_setup._routing.policies import aims_at


def expand_unroutable(found: Declarations) -> None:
    declared: dict[tuple[Key, str], list[Resource]] = defaultdict(list)
    for key, resource in found.resources.items():
        if key.kind in ("policy", "exchange") and not resource.generated_by:
            declared[key.vhost_key, key.kind].append(resource)
    for vhost in [resource for key, resource in found.resources.items() if key.kind == "vhost"]:
        body = vhost.origin.body if vhost.origin else None
        if body is None or body.get(UNROUTABLE, False) is False:
            continue
        left_out = body[UNROUTABLE].get("except", ()) if isinstance(body[UNROUTABLE], dict) else ()
        origin = Origin(body.spans[UNROUTABLE], generated_by=vhost.key, shorthand="unroutable: true")
        for resource in shorthands.unroutable(vhost.key, left_out, origin):
            found.add(resource)
        for policy in declared[vhost.key, "policy"]:
            _extend_policy(policy, declared[vhost.key, "exchange"], list(left_out), found)


def _extend_policy(
    policy: Resource, exchanges: list[Resource], left_out: list[str], found: Declarations
) -> None:
    """Only one policy applies to an exchange, so one that would displace ours gets our key."""
    if policy["apply_to"] not in ("all", "exchanges") or ALTERNATE in policy["definition"]:
        return
    try:
        matched = [exchange.key.name for exchange in exchanges if left_out and aims_at(policy, exchange)]
    except SlowPatternError as slow:
        span = policy.origin.at("pattern") if policy.origin else None
        found.problems.error("invalid-pattern", span, slow.harm, slow.cure)
        return
    excepted = [name for name in matched if any(matches_glob(glob, name) for glob in left_out)]
    if excepted and excepted == matched:
        return
    if excepted and policy.origin:
        message = f"Through this policy, unroutable also catches for {listed(map(quoted, excepted))}."
        cure = "Give the exchanges under unroutable.except a policy of their own."
        found.problems.warning("unroutable-exception-ignored", policy.origin.span, message, cure)
    definition = {**policy["definition"], ALTERNATE: UNROUTABLE}
    found.resources[policy.key] = replace(policy, attributes={**policy.attributes, "definition": definition})
