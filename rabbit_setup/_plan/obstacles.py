"""What would make the broker refuse a change, or make it reach further than the plan says."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import source_of
from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES
from rabbit_setup._kinds.parameter import PLUGIN_OF_COMPONENT, UPSTREAM
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import MOVES_MESSAGES, Step
from rabbit_setup._model.resource import Key, Resource, secrets_in, split_name
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import closest, listed, quoted
from rabbit_setup._plan import limits, rights
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.diff import outcome
from rabbit_setup._plan.holding import Holding
from rabbit_setup._plan.scope import is_logins
from rabbit_setup._routing.policies import Policies


def _error(rule: str, step: Step, message: str, cure: str) -> Diagnostic:
    origin = step.resource.origin
    return diagnose(rule, origin.span if origin else None, message, cure)


def _what(step: Step) -> str:
    return f"the {KINDS[step.key.kind].describe(step.resource)}"


def plugin_for(step: Step) -> str | None:
    if step.after and step.key.kind == "parameter":
        return PLUGIN_OF_COMPONENT.get(split_name(step.key.name)[0])
    if step.after and any(key.startswith(UPSTREAM) for key in step.after.attributes.get("definition", ())):
        return PLUGIN_OF_COMPONENT[UPSTREAM]
    return None


def outlives_deletion(resource: Resource, snapshot: Snapshot) -> bool:
    """False for what every vhost comes with, which is no reason to keep one."""
    key = resource.key
    is_built_in = key.kind == "exchange" and (key.name in BUILT_IN_EXCHANGES or key.name.startswith("amq."))
    return not is_built_in and not (key.kind == "permission" and is_logins(key, snapshot.cluster.login))


def broker_obstacles(
    steps: Sequence[Step], snapshot: Snapshot, plugins: Collection[str] | None
) -> list[Diagnostic]:
    """Those that stand whoever applies the plan. `plugins` is None if the broker does not say."""
    found = [obstacle for step in steps for obstacle in _of_step(step, snapshot, plugins)]
    return [
        *found,
        *_cascades(steps, snapshot),
        *_overfull(steps, snapshot),
        *_unfit_bindings(steps, snapshot),
        *_queue_limits(steps, snapshot),
    ]


def _of_step(step: Step, snapshot: Snapshot, plugins: Collection[str] | None) -> Iterator[Diagnostic]:
    plugin, types = plugin_for(step), snapshot.cluster.exchange_types
    if plugin and plugins is not None and plugin not in plugins:
        message = f"The broker lacks the plugin {plugin}, which {_what(step)} needs."
        yield _error(
            "missing-plugin", step, message, f"Run `rabbitmq-plugins enable {plugin}` on every node."
        )
    if step.key.kind == "exchange" and step.after and types and step.after["type"] not in types:
        near = closest(step.after["type"].lower(), types)
        cure = (
            f"Did you mean {quoted(near)}?"
            if near
            else f"Enable its plugin, or use {listed(sorted(types), 9)}."
        )
        yield _error(
            "missing-plugin", step, f"The broker has no exchange type {quoted(step.after['type'])}.", cure
        )
    if step.before and step.after and KINDS[step.key.kind].is_brokers_own(step.before):
        message = f"The broker or one of its clients owns {_what(step)}, so it cannot be changed."
        yield _error("not-changeable", step, message, "Declare it as it is, or use another name.")
    if step.action == "delete" and step.resource.facts.get("protected"):
        cure = "Lift that with `rabbitmqctl disable_vhost_protection_from_deletion`, or declare the vhost."
        yield _error(
            "not-changeable", step, f"The vhost {quoted(step.key.name)} is protected from deletion.", cure
        )


def _cascades(steps: Sequence[Step], snapshot: Snapshot) -> Iterator[Diagnostic]:
    deletions = {step.key: step for step in steps if step.action == "delete"}
    if not deletions:
        return
    dependents = Dependents(snapshot.resources, snapshot.cluster.version)
    for key, step in deletions.items():
        others = [
            r.key.address()
            for r in dependents.of(key)
            if r.key not in deletions and outlives_deletion(r, snapshot)
        ]
        if others:
            message = (
                f"Deleting {_what(step)} would also delete what this run does not own: {listed(others, 3)}."
            )
            yield _error(
                "cascade-outside-scope", step, message, "Remove those first, own them too, or keep it."
            )


def _overfull(steps: Sequence[Step], snapshot: Snapshot) -> Iterator[Diagnostic]:
    moves = [step for step in steps if step.load and any(h.name == MOVES_MESSAGES for h in step.hazards)]
    if not moves:
        return
    after = outcome(snapshot.resources, steps)
    policies = Policies(after.values(), snapshot.cluster.version)
    for step in moves:
        settings, ready = policies.effective(after[step.key]), step.load and step.load.ready
        if limits.refuses_when_full(settings) and ready and ready > settings.get("max-length", ready):
            message = (
                f"The new {quoted(step.key.name)} refuses more than {settings['max-length']:,} messages."
            )
            cure = f"It holds {ready:,}. Let consumers drain it first, or raise the limit."
            yield _error("queue-too-full", step, message, cure)


def _unfit_bindings(steps: Sequence[Step], snapshot: Snapshot) -> Iterator[Diagnostic]:
    """The bindings that a replacement could not put back as they are."""
    replaced = [step for step in steps if step.action == "replace"]
    dependents = Dependents(snapshot.resources if replaced else {}, snapshot.cluster.version)
    doomed = {step.key for step in steps if step.action == "delete"}
    for step in replaced:
        for binding in dependents.bindings(step.key):
            is_source = source_of(binding) == step.key
            fault = _binding_fault(binding, step.resource["type"] if is_source else None)
            if fault and binding.key not in doomed and not binding.facts.get("internal"):
                message = f"Replacing {_what(step)} cannot restore {binding.key.address()}: {fault}."
                yield _error(
                    "not-changeable", step, message, "Remove that binding first, or prune it in this run."
                )


def _binding_fault(binding: Resource, new_type: str | None) -> str | None:
    arguments = binding["arguments"]
    if any(value in (None, "undefined") for value in arguments.values()):
        return "it matches on a header's mere presence, which the management API cannot write"
    if new_type == "x-consistent-hash" and not binding["routing_key"].isdecimal():
        return "the new type takes only a number as the key"
    if new_type == "headers" and arguments.get("x-match", "all") not in (
        "all",
        "any",
        "all-with-x",
        "any-with-x",
    ):
        return "the new type refuses its x-match"
    return None


def _queue_limits(steps: Sequence[Step], snapshot: Snapshot) -> Iterator[Diagnostic]:
    """A move needs a lock and two holding queues, and queues are created before any is deleted."""
    extra: Counter[Key] = Counter()
    for step in steps:
        if step.key.kind == "queue":
            is_move = any(hazard.name == MOVES_MESSAGES for hazard in step.hazards)
            extra[step.key.vhost_key] += 3 if is_move else step.action == "create"
    after = outcome(snapshot.resources, [step for step in steps if step.key in extra]) if extra else {}
    limited = {
        key: after[key].attributes.get("limits", {}).get("max-queues", -1) for key in +extra if key in after
    }
    for vhost, limit in limited.items():
        live = (key for key in snapshot.resources if key.kind == "queue" and key.vhost == vhost.name)
        if limit >= 0 and (peak := sum(1 for _ in live) + extra[vhost]) > limit:
            message = f"{quoted(vhost.name)} allows {limit:,} queues, and this plan needs {peak:,} at once."
            yield diagnose("queue-limit", None, message, "Raise max-queues, or prune first.")


def login_obstacles(steps: Sequence[Step], snapshot: Snapshot) -> list[Diagnostic]:
    """Those that another login or environment may not have. They stop an apply, but not a plan."""
    return [*_missing_tags(steps, snapshot), *_missing_permissions(steps, snapshot), *_unset_secrets(steps)]


def _missing_tags(steps: Sequence[Step], snapshot: Snapshot) -> Iterator[Diagnostic]:
    cluster = snapshot.cluster
    moves = [step for step in steps if any(hazard.name == MOVES_MESSAGES for hazard in step.hazards)]
    policies = Policies(outcome(snapshot.resources, steps).values() if moves else (), cluster.version)
    needs = [(step, KINDS[step.key.kind].write_tag, "change") for step in steps]
    for step in moves:
        action = "keep policies off the holding queues of"
        needs += [
            (step, KINDS[shield.key.kind].write_tag, action) for shield in Holding(step.key).shields(policies)
        ]
    first = {(step.key.kind, tag): (step, tag, action) for step, tag, action in reversed(needs)}
    for step, tag, action in first.values():
        if not cluster.grants(tag):
            message = f"{quoted(cluster.login)} may not {action} {_what(step)}."
            yield _error("missing-rights", step, message, f"Apply with a login that has the {tag} tag.")


def _missing_permissions(steps: Sequence[Step], snapshot: Snapshot) -> Iterator[Diagnostic]:
    """Only an administrator can read its own patterns."""
    if "permission" in snapshot.unread:
        return
    by_vhost: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        by_vhost[step.key.vhost].append(step)
    for vhost, inside in by_vhost.items():
        key = inside[0].key.sibling("permission", snapshot.cluster.login)
        change = next((step for step in inside if step.key == key and step.after), None)
        if change and rights.can_wait(change, inside, snapshot):
            continue
        patterns = change.resource.attributes if change else rights.current_patterns(key, snapshot)
        if patterns and (lacking := rights.uncovered(patterns, inside)):
            what = listed((f"{right} on {quoted(name)}" for right, name in lacking), 3)
            message = f"The permission of {quoted(key.name)} in {quoted(vhost)} lacks {what}."
            yield diagnose("missing-rights", None, message, "Widen it, or apply with another login.")


def _unset_secrets(steps: Sequence[Step]) -> Iterator[Diagnostic]:
    for step in steps:
        if step.after and any(secrets_in(step.after.attributes)):
            requests = KINDS[step.key.kind].write(step.after, step.before)
            if unset := [name for r in requests for secret in secrets_in(r.body) for name in secret.unset]:
                message = f"Writing {_what(step)} needs {listed(unset)}, which is not set."
                yield _error("unset-variable", step, message, "Set it in the environment or with --var.")
