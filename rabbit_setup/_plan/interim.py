"""A policy that changes together with the type of a queue that it governs.

One key that a queue's type does not know makes the broker skip the whole policy. The old queue would then
discard what is rejected, until it is replaced or for good if it comes back. So such keys wait.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from rabbit_setup._model.plan import INTERRUPTS_CONSUMERS, LOSES_MESSAGES, Hazard, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing.policies import POLICY_KINDS, Policies, aims_at, disqualifying_keys

_DEAD_LETTERS = "dead-letter-exchange"


class Interim(NamedTuple):
    policy: Resource
    """Without the keys that wait."""
    until: list[Key]
    """The queues that they wait for."""


def _old_queue(step: Step, transition: Transition) -> Resource:
    marker = transition.snapshot.replacements.get(step.key)
    assert step.before
    return marker.was if marker else step.before


def interim_policies(transition: Transition) -> dict[Key, Interim]:
    found: dict[Key, Interim] = {}
    for step in transition.steps:
        if (step.key.kind, step.action) != ("queue", "replace"):
            continue
        old = _old_queue(step, transition)
        for winner in filter(None, (transition.before.policies.winner(old, kind) for kind in POLICY_KINDS)):
            new = transition.by_key[winner.key].after if winner.key in transition.by_key else None
            if new and aims_at(new, old) and (keys := disqualifying_keys(new, old, transition.version)):
                policy, until = found.get(new.key) or Interim(new, [])
                definition = {key: value for key, value in policy["definition"].items() if key not in keys}
                policy = replace(policy, attributes={**policy.attributes, "definition": definition})
                until.append(step.key)
                # The broker takes no empty definition.
                found[new.key] = Interim(policy if definition else winner, until)
    return found


def policies_meanwhile(transition: Transition) -> Policies:
    """Those in force while queues are replaced."""
    written = {s.key: s.after for s in transition.steps if s.after and s.key.kind in POLICY_KINDS}
    interim = {key: each.policy for key, each in interim_policies(transition).items()}
    return Policies({**transition.snapshot.resources, **written, **interim}.values(), transition.version)


def hazards(step: Step, transition: Transition, meanwhile: Policies) -> Iterator[Hazard]:
    """For a policy that turns away from the old queue altogether, as by its `apply_to`."""
    old = _old_queue(step, transition)
    is_meant = all(_DEAD_LETTERS in side.settings(step.key) for side in (transition.before, transition.after))
    if is_meant and _DEAD_LETTERS not in meanwhile.effective(old):
        reason = "its policy leaves the old queue first, which then discards what consumers reject"
        yield Hazard(
            LOSES_MESSAGES, f"{reason}; keep that policy until a later apply", only_with=INTERRUPTS_CONSUMERS
        )
