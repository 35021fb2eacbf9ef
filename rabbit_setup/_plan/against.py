"""The changes between two versions of the files. With no broker to count on, each hazard is a possibility."""

from collections.abc import Iterator
from dataclasses import replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._model import plan
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import Changeset, Hazard, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import NEWEST
from rabbit_setup._plan import limits
from rabbit_setup._plan.diff import compare, deletion
from rabbit_setup._plan.draft import finish_deletions
from rabbit_setup._plan.ladders import is_error_part, is_way_back
from rabbit_setup._routing.messages import examples, has_wildcard, route_message
from rabbit_setup._routing.patterns import permits
from rabbit_setup._routing.policies import POLICY_KINDS, type_of
from rabbit_setup._routing.router import Router
from rabbit_setup._routing.stranded import stranded_message


def plan_against(old: Declared, new: Declared) -> Changeset:
    """What an apply with --prune would do to a broker that equals the old files."""
    deletions, cleanup = [], []
    for resource in (r for key, r in old.resources.items() if key not in new.resources):
        owner = resource.generated_by
        if owner and owner.kind == "queue" and owner in new.resources and not is_error_part(resource, owner):
            # A retired step stays, with its way back, until its messages have left.
            if resource.key.kind in ("queue", "exchange"):
                cleanup.append(resource)
                continue
            if resource.key.kind == "binding" and is_way_back(resource, owner):
                continue
        deletions.append(replace(deletion(resource), part_of=owner, notes=_unless_owned(resource, new)))
    queues = [queue.key for queue in old.of_kind("queue") if not queue.generated_by]
    steps = [*compare(new.resources, old.resources), *finish_deletions(deletions, queues)]
    outlook = _Outlook(old, new, {step.key for step in steps})
    return Changeset(
        steps=tuple(map(outlook.assessed, steps)),
        cleanup=tuple(cleanup),
        diagnostics=tuple(outlook.lost_routes()),
        several_connections=old.has_several_connections or new.has_several_connections,
    )


def _unless_owned(resource: Resource, new: Declared) -> tuple[str, ...]:
    kind = KINDS[resource.key.kind]
    scope = new.scopes.get(resource.key.vhost_key) if kind.in_vhost else new.root_scope
    if resource.generated_by or scope is None or scope.covers(*kind.name_in_scope(resource)):
        return ()
    return ("`owns` does not cover it, so apply leaves it on the broker even with --prune.",)


class _Outlook:
    def __init__(self, old: Declared, new: Declared, changed: set[Key]) -> None:
        version = new.rabbitmq or NEWEST
        self._old = old
        self._before, self._after = Router(old.resources, version), Router(new.resources, version)
        self._squeezed: dict[Key, list[str]] = {}
        for queue in old.of_kind("queue") if any(key.kind in POLICY_KINDS for key in changed) else ():
            sides = (self._after.policies, self._before.policies)
            winners = (side.winner(queue, kind) for side in sides for kind in POLICY_KINDS)
            cause = next((winner.key for winner in winners if winner and winner.key in changed), None)
            if cause and (keys := self._tightened(queue.key)):
                self._squeezed.setdefault(cause, []).append(f"{listed(keys)} on {quoted(queue.key.name)}")

    def _tightened(self, queue: Key) -> list[str]:
        stays = queue in self._after.resources
        return limits.tightened(self._before.settings(queue), self._after.settings(queue)) if stays else []

    def assessed(self, step: Step) -> Step:
        hazards = tuple(Hazard(*found) for found in self._hazards(step)) if step.before else ()
        if squeezed := self._squeezed.get(step.key):
            hazards += (
                Hazard(plan.LOSES_MESSAGES, f"messages may go at once through {listed(squeezed, 3)}"),
            )
        notes = () if hazards else tuple(self._no_longer_reached(step))
        return replace(step, hazards=hazards + step.hazards, notes=notes + step.notes)

    def _hazards(self, step: Step) -> Iterator[tuple[str, str]]:
        assert step.before
        match step.key.kind, step.action:
            case "queue", "delete":
                yield plan.LOSES_MESSAGES, "if it holds messages"
                if not step.part_of:
                    yield plan.DROPS_CONSUMERS, "if it has consumers"
            case "queue", "replace" if type_of(step.before) == STREAM or step.before["auto_delete"]:
                yield (
                    plan.LOSES_MESSAGES,
                    "the messages of a stream or an auto-delete queue cannot be carried over",
                )
            case "queue", "replace":
                yield plan.MOVES_MESSAGES, "messages are carried over; some may arrive twice or out of order"
                if keys := self._tightened(step.key):
                    yield plan.LOSES_MESSAGES, f"the new {listed(keys)} may discard what it holds"
            case "exchange", "delete" if not step.part_of:
                yield plan.INTERRUPTS_PUBLISHERS, "publishing to it will fail"
            case "exchange", "replace":
                yield plan.INTERRUPTS_PUBLISHERS, "for a moment, publishing to it fails or reaches no queue"
                staying = (b for b in self._before.bindings_from(step.key) if b.key in self._after.resources)
                if lost := [b for b in staying if stranded_message(b, self._before, self._after)]:
                    yield plan.INTERRUPTS_PUBLISHERS, f"{listed(map(_key_of, lost))} will reach no queue"
            case "binding", "delete" if not step.part_of:
                if stranded_message(step.before, self._before, self._after):
                    yield plan.INTERRUPTS_PUBLISHERS, f"{_key_of(step.before)} will reach no queue"
            case "user" | "permission" | "topic_permission", "delete":
                yield plan.REVOKES_ACCESS, "it is deleted"
            case "user" | "permission", "update":
                if taken := self._lost_access(step.before, step.resource):
                    yield plan.REVOKES_ACCESS, f"it loses {listed(taken, 3)}"

    def _lost_access(self, before: Resource, after: Resource) -> list[str]:
        if before.key.kind == "user":
            tags = before.attributes.get("tags", ())
            return [f"the tag {tag}" for tag in tags if tag not in after.attributes.get("tags", tags)]
        here = (
            key
            for key in self._after.resources
            if key.kind in ("queue", "exchange") and key.vhost == before.key.vhost
        )
        names = sorted({key.name for key in here if key in self._before.resources})
        return [
            f"{right} on {quoted(name)}"
            for right in before.attributes
            for name in (names if before[right] != after[right] else ())
            if permits(before[right], name) and not permits(after[right], name)
        ]

    def _no_longer_reached(self, step: Step) -> Iterator[str]:
        """For a removed binding whose key other queues still get."""
        if (step.key.kind, step.action) != ("binding", "delete") or step.part_of or step.goes_with:
            return
        binding, queue = step.resource, destination_of(step.resource)
        messages = examples(binding, self._before.type_of(source_of(binding)))
        if queue.kind == "queue" and any(queue not in self._after.reachable(message) for message in messages):
            yield f"{quoted(queue.name)} no longer gets {_key_of(binding)}."

    def lost_routes(self) -> Iterator[Diagnostic]:
        """The keys under the old `routes` are what applications really publish."""
        for vhost in self._old.of_kind("vhost"):
            for route in self._old.setting(vhost.key, "routes", ()):
                message = route_message(vhost.key, route)
                lost = set(self._before.trace(message).queues) - set(self._after.reachable(message))
                if lost:
                    harm = (
                        f"The key {quoted(message.routing_key)} on {quoted(route['exchange'])} "
                        f"no longer reaches {listed(quoted(queue.name) for queue in sorted(lost))}."
                    )
                    yield diagnose(
                        "lost-route", None, harm, "Make sure that this is meant.", severity="warning"
                    )


def _key_of(binding: Resource) -> str:
    if has_wildcard(binding["routing_key"]):
        return f"some keys that match {quoted(binding['routing_key'])}"
    if binding["routing_key"]:
        return f"the key {quoted(binding['routing_key'])}"
    return f"what went to {quoted(binding['destination'])}"
