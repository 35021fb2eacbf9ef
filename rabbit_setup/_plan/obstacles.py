"""What would make the broker refuse a change, or make it reach further than the plan says."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from rabbit_setup._generated.holding import FIREHOSE, Holding
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import source_of
from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES, CONSISTENT_HASH, LOCAL_RANDOM
from rabbit_setup._kinds.providers import is_protected, is_providers
from rabbit_setup._kinds.vhost import PROTECTED
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.plan import PlannedStep, Step
from rabbit_setup._model.resource import Key, Resource, join_name, secrets_in
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import closest, listed, quoted
from rabbit_setup._plan import rights
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.transition import Transition, resources_after
from rabbit_setup._plan.undeclared import belongs_to_login
from rabbit_setup._routing import limits
from rabbit_setup._routing.patterns import compiled, matches


def _error(rule: str, step: Step, message: str, cure: str) -> Diagnostic:
    origin = step.resource.origin
    return diagnose(rule, origin.span if origin else None, message, cure)


def _what(step: Step) -> str:
    return f"the {KINDS[step.key.kind].describe(step.resource)}"


def plugin_for(step: Step) -> str | None:
    return KINDS[step.key.kind].plugin_for(step.after) if step.after else None


def outlives_deletion(resource: Resource, snapshot: Snapshot) -> bool:
    """False for what every vhost comes with, which is no reason to keep one."""
    key = resource.key
    is_built_in = key.kind == "exchange" and (key.name in BUILT_IN_EXCHANGES or key.name.startswith("amq."))
    is_logins = key.kind == "permission" and belongs_to_login(key, snapshot.cluster.login)
    return not (is_built_in or is_logins or is_providers(resource))


def broker_obstacles(
    transition: Transition, moves: Sequence[PlannedStep], plugins: Collection[str] | None
) -> list[Diagnostic]:
    """Those that stand whoever applies the plan. `plugins` is None if the broker does not say."""
    found = [
        obstacle for step in transition.steps for obstacle in _of_step(step, transition.snapshot, plugins)
    ]
    return [
        *found,
        *_cascades(transition),
        *_overfull(transition, moves),
        *_unfit_bindings(transition, {step.key for step in moves}),
        *_queue_limits(transition, {step.key for step in moves}),
        *_missing_ends(transition),
        *_locked(transition, moves),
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
    is_owned = step.before and KINDS[step.key.kind].is_brokers_own(step.before)
    # Files may take over what a provider made, unless it is locked.
    if step.before and step.after and is_owned and not is_providers(step.before):
        message = f"The broker or one of its clients owns {_what(step)}, so it cannot be changed."
        yield _error("not-changeable", step, message, "Declare it as it is, or use another name.")
    if step.action == "delete" and step.resource.attributes.get(PROTECTED):
        cure = f"To delete it, first apply files that declare it with `{PROTECTED}: false`."
        yield _error(
            "not-changeable", step, f"The vhost {quoted(step.key.name)} is protected from deletion.", cure
        )


def _locked(transition: Transition, moves: Sequence[PlannedStep]) -> Iterator[Diagnostic]:
    """What the management API refuses to every login."""
    is_locked = transition.snapshot.cluster.locks_operator_policies
    unlock = "have the provider set management.restrictions.operator_policy_changes.disabled to false"
    for step in transition.steps:
        # Its limits have an endpoint of their own, which is not locked.
        is_user = step.key.kind == "user" and (
            not step.after or any(f.path[0] != "limits" for f in step.fields)
        )
        if is_user and step.before and is_providers(step.before) and is_protected(step.before):
            message = f"The management API may not change {_what(step)}, which has the tag protected."
            yield _error("not-changeable", step, message, "Declare it as it is, or leave it out.")
        if is_locked and step.key.kind == "operator_policy":
            message = f"This broker locks operator policies, so {_what(step)} cannot be written."
            yield _error("not-changeable", step, message, f"Make it a policy, leave it out, or {unlock}.")
    for step in moves if is_locked else ():
        holding, policies = Holding(step.key), transition.after.policies
        if any(shield.key.kind == "operator_policy" for shield in holding.shields(policies)):
            names = listed(quoted(policy.key.name) for policy in holding.threats(policies, "operator_policy"))
            message = (
                f"The operator policy {names} could drop messages from the holding queues of {_what(step)}, "
                "and this broker locks operator policies, so none can shield them."
            )
            cure = (
                f"Give the new queue another name, have {MOVE_PREFIX}* left out of that policy, or {unlock}."
            )
            yield _error("not-changeable", step, message, cure)


def _cascades(transition: Transition) -> Iterator[Diagnostic]:
    for step in (step for step in transition.steps if step.action == "delete"):
        others = [
            r.key.address()
            for r in transition.dependents.of(step.key)
            if transition.stays(r.key) and outlives_deletion(r, transition.snapshot)
        ]
        if others:
            message = (
                f"Deleting {_what(step)} would also delete what this run does not own: {listed(others, 3)}."
            )
            yield _error(
                "cascade-outside-scope", step, message, "Remove those first, own them too, or keep it."
            )


def _missing_ends(transition: Transition) -> Iterator[Diagnostic]:
    """An exchange that another run deleted, and has not put back, cannot be bound to."""
    live = transition.snapshot.resources
    absent = {
        key for key in transition.snapshot.replacements if live[key].is_absent
    } - transition.by_key.keys()
    for step in transition.steps if absent else ():
        for end in absent.intersection(KINDS[step.key.kind].needs(step.after) if step.after else ()):
            message = f"A replacement of {end.address()} is under way, and {_what(step)} needs it."
            yield _error("unfinished-replacement", step, message, "First apply the files that declare it.")


def _overfull(transition: Transition, moves: Sequence[PlannedStep]) -> Iterator[Diagnostic]:
    for step in moves:
        settings, ready = transition.after.settings(step.key), step.counts and step.counts.exactly_ready
        # Once the new queue stands, its consumers make room for the rest.
        if (
            must_delete_first(step)
            and limits.refuses_when_full(settings)
            and ready
            and ready > settings.get("max-length", ready)
        ):
            message = (
                f"The new {quoted(step.key.name)} refuses more than {settings['max-length']:,} messages."
            )
            cure = f"It holds {ready:,}. Let consumers drain it first, or raise the limit."
            yield _error("queue-too-full", step, message, cure)


def _unfit_bindings(transition: Transition, moved: Collection[Key]) -> Iterator[Diagnostic]:
    """The bindings that a replacement could not put back as they are."""
    for step in (step for step in transition.steps if step.action == "replace"):
        for binding in transition.dependents.bindings(step.key):
            is_source = source_of(binding) == step.key
            fault = _binding_fault(binding, step.resource["type"] if is_source else None)
            if step.key in moved and transition.after.type_of(source_of(binding)) == LOCAL_RANDOM:
                message = (
                    f"{quoted(binding['source'])} takes only classic queues, so it cannot feed the "
                    f"queue that holds the messages while {_what(step)} is replaced."
                )
                yield _error("not-changeable", step, message, "Remove that binding until it is replaced.")
            if fault and transition.stays(binding.key) and not binding.facts.get("internal"):
                message = f"Replacing {_what(step)} cannot restore {binding.key.address()}: {fault}."
                yield _error(
                    "not-changeable", step, message, "Remove that binding first, or prune it in this run."
                )


def _binding_fault(binding: Resource, new_type: str | None) -> str | None:
    arguments = binding["arguments"]
    if new_type == CONSISTENT_HASH and not binding["routing_key"].isdecimal():
        return "the new type takes only a number as the key"
    if new_type == "headers" and arguments.get("x-match", "all") not in (
        "all",
        "any",
        "all-with-x",
        "any-with-x",
    ):
        return "the new type refuses its x-match"
    return None


def _queue_limits(transition: Transition, moved: Collection[Key]) -> Iterator[Diagnostic]:
    """A move needs a lock and three holding queues, and queues are created before any is deleted."""
    steps, snapshot = transition.steps, transition.snapshot
    extra: Counter[Key] = Counter()
    for step in steps:
        if step.key.kind == "queue":
            is_new_move = step.key in moved and not step.resumes
            extra[step.key.vhost_key] += 4 if is_new_move else step.before is None
    # The lock under which the vhost's tracing is switched.
    extra.update({key.vhost_key for key in moved})
    after = (
        resources_after(snapshot.resources, [step for step in steps if step.key in extra]) if extra else {}
    )
    limited = {
        key: after[key].attributes.get("limits", {}).get("max-queues", -1) for key in +extra if key in after
    }
    for vhost, limit in limited.items():
        live = (key for key in snapshot.resources if key.kind == "queue" and key.vhost == vhost.name)
        if limit >= 0 and (peak := sum(1 for _ in live) + extra[vhost]) > limit:
            message = f"{quoted(vhost.name)} allows {limit:,} queues, and this plan needs {peak:,} at once."
            yield diagnose("queue-limit", None, message, "Raise max-queues, or prune first.")


def login_obstacles(transition: Transition, moves: Sequence[PlannedStep]) -> list[Diagnostic]:
    """Those that another login or environment may not have. They stop an apply, but not a plan."""
    steps = transition.steps
    return [
        *_missing_tags(transition, moves),
        *_missing_permissions(steps, transition.snapshot),
        *_missing_topic_permissions(transition),
        *_unset_secrets(steps),
    ]


def _missing_tags(transition: Transition, moves: Sequence[PlannedStep]) -> Iterator[Diagnostic]:
    cluster, steps = transition.snapshot.cluster, transition.steps
    needs = [(step, KINDS[step.key.kind].write_tag, "change") for step in steps]
    for move in moves:
        action = "keep policies off the holding queues of"
        shields = Holding(move.key).shields(transition.after.policies)
        needs += [(move, KINDS[shield.key.kind].write_tag, action) for shield in shields]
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


def _may_bind(binding: Resource, transition: Transition) -> bool:
    """By the login's topic permission. Apply writes one before it binds, and deletes one only afterwards."""
    login, vhost = transition.snapshot.cluster.login, binding.key.vhost
    key = binding.key.sibling("topic_permission", join_name(login, binding["source"]))
    permission = transition.after.resources.get(key) or transition.snapshot.resources.get(key)
    if not permission or transition.after.type_of(source_of(binding)) != "topic":
        return True
    pattern = permission["read"].replace("{username}", login).replace("{vhost}", vhost) or "^$"
    return not compiled(pattern) or matches(pattern, binding["routing_key"])


def _missing_topic_permissions(transition: Transition) -> Iterator[Diagnostic]:
    """Unbinding takes the same right, and a replacement binds again."""
    bindings = [
        step.resource for step in transition.steps if step.key.kind == "binding" and not step.goes_with
    ]
    for step in (step for step in transition.steps if step.action == "replace"):
        bindings += (b for b in transition.dependents.bindings(step.key) if not b.facts.get("internal"))
    refused: dict[Key, set[str]] = defaultdict(set)
    for binding in (binding for binding in bindings if not _may_bind(binding, transition)):
        refused[source_of(binding)].add(quoted(binding["routing_key"]))
    for exchange, keys in refused.items():
        message = (
            f"The topic permission of {quoted(transition.snapshot.cluster.login)} on {quoted(exchange.name)} "
            f"in {quoted(exchange.vhost)} lacks read on {listed(sorted(keys), 3)}."
        )
        yield diagnose("missing-rights", None, message, "Widen it, or apply with another login.")


def why_firehose_is_closed(vhost: Key, transition: Transition) -> str | None:
    """By the login's topic permission. Completes "…, since", and names the cure."""
    binding = Holding(vhost.sibling("queue", "")).catch_binding
    if _may_bind(binding, transition):
        return None
    return (
        f"the topic permission of {quoted(transition.snapshot.cluster.login)} on {FIREHOSE} does not cover "
        f"the key {quoted(binding['routing_key'])}; add that to its read pattern"
    )


def _unset_secrets(steps: Sequence[Step]) -> Iterator[Diagnostic]:
    for step in steps:
        if step.after and any(secrets_in(step.after.attributes)):
            requests = KINDS[step.key.kind].write(step.after, step.before)
            if unset := [name for r in requests for secret in secrets_in(r.body) for name in secret.unset]:
                message = f"Writing {_what(step)} needs {listed(unset)}, which is not set."
                yield _error("unset-variable", step, message, "Set it in the environment or with --var.")
