"""What a plan changes in the settings that are in force on an object, beyond the object's own fields."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from rabbit_setup._generated.ladder import recognise
from rabbit_setup._generated.roles import Role
from rabbit_setup._generated.shorthands import carried_over
from rabbit_setup._kinds import KINDS, is_destination
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.names import DEAD_LETTER_POLICY_PREFIX
from rabbit_setup._model.plan import Effect, Field
from rabbit_setup._model.resource import Attributes, Key, Resource, same
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing.deaths import CRASH_SAFE, DEAD_LETTER_EXCHANGE, delivery_limit
from rabbit_setup._routing.policies import POLICY_KINDS
from rabbit_setup._routing.router import Router


def effects_by_step(transition: Transition, declared: Collection[Key]) -> dict[Key, list[Effect]]:
    """The effects that each step has on the queues and exchanges that exist and stay."""
    vhosts = {step.key.vhost_key for step in transition.steps if step.key.kind in POLICY_KINDS}
    replaced = {step.key for step in transition.steps if step.action == "replace"}
    effects: dict[Key, list[Effect]] = defaultdict(list)
    for key, resource in transition.snapshot.resources.items() if vhosts or replaced else ():
        is_affected = key in replaced or (is_destination(key) and key.vhost_key in vhosts)
        if is_affected and transition.stays(key) and not KINDS[key.kind].is_brokers_own(resource):
            for field in _differences(key, transition):
                effects[_cause(key, field, transition)].append(Effect(key, field, key in declared))
    return effects


def _differences(key: Key, transition: Transition) -> Iterator[Field]:
    before, after = (_in_force(key, router) for router in (transition.before, transition.after))
    own_fields = transition.by_key[key].fields if key in transition.by_key else ()
    shown = [(field.path[-1].removeprefix("x-"), field.before, field.after) for field in own_fields]
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        if not same(old, new) and (name, old, new) not in shown:
            yield Field((name,), old, new)


def _in_force(key: Key, router: Router) -> Attributes:
    """A policy for both queues and exchanges has keys that mean something to only one of the two."""
    settings = {
        name: value
        for name, value in router.settings(key).items()
        if name.startswith("federation-") or (name == ALTERNATE) == (key.kind == "exchange")
    }
    if key.kind == "queue" and (limit := delivery_limit(router, key)) is not None:
        settings.setdefault("delivery-limit", limit)  # the broker's own default
    return settings


def _cause(key: Key, field: Field, transition: Transition) -> Key:
    """The changed policy that gives the setting or gave it, else the object, else its changed policy."""
    winners = [
        policy
        for router in (transition.after, transition.before)
        for kind in POLICY_KINDS
        if (policy := router.policies.winner(router.resources[key], kind)) and policy.key in transition.by_key
    ]
    with_key = [policy for policy in winners if field.path[0] in policy["definition"]]
    if with_key:
        return with_key[0].key
    return key if key in transition.by_key else winners[0].key


def outdated_copies(transition: Transition) -> Iterator[Diagnostic]:
    """`dead_letter_via: policy` copies the policy that it displaces, which other files may change."""
    live = transition.snapshot.resources
    if not any(key.kind == "policy" and key.name.startswith(DEAD_LETTER_POLICY_PREFIX) for key in live):
        return
    after = transition.after
    policies = {key: resource for key, resource in after.resources.items() if key.kind == "policy"}
    outdated: dict[tuple[str, str], list[Key]] = defaultdict(list)
    for key, (queue, role) in recognise(policies).items():
        ranked = after.policies.candidates(after.resources[queue]) if queue in after.resources else []
        if role is Role.POLICY and ranked and ranked[0].key == key:
            original = ranked[1] if ranked[1:] else None
            if names := _differing_keys(ranked[0], original):
                source = f"the policy {quoted(original.key.name)}" if original else "a policy that is gone"
                outdated[source, listed(names)].append(queue)
    for (source, keys), queues in outdated.items():
        message = (
            f"With dead_letter_via: policy, {listed(quoted(queue.name) for queue in queues)} in vhost "
            f"{quoted(queues[0].vhost)} follows a copy of {source}, and the copy differs in {keys}."
        )
        cure = "Apply the files that declare the queue, together with the policy as it is now."
        yield diagnose("outdated-policy-copy", None, message, cure, severity="warning")


def _differing_keys(copy: Resource, original: Resource | None) -> list[str]:
    ours, theirs = copy["definition"], carried_over(original)
    names = (ours.keys() | theirs.keys()) - {DEAD_LETTER_EXCHANGE, *CRASH_SAFE}
    return sorted(name for name in names if not same(ours.get(name), theirs.get(name)))
