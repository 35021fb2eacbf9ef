"""Which policy wins for a queue or exchange, and the settings that result."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.queue import CLASSIC, QUORUM, STREAM
from rabbit_setup._kinds.settings import QUEUE_ARGUMENTS, disqualifies
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.version import Version
from rabbit_setup._routing.patterns import matches, matches_or_gives_up, only_match

POLICY_KINDS = ("policy", "operator_policy")
APPLY_TO = {CLASSIC: "classic_queues", QUORUM: "quorum_queues", STREAM: "streams"}
_LOWER_WINS = ("message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit")
_POLICY_BEATS_ARGUMENT = {
    QUORUM: ("overflow",),
    STREAM: ("max-length-bytes", "max-age", "stream-max-segment-size-bytes", "initial-cluster-size"),
}


def type_of(queue: Resource) -> str:
    """A type that the files leave open is taken as classic, the broker's usual default."""
    return str(queue.attributes.get("type", CLASSIC))


def _groups(target: Resource) -> tuple[str | None, ...]:
    """The values of `apply_to` that take in the object."""
    if target.key.kind == "exchange":
        return "all", "exchanges"
    return "all", "queues", APPLY_TO.get(type_of(target))


def _takes_in(policy: Resource, name: str) -> bool:
    """A slow pattern in the files raises, for lint to report. One on the broker must not stop a plan."""
    pattern = policy["pattern"]
    return matches(pattern, name) if policy.origin else matches_or_gives_up(pattern, name)


def aims_at(policy: Resource, target: Resource) -> bool:
    """Whether `apply_to` and the pattern take in the object."""
    return policy["apply_to"] in _groups(target) and _takes_in(policy, target.key.name)


def disqualifying_keys(policy: Resource, target: Resource, version: Version) -> list[str]:
    """The keys for which the broker skips the whole policy on this queue, without a word."""
    if target.key.kind != "queue":
        return []
    return [key for key in policy["definition"] if disqualifies(key, type_of(target), version)]


def _lower(left: Any, right: Any) -> Any:
    """A negative delivery limit means no limit. Values that are no numbers are lint's business."""
    limits = [value for value in (left, right) if isinstance(value, int) and value >= 0]
    return min(limits) if limits else right


class _Ranking:
    """The policies of one kind in one vhost, from the highest down."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[Resource]] = defaultdict(list)
        self._general: list[Resource] = []

    def add(self, policy: Resource) -> None:
        # A policy per queue is common, and would have every name tried against every pattern.
        name = only_match(policy["pattern"])
        (self._general if name is None else self._by_name[name]).append(policy)

    def aimed_at(self, target: Resource) -> list[Resource]:
        own = self._by_name.get(target.key.name)
        ranked = sorted([*own, *self._general], key=_rank, reverse=True) if own else self._general
        groups, name = _groups(target), target.key.name
        return [p for p in ranked if p.attributes["apply_to"] in groups and _takes_in(p, name)]


def _rank(policy: Resource) -> tuple[int, str]:
    """In a tie the last name won on every version measured, though RabbitMQ calls it undefined."""
    return policy["priority"], policy.key.name


class Policies:
    """The policies and operator policies among some resources, ready to be matched."""

    def __init__(self, resources: Iterable[Resource], version: Version) -> None:
        self.version = version
        self._rankings: dict[tuple[str, str, str], _Ranking] = defaultdict(_Ranking)
        found = [resource for resource in resources if resource.key.kind in POLICY_KINDS]
        for policy in sorted(found, key=_rank, reverse=True):
            self._rankings[policy.key[:3]].add(policy)

    def aimed_at(self, target: Resource, kind: str = "policy") -> list[Resource]:
        """The policies whose `apply_to` and pattern take in the object, the highest first."""
        ranking = self._rankings.get((target.key.connection, kind, target.key.vhost))
        return ranking.aimed_at(target) if ranking else []

    def candidates(self, target: Resource, kind: str = "policy") -> list[Resource]:
        """The policies that could apply, the winner first."""
        return [p for p in self.aimed_at(target, kind) if not disqualifying_keys(p, target, self.version)]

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
