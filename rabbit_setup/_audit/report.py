"""Run every rule on a broker's export and activity, and order the findings by harm."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rabbit_setup._audit import losing, stuck, unused, upgrade  # noqa: F401 - they register their rules
from rabbit_setup._audit.activity import Activity
from rabbit_setup._audit.breaking_changes import unseen_changes
from rabbit_setup._audit.context import AuditContext
from rabbit_setup._audit.cures import CAN_BECOME_QUORUM, TopologyPatch, topology_cure
from rabbit_setup._audit.stuck import unread_queues
from rabbit_setup._frameworks import messenger
from rabbit_setup._lint.registry import Rule, registered
from rabbit_setup._lint.rules import all_rules
from rabbit_setup._model.clients import named
from rabbit_setup._model.diagnostic import Severity
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import NEWEST, Since, Version
from rabbit_setup._routing.patterns import SlowPatternError


def unchecked(context: AuditContext, target: Version | None) -> Iterator[str]:
    """Each is what was not checked, and why."""
    activity = context.activity
    for reason in dict.fromkeys(clients.blind_spot for clients in activity.clients.values()):
        if reason:
            yield f"Publishers, consumers and what is unused: {reason}."
    if activity.traffic is None:
        yield (
            "Dropped messages, confirms, unused queues and unused exchanges: "
            "the broker does not count messages."
        )
    if others := [client for clients in activity.clients.values() for client in clients.uncounted]:
        yield (
            f"Drops, confirms, and unused queues and exchanges in the vhosts of {named(others)}: "
            "the broker does not count what they publish."
        )
    if silent := [k.name for k, c in activity.queues.items() if c.messages is None and not c.is_stopped]:
        names = listed(map(quoted, silent), 3)
        yield f"Backlog and use of {counted(len(silent), 'queue')} ({names}): the broker has no statistics."
    unread = list(unread_queues(context))
    if unsure := [
        k.name for k in unread if not (activity.queues[k].has_counters or context.needs_no_consumer(k))
    ]:
        names = listed(map(quoted, unsure), 3)
        yield f"The backlog of {names}: there is no consumer, but the broker does not count who polls."
    if guessed := [k.name for k in unread if context.needs_no_consumer(k) and not context.keeps_messages(k)]:
        names = listed(map(quoted, guessed), 3)
        yield f"The unread backlog of {names}: only the name suggests that these messages have failed."
    for kind, reason in dict.fromkeys((k.kind, k.detail) for k in activity.links if k.state == "unknown"):
        yield f"The state of {kind}s: {reason}."
    if not activity.cluster.grants("policymaker"):
        yield "Shovels and upstreams: to list them, the login needs the policymaker tag."
    if activity.alarms is None:
        yield "Alarms: the broker does not say."
    if activity.cluster.version < Since.LEADER_HEALTH_CHECK:
        yield f"Leaders: RabbitMQ {activity.cluster.version} shows the lack of one only if nodes are down."
    if target is None:
        yield "Readiness for an upgrade, and for quorum queues: add --rabbitmq VERSION."
        return
    if activity.feature_flags is None:
        yield "Feature flags: the broker does not show them to this login."
    if activity.cluster.version >= Since.NO_GLOBAL_PREFETCH_IN_LISTS:
        yield f"Global prefetch: RabbitMQ {activity.cluster.version} does not show it."
    if activity.deprecated_in_use is None:
        yield "Deprecated features in use: the broker does not list them."
    yield from unseen_changes(activity.cluster.version, target)
    if target > NEWEST:
        yield f"What changes after RabbitMQ {NEWEST}, the newest that this release knows."


Harm = Literal["losing", "stuck", "upgrade", "definitions", "unused"]

# The worst first. Every other rule of lint is under `definitions`.
RULES_BY_HARM: dict[Harm, tuple[str, ...]] = {
    "losing": (
        "dropping-unroutable",
        "dead-letters-lost",
        "expires-too-soon",
        "no-acknowledgements",
        "no-confirms",
    ),
    "stuck": (
        *("alarm", "no-leader", "left-traced", "unfinished-replacement", "unfinished-rename"),
        *("link-down", "no-consumer", "unlimited-prefetch"),
    ),
    "upgrade": (
        *("no-direct-upgrade", "feature-flags-off", "removed-feature", "deprecated-feature"),
        *("delayed-message-plugin", "small-frame-max", "global-prefetch", "cannot-become-quorum"),
    ),
    "definitions": ("delivery-limit-drops", "dead-letter-cycle", "fragile-error-queue", "drops-unroutable"),
    "unused": ("unused-queue", "unused-exchange", "unused-user", "unused-policy", "unused-permission"),
}
_HARM_OF = {id: harm for harm, ids in RULES_BY_HARM.items() for id in ids}
_HARMS, _IDS = list(RULES_BY_HARM), list(_HARM_OF)


class AuditFinding(NamedTuple):
    rule: str
    severity: Severity | Literal["note"]
    """A note is no fault, and never decides the exit code."""
    harm: Harm
    objects: tuple[Key, ...]
    evidence: str
    cure: str
    topology: TopologyPatch | None


@dataclass(frozen=True)
class AuditReport:
    activity: Activity
    target: Version | None
    results: list[AuditFinding]
    unchecked: list[str]

    def count(self, severity: Severity) -> int:
        return sum(result.severity == severity for result in self.results)


def report(
    declared: Declared, activity: Activity, target: Version | None, unseen: Iterable[str] = ()
) -> AuditReport:
    """`unseen` says what the export lacks."""
    gaps = list(unseen)
    today = AuditContext(declared, activity.cluster.version, activity)

    def run(rules: Iterable[Rule], context: AuditContext) -> Iterator[AuditFinding]:
        for rule in rules:
            try:
                yield from _results(rule, context, today)
            except SlowPatternError as slow:
                gaps.append(f"Rules that match patterns: {slow.harm}")

    of_upgrade = [rule for rule in registered(needs_broker=True) if _HARM_OF[rule.id] == "upgrade"]
    results = list(
        run(
            [*all_rules().values(), *(r for r in registered(needs_broker=True) if r not in of_upgrade)], today
        )
    )
    if target is not None:
        later = today if target == today.version else AuditContext(declared, target, activity)
        if later is not today:
            results = [result for result in results if result.harm != "upgrade"]
            known = {(result.rule, result.objects) for result in results}
            new = (r for r in run(all_rules().values(), later) if (r.rule, r.objects) not in known)
            results += [result._replace(harm="upgrade") for result in new]
        results += run(of_upgrade, later)
        results += _ready_for_quorum(today, results)
    gaps += unchecked(today, target)
    return AuditReport(
        activity, target, sorted(_without_repeats(results), key=_rank), list(dict.fromkeys(gaps))
    )


def _results(rule: Rule, context: AuditContext, today: AuditContext) -> Iterator[AuditFinding]:
    """A cure is for the broker as it is today."""
    harm = _HARM_OF.get(rule.id, "definitions")
    for found in rule.check(context):
        topology = topology_cure(rule.id, today, found.subjects[0]) if found.subjects else None
        severity = found.severity or rule.severity
        yield AuditFinding(rule.id, severity, harm, found.subjects, found.message, found.help, topology)


def _ready_for_quorum(context: AuditContext, results: list[AuditFinding]) -> list[AuditFinding]:
    blocked = {result.objects[0] for result in results if result.rule == "cannot-become-quorum"}
    cure = "Change its type. `plan` then says who is interrupted, and who may declare it as classic."
    return [
        AuditFinding(
            CAN_BECOME_QUORUM,
            "note",
            "upgrade",
            (key,),
            f"The queue {quoted(key.name)} can become quorum.",
            messenger.KEEP_DELAYS_CLASSIC if messenger.owns(context.resources[key]) else cure,
            topology_cure(CAN_BECOME_QUORUM, context, key),
        )
        for key in (queue.key for queue in upgrade.classic_queues(context))
        if key not in blocked
    ]


def _without_repeats(results: list[AuditFinding]) -> Iterator[AuditFinding]:
    """Leave out the warning that an exchange can drop messages, where it is reported to drop them."""
    dropping = {result.objects for result in results if result.rule == "dropping-unroutable"}
    return (r for r in results if r.rule != "drops-unroutable" or r.objects not in dropping)


def _rank(result: AuditFinding) -> tuple[int, int, int, str]:
    place = _IDS.index(result.rule) if result.rule in _HARM_OF else len(_IDS)
    return _HARMS.index(result.harm), ("error", "warning", "note").index(result.severity), place, result.rule
