"""Which policy wins for a queue or exchange, and the settings that result."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.queue import CLASSIC, QUORUM, STREAM
from rabbit_setup._kinds.settings import QUEUE_ARGUMENTS, disqualifies
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.version import Version
from rabbit_setup._routing.patterns import matches

_APPLY_TO = {CLASSIC: "classic_queues", QUORUM: "quorum_queues", STREAM: "streams"}
_LOWER_WINS = ("message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit")
_POLICY_BEATS_ARGUMENT = {
    QUORUM: ("overflow",),
    STREAM: ("max-length-bytes", "max-age", "stream-max-segment-size-bytes", "initial-cluster-size"),
}


def type_of(queue: Resource) -> str:
    """A type that the files leave open is taken as classic, the broker's usual default."""
    return str(queue.attributes.get("type", CLASSIC))


def aims_at(policy: Resource, target: Resource) -> bool:
    """Whether `apply_to` and the pattern take in the object."""
    groups = ("exchanges",) if target.key.kind == "exchange" else ("queues", _APPLY_TO.get(type_of(target)))
    return policy["apply_to"] in ("all", *groups) and matches(policy["pattern"], target.key.name)


def disqualifying_keys(policy: Resource, target: Resource, version: Version) -> list[str]:
    """The keys for which the broker skips the whole policy on this queue, without a word."""
    if target.key.kind != "queue":
        return []
    return [key for key in policy["definition"] if disqualifies(key, type_of(target), version)]


def _lower(left: Any, right: Any) -> Any:
    """A negative delivery limit means no limit. Values that are no numbers are lint's business."""
    limits = [value for value in (left, right) if isinstance(value, int) and value >= 0]
    return min(limits) if limits else right


class Policies:
    """The policies and operator policies among some resources, ready to be matched."""

    def __init__(self, resources: Iterable[Resource], version: Version) -> None:
        self.version = version
        self._ranked: dict[tuple[str, str, str], list[Resource]] = defaultdict(list)
        found = [resource for resource in resources if resource.key.kind in ("policy", "operator_policy")]
        # In a tie the last name won on every version measured, though RabbitMQ calls it undefined.
        for policy in sorted(found, key=lambda p: (p["priority"], p.key.name), reverse=True):
            self._ranked[policy.key[:3]].append(policy)

    def candidates(self, target: Resource, kind: str = "policy") -> list[Resource]:
        """The policies that could apply, the winner first."""
        return [
            policy
            for policy in self._ranked.get((target.key.connection, kind, target.key.vhost), ())
            if aims_at(policy, target) and not disqualifying_keys(policy, target, self.version)
        ]

    def winner(self, target: Resource, kind: str = "policy") -> Resource | None:
        return next(iter(self.candidates(target, kind)), None)

    def definition(self, target: Resource) -> dict[str, Any]:
        """The policy joined with the operator policy, as the broker's `effective_policy_definition`."""
        policy, operator = self.winner(target), self.winner(target, "operator_policy")
        joined = dict(policy["definition"]) if policy else {}
        for key, value in operator["definition"].items() if operator else ():
            joined[key] = _lower(joined[key], value) if key in joined and key in _LOWER_WINS else value
        return joined

    def effective(self, target: Resource) -> dict[str, Any]:
        """The settings in force once arguments are weighed against policies, by policy key."""
        settings = self.definition(target)
        arguments = target["arguments"]
        if target.key.kind == "exchange":
            return settings | ({ALTERNATE: arguments[ALTERNATE]} if ALTERNATE in arguments else {})
        for argument, value in arguments.items():
            key = argument.removeprefix("x-")
            if argument not in QUEUE_ARGUMENTS:
                continue
            if key not in settings:
                settings[key] = value
            elif key not in _POLICY_BEATS_ARGUMENT.get(type_of(target), ()):
                settings[key] = _lower(settings[key], value) if key in _LOWER_WINS else value
        return settings
