"""Which policy applies. The broker picks one for each object, and never merges them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rabbit_setup._kinds.exchange import ALTERNATE, BUILT_IN_EXCHANGES
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.resource import Attributes, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._routing import patterns
from rabbit_setup._routing.policies import POLICY_KINDS, disqualifying_keys, type_of

_MANY_POLICIES = 100


def _contests(context: Context) -> Iterator[tuple[Resource, Resource, Resource]]:
    """An object, the policy that wins it, and one that loses. In a plan, one of them is undeclared."""
    for kind in POLICY_KINDS:
        policies = context.every(kind)
        if len(policies) < 2 or (context.in_plan and all(policy.origin for policy in policies)):
            continue
        for target in context.written("queue", "exchange"):
            winner, *losers = context.policies.candidates(target, kind) or [target]
            for loser in losers:
                if not context.in_plan or bool(winner.origin) != bool(loser.origin):
                    yield target, winner, loser


def _settings_for(target: Resource, policy: Resource) -> Attributes:
    """The keys that mean something to this kind of object, and that its arguments do not set anyway."""
    is_exchange, arguments = target.key.kind == "exchange", target["arguments"]
    return {
        key: value
        for key, value in policy["definition"].items()
        if (key.startswith("federation-") or (key == ALTERNATE) == is_exchange)
        and key not in arguments
        and f"x-{key}" not in arguments
    }


def _names(targets: list[Resource]) -> str:
    return listed((quoted(target.key.name) for target in targets), 3)


@rule("policy-tie", "warning", warns_in_plan=True)
def policy_tie(context: Context) -> Iterator[Finding]:
    """Two policies of one priority match an object, and which of them applies is undefined."""
    ties: dict[tuple[Resource, Resource], list[Resource]] = defaultdict(list)
    for target, winner, loser in _contests(context):
        if winner["priority"] == loser["priority"] and _settings_for(target, winner) != _settings_for(
            target, loser
        ):
            ties[winner, loser].append(target)
    for (winner, loser), targets in ties.items():
        message = (
            f"The {named(loser)} and the {named(winner)} tie at priority {winner['priority']} "
            f"on {_names(targets)}. Only one applies, and the broker does not promise which."
        )
        ours, other = (loser, winner) if loser.origin else (winner, loser)
        cure = f"Give it another priority than {quoted(other.key.name)}, and the higher one the keys of both."
        yield Finding(ours, message, cure)


@rule("shadowed-policy", "warning", warns_in_plan=True)
def shadowed_policy(context: Context) -> Iterator[Finding]:
    """An object loses a policy's keys to a policy of higher priority."""
    losses: dict[tuple[Resource, Resource, str], list[Resource]] = defaultdict(list)
    for target, winner, loser in _contests(context):
        if winner["priority"] == loser["priority"] or not loser.origin:
            continue
        # Another value in the files is an override that someone meant.
        lost = [
            key
            for key, value in _settings_for(target, loser).items()
            if key not in winner["definition"] or (not winner.origin and winner["definition"][key] != value)
        ]
        if lost:
            losses[winner, loser, listed(lost)].append(target)
    for (winner, loser, keys), targets in losses.items():
        message = (
            f"The {named(winner)} outranks the {named(loser)}, and only one applies: "
            f"{_names(targets)} {'loses' if len(targets) == 1 else 'lose'} its {keys}."
        )
        yield Finding(loser, message, f"Repeat {keys} in {quoted(winner.key.name)}, or narrow a pattern.")


@rule("skipped-policy", "warning")
def skipped_policy(context: Context) -> Iterator[Finding]:
    """One key that a queue's type lacks makes the broker skip the whole policy for that queue."""
    skips: dict[tuple[Resource, str, str], list[Resource]] = defaultdict(list)
    for queue in context.written("queue"):
        for policy in (p for kind in POLICY_KINDS for p in context.policies.aimed_at(queue, kind)):
            if keys := disqualifying_keys(policy, queue, context.version):
                skips[policy, keys[0], type_of(queue)].append(queue)
    for (policy, key, queue_type), queues in skips.items():
        message = (
            f"A {queue_type} queue has no {key}, so the broker skips all of the {named(policy)} "
            f"for {_names(queues)}."
        )
        cure = "Remove the key, or narrow apply_to or the pattern to the queues that have it."
        yield Finding(policy, message, cure, ("definition", key))


@rule("unused-policy", "warning", needs_every_file=True)
def unused_policy(context: Context) -> Iterator[Finding]:
    """A policy matches none of the vhost's queues and exchanges."""
    if not (policies := context.written(*POLICY_KINDS)):
        return
    targets = [*context.every("queue"), *context.every("exchange")]
    built_in = (
        context.find(v.key.sibling("exchange", n)) for v in context.every("vhost") for n in BUILT_IN_EXCHANGES
    )
    used = {
        policy.key
        for target in (*targets, *filter(None, built_in))
        for kind in POLICY_KINDS
        for policy in context.policies.aimed_at(target, kind)
    }
    # Where the files declare no such objects, applications or other files do.
    populated = {(t.key.vhost_key, t.key.kind) for t in context.written("queue", "exchange")}
    for policy in policies:
        kind = "exchange" if policy["apply_to"] == "exchanges" else "queue"
        is_readable = patterns.compiled(policy["pattern"]) is not None
        if policy.key not in used and is_readable and (policy.key.vhost_key, kind) in populated:
            message = f"The {named(policy)} matches nothing that is declared, so it may have no effect."
            yield Finding(policy, message, "Check its pattern and apply_to.", ("pattern",))


@rule("too-many-policies", "warning")
def too_many_policies(context: Context) -> Iterator[Finding]:
    """A vhost has so many policies that each change to one takes the broker a long time."""
    for vhost, count in Counter(policy.key.vhost_key for policy in context.every("policy")).items():
        if count > _MANY_POLICIES:
            message = (
                f"The vhost {quoted(vhost.name)} has {count:,} policies. "
                "Each write of one matches every queue against all of them, which can take minutes."
            )
            cure = (
                "Share policies through patterns. Use arguments, not dead_letter_via: policy, where you can."
            )
            yield Finding(context.resources[vhost], message, cure, ("policies",))
