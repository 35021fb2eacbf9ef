"""`unroutable` beside policies that the files do not declare. Only one policy applies to an exchange."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

from rabbit_setup._generated.parts import recognise
from rabbit_setup._generated.shorthands import LOWEST_PRIORITY, plain_exchange
from rabbit_setup._kinds.exchange import ALTERNATE, EXCHANGE
from rabbit_setup._kinds.providers import is_providers
from rabbit_setup._kinds.settings import POLICY_KEYS
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.names import UNROUTABLE, UNROUTABLE_POLICY
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import Version
from rabbit_setup._routing.policies import Policies, aims_at

_ANY_NAME = "any exchange"


def _catches(declared: Declared) -> list[Resource]:
    return [p for p in declared.of_kind("policy") if p.key.name == UNROUTABLE_POLICY and p.generated_by]


def _by_vhost(resources: Iterable[Resource]) -> dict[Key, dict[Key, Resource]]:
    found: dict[Key, dict[Key, Resource]] = defaultdict(dict)
    for resource in resources:
        found[resource.key.vhost_key][resource.key] = resource
    return found


def above_catch_alls(declared: Declared, live: Resources) -> Declared:
    """The files, with our policy ranked above a provider's wherever that takes nothing from an exchange."""
    catches = _catches(declared)
    everything = {**live, **declared.resources}.values() if catches else ()
    policies = _by_vhost(r for r in everything if r.key.kind == "policy" and r.key.name != UNROUTABLE_POLICY)
    raised = {
        ours.key: _at(ours, priority)
        for ours in catches
        if (priority := _safe_priority(ours, policies[ours.key.vhost_key].values())) is not None
    }
    return replace(declared, resources={**declared.resources, **raised}) if raised else declared


def as_generated(live: Resources) -> Resources:
    """For an export: our policy back at the lowest priority, where a plan of that would raise it again."""
    lowered = {}
    for vhost, policies in _by_vhost(r for r in live.values() if r.key.kind == "policy").items():
        ours = policies.pop(vhost.sibling("policy", UNROUTABLE_POLICY), None)
        others = [policy for policy in policies.values() if _is_for_exchanges(policy)]
        # An exported policy is declared, and would get our key.
        is_fold = all(is_providers(policy) or ALTERNATE in policy["definition"] for policy in others)
        if ours and is_fold and ours["priority"] == _safe_priority(ours, others):
            lowered[ours.key] = _at(ours, LOWEST_PRIORITY)
    return {**live, **lowered}


def _at(policy: Resource, priority: int) -> Resource:
    return replace(policy, attributes={**policy.attributes, "priority": priority})


def _is_for_exchanges(policy: Resource) -> bool:
    return policy["apply_to"] in ("all", "exchanges")


def _safe_priority(ours: Resource, policies: Iterable[Resource]) -> int | None:
    others = list(filter(_is_for_exchanges, policies))
    any_exchange = plain_exchange(ours.key.sibling("exchange", _ANY_NAME), "direct")
    rivals = [p for p in others if not p.origin and ALTERNATE not in p["definition"]]
    highest = max((p["priority"] for p in rivals if aims_at(p, any_exchange)), default=None)
    if highest is None or highest < LOWEST_PRIORITY:
        return None
    taken = {policy["priority"] for policy in others}
    priority = next(number for number in count(int(highest) + 1) if number not in taken)
    # Those below the catch-all count too: its pattern may leave out the very exchanges that they are for.
    displaced = (policy for policy in others if policy["priority"] < priority)
    return None if any(map(_matters_to_exchanges, displaced)) else priority


def _matters_to_exchanges(policy: Resource) -> bool:
    """A key that we do not know may be a plugin's."""
    return any(
        key not in POLICY_KEYS or key.startswith("federation-") or (key == ALTERNATE and value != UNROUTABLE)
        for key, value in policy["definition"].items()
    )


def gap_in_catch(vhost: Key, resources: Resources, version: Version) -> tuple[str, str] | None:
    """What is not caught and its cure, from the exchanges and policies of one vhost."""
    ours = resources.get(vhost.sibling("policy", UNROUTABLE_POLICY))
    if ours is None:
        return f"The policy {UNROUTABLE_POLICY} is missing, so nothing is caught.", "Run apply."
    policies, generated = Policies(resources.values(), version), recognise(resources)
    beaten = {
        key.name: winner.key.name
        for key, exchange in resources.items()
        if key.kind == "exchange"
        and not (key in generated or exchange.generated_by or EXCHANGE.is_brokers_own(exchange))
        and aims_at(ours, exchange)
        and ALTERNATE not in policies.effective(exchange)
        and (winner := policies.winner(exchange))
    }
    if not beaten:
        return None
    rivals = listed(map(quoted, dict.fromkeys(beaten.values())), 3)
    message = (
        f"What {listed(map(quoted, beaten), 3)} cannot route is dropped, not caught: "
        f"the policy {rivals} outranks {UNROUTABLE_POLICY}."
    )
    cure = f"Declare that policy in the files, or add `{ALTERNATE}: {UNROUTABLE}` to it on the broker."
    return message, cure


def gaps_in_catches(declared: Declared, resources: Resources, version: Version) -> Iterator[Diagnostic]:
    catches = _catches(declared)
    after = _by_vhost(resources.values() if catches else ())
    for ours in catches:
        vhost = ours.key.vhost_key
        if gap := gap_in_catch(vhost, after[vhost], version):
            span = ours.origin.span if ours.origin else None
            yield diagnose("unroutable-not-caught", span, *gap, severity="warning")
