"""Whether the broker would still accept what an application declares: the hazard `breaks-redeclare`.

Most frameworks declare their queues at every connect. A declaration that differs from the queue gets 406.
"""

import json
from collections.abc import Iterator, Mapping, Sequence

from rabbit_setup._frameworks import messenger
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.queue import CLASSIC, QUEUE, QUORUM, type_by_default
from rabbit_setup._kinds.settings import POLICY_KEYS, RELAXED_ARGUMENTS, checked_argument
from rabbit_setup._model.clients import Client, named
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.plan import (
    BREAKS_REDECLARE,
    INTERRUPTS_CONSUMERS,
    LOSES_MESSAGES,
    Declaration,
    Field,
    Hazard,
    Step,
)
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import Since
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.facts import Applications
from rabbit_setup._plan.intent import Remarks
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing.deaths import is_wait_queue
from rabbit_setup._routing.patterns import compiled, exactly, permits
from rabbit_setup._routing.policies import type_of

SWAPPED_TOGETHER = 100
"""How many queues a run replaces at the same time."""


def note_declarers(transition: Transition, declared: Declared, remarks: Mapping[Key, Remarks]) -> None:
    """Add what only the files know: who declares each object, and which are undeclared."""
    for step in transition.steps:
        if step.action == "replace" and declared.is_apps(step.key):
            remarks[step.key].app_declares = (
                "with its type" if declared.names_type(step.key) else "with no type"
            )
        elif step.key.kind == "vhost" and step.action == "update":
            remarks[step.key].hazards += _of_new_default(step.key, transition, declared)
            remarks[step.key].hazards += _of_expiring_queues(step.key, transition, declared)


def _of_expiring_queues(vhost: Key, transition: Transition, declared: Declared) -> Iterator[Hazard]:
    """Applications keep a wait queue alive by declaring it, which works only for a classic queue."""
    old, new = transition.default_types(vhost)
    if new != QUORUM or old == new:
        return
    harm = "declaring a quorum queue does not renew its x-expires, so from now on"
    live = {resource.key: resource for resource in transition.dependents.of(vhost)}
    own = (queue for queue in declared.of_kind("queue") if queue.key.vhost_key == vhost)
    if any(map(messenger.owns, own)) or messenger.recognise(live):
        reason = (
            f"{harm} Messenger's delay queues vanish with retries in them. {messenger.KEEP_DELAYS_CLASSIC}"
        )
        yield Hazard(LOSES_MESSAGES, reason.removesuffix("."))
    elif expiring := [
        quoted(key.name)
        for key in live
        if key.kind == "queue" and (key not in declared.resources or declared.is_apps(key))
        if type_of(live[key]) == CLASSIC and type_by_default(live[key].attributes, new) == new
        if "expires" in transition.before.settings(key) and is_wait_queue(transition.before, key)
    ]:
        reason = (
            f"{harm} {listed(expiring)} can vanish with messages; have the application declare it as classic"
        )
        yield Hazard(LOSES_MESSAGES, reason)


def _of_new_default(vhost: Key, transition: Transition, declared: Declared) -> Iterator[Hazard]:
    old, new = transition.default_types(vhost)
    staying = (
        r for r in transition.dependents.of(vhost) if r.key.kind == "queue" and transition.stays(r.key)
    )
    refused = [
        quoted(queue.key.name)
        for queue in (staying if old != new else ())
        if (queue.key not in declared.resources or declared.is_apps(queue.key))
        and not QUEUE.is_brokers_own(queue)
        and type_of(transition.after.resources[queue.key]) == old != type_by_default(queue.attributes, new)
    ]
    harm = "an application that declares one with no type will be refused"
    if refused:
        yield Hazard(
            BREAKS_REDECLARE, f"its default type becomes {new}, but {listed(refused)} will stay {old}: {harm}"
        )
    elif old != new and transition.snapshot.is_from_files:
        yield Hazard(BREAKS_REDECLARE, f"it may have {old} queues that the files do not declare: {harm}")


class OldDeclaration:
    """What an application declared before a step, and may go on declaring."""

    def __init__(
        self, step: Step, app_declares: Declaration | None, transition: Transition, applications: Applications
    ) -> None:
        self._step, self._app_declares, self._transition = step, app_declares, transition
        self._clients = applications.in_vhost(step.key)
        self._refusal = ""
        """The fields for which it would be refused. Empty if it would be accepted."""
        if step.action == "replace" and must_delete_first(step):
            fields = _compared(step, app_declares, transition, applications)
            self._refusal = listed(dict.fromkeys(_name(difference) for difference in fields))

    def hazards(self, consumers: int | None) -> Iterator[Hazard]:
        """`consumers` are those that the queue may be swapped under."""
        if not (refusal := self._refusal):
            return
        step = self._step
        clients = [consumer.client for consumer in self._clients.of(step.key.name)]
        if self._app_declares:
            who = _who_may_configure(step.key, clients or self._clients.connected, self._transition)
            now = f"; connected now: {named(who)}" if who else ""
            yield Hazard(
                BREAKS_REDECLARE, f"its application's old declaration will be refused for {refusal}{now}"
            )
        elif consumers != 0 and not step.part_of:
            who = _who_may_configure(step.key, clients, self._transition)
            if who or consumers is None or len(clients) < consumers:
                whose = f"its consumers ({named(who)})" if who else "its consumers"
                reason = (
                    f"if it is swapped under {whose} and they declare it, they will be refused for {refusal}"
                )
                yield Hazard(BREAKS_REDECLARE, reason, only_with=INTERRUPTS_CONSUMERS)

    def notes(self) -> Iterator[str]:
        step = self._step
        if not self._refusal or step.part_of:
            return
        if not self._app_declares:
            who = _who_may_configure(step.key, self._clients.connected, self._transition)
            users = listed(dict.fromkeys(quoted(client.user) for client in who))
            may = f" Connected users that may declare it: {users}." if users else ""
            yield (
                f"An application that declares it as before will be refused for {self._refusal}.{may} "
                "If one does, mark it `declared_by: app`."
            )
        yield from _by_policy_instead(step)


def _name(difference: Field) -> str:
    return difference.path[1] if difference.path[1:] else f"its {difference.path[0]}"


def _is_checked(difference: Field, step: Step, transition: Transition) -> bool:
    """The broker compares only the arguments that it defines."""
    if difference.path[0] != "arguments":
        return True
    name = difference.path[1]
    return (
        name == ALTERNATE if step.key.kind == "exchange" else bool(checked_argument(name, transition.version))
    )


def becomes_quorum(step: Step) -> bool:
    old = step.before
    return bool(
        old
        and step.after
        and step.key.kind == "queue"
        and (type_of(old), type_of(step.after)) == (CLASSIC, QUORUM)
    )


def _compared(
    step: Step, app_declares: Declaration | None, transition: Transition, applications: Applications
) -> list[Field]:
    """The differences that the broker would hold against the old declaration.

    It does not show whether a client names the type. Only the files can say that it does not.
    """
    fields = [difference for difference in step.fields if _is_checked(difference, step, transition)]
    if step.key.kind != "queue":
        return fields
    default = transition.default_types(step.key.vhost_key)[1]
    # Relaxed checks are for a declaration as `classic`. Where no default is set, older brokers do not fill
    # that in.
    has_default = transition.after.resources[step.key.vhost_key].attributes.get("default_queue_type")
    fills_in = has_default or transition.version >= Since.TYPE_FILLED_IN
    is_relaxed = applications.has_relaxed_checks and becomes_quorum(step) and fills_in
    if is_relaxed and default == CLASSIC:
        return [difference for difference in fields if _name(difference) in RELAXED_ARGUMENTS]
    # With a quorum default, a declaration with no type is one as quorum, and is checked in full.
    if is_relaxed or (app_declares == "with no type" and type_of(step.resource) == default):
        return [difference for difference in fields if difference.path != ("type",)]
    return fields


def _who_may_configure(key: Key, clients: Sequence[Client], transition: Transition) -> list[Client]:
    """Where the login may not read permissions, anyone may."""

    def may(client: Client) -> bool:
        permission = transition.snapshot.resources.get(key.sibling("permission", client.user))
        pattern = permission["configure"] if permission else ".*"
        return compiled(pattern) is None or permits(pattern, key.name)

    return list(filter(may, clients))


def _by_policy_instead(step: Step) -> Iterator[str]:
    """A policy can add a setting, but cannot overrule or remove an argument, nor change the type."""
    added = {f.path[1].removeprefix("x-"): f.after for f in step.fields if f.path[1:] and f.before is None}
    if added.get("dead-letter-exchange") == LadderNames(step.key.name).dead:
        yield (
            "It needs no replacement if it keeps its present type and gets `dead_letter_via: policy`. "
            "If an application declares it, add `declared_by: app` instead."
        )
    elif len(added) == len(step.fields) and added.keys() <= POLICY_KEYS.keys():
        policy = {"pattern": exactly([step.key.name]), "apply_to": f"{step.key.kind}s", "definition": added}
        yield f"A policy would need no replacement. In place of the arguments, add {json.dumps(policy)}."


def notes_on_order(vhost: Key, transition: Transition, moves: Sequence[Step]) -> Iterator[str]:
    if swaps := swaps_to_new_default(vhost, transition, moves):
        yield "The default type changes just before the first queue is swapped, and not earlier."
        if len(swaps) > 1:
            yield (
                "From then until its own swap, which waits for its consumers to finish, a client that "
                f"declares one of these with no type is refused: {listed(quoted(s.key.name) for s in swaps)}."
            )
        if later := [quoted(step.key.name) for step in swaps[SWAPPED_TOGETHER:]]:
            yield f"{SWAPPED_TOGETHER} queues are swapped at a time, so these wait longest: {listed(later)}."


def swaps_to_new_default(vhost: Key, transition: Transition, moves: Sequence[Step]) -> list[Step]:
    """Those of the moved queues that take their vhost's new default type in this run."""
    old, new = transition.default_types(vhost)
    here = (step for step in moves if old != new and step.key.vhost_key == vhost)
    return [step for step in here if must_delete_first(step) and step.resource.attributes.get("type") == new]
