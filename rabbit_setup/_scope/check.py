"""What goes beyond a team's `--scope`: a write, a pattern, a tag, or an effect on others' messages."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from rabbit_setup._generated.parts import recognise
from rabbit_setup._generated.roles import Role
from rabbit_setup._kinds import KINDS, is_built_in, is_destination
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._model.diagnostic import Diagnostic, diagnose, in_file_order
from rabbit_setup._model.names import ChainNames, LadderNames
from rabbit_setup._model.plan import Rename, Step
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import EVERY_SECTION, Declared
from rabbit_setup._model.version import NEWEST
from rabbit_setup._routing.patterns import permits
from rabbit_setup._routing.policies import POLICY_KINDS, aims_at
from rabbit_setup._routing.router import Router
from rabbit_setup._scope.message_flow import Fault, MessageFlow
from rabbit_setup._scope.pattern_reach import beyond, glob_beyond
from rabbit_setup._scope.team_scope import TeamScope

_SECTIONS_BY_APPLY_TO = {"all": ("queues", "exchanges"), "exchanges": ("exchanges",)}


def plan_beyond_scope(
    scope: TeamScope,
    steps: Collection[Step],
    before: Router,
    after: Router,
    cleanup: Iterable[Resource],
    renames: Iterable[Rename],
) -> list[Diagnostic]:
    live = before.resources
    written = [after.resources[step.key] for step in steps if step.after]
    deleted = [step.resource for step in steps if not step.after]
    deleted += [live[r.key] for r in cleanup if r.key in live]
    moves = [(step.renames, step.key) for step in steps if step.renames] + [(r.old, r.new) for r in renames]
    return _Check(scope, before, after).findings(written, deleted, moves)


def files_beyond_scope(
    scope: TeamScope | None, declared: Declared, changed: Collection[Key], earlier: Resources | None = None
) -> list[Diagnostic]:
    """With no broker, these declared objects count as written. Entries that only hold others do not."""
    if scope is None:
        return []
    written = [
        resource
        for key, resource in declared.resources.items()
        if key in changed and not (key.kind == "vhost" and scope.lists(key.name)) and not is_built_in(key)
    ]
    version = declared.rabbitmq or NEWEST
    check = _Check(scope, Router(earlier or {}, version), Router(declared.resources, version))
    return [*check.findings(written, [], []), *_owned_beyond(scope, declared)]


def _owned_beyond(scope: TeamScope, declared: Declared) -> Iterator[Diagnostic]:
    """With no broker to list what --prune would delete, `owns` stands for it."""
    for vhost, claim in [(None, declared.root_scope), *declared.scopes.items()]:
        if vhost and not scope.lists(vhost.name):
            continue
        for section, globs in claim.owns.items():
            allowed = scope.globs(vhost.name if vhost else "", section)
            if not vhost and section == "vhosts":
                allowed = [glob for glob, entry in scope.vhosts.items() if EVERY_SECTION in entry]
            if wide := [quoted(glob) for glob in globs if glob_beyond(glob, allowed)]:
                origin = declared.resources[vhost].origin if vhost and vhost in declared.resources else None
                what = "everything" if section == EVERY_SECTION else f"the {section} {listed(wide)}"
                yield diagnose(
                    "outside-scope",
                    origin.at("owns") if origin else None,
                    "`owns` lets --prune delete "
                    f"{what}{f' in {quoted(vhost.name)}' if vhost else ''}, beyond the scope.",
                    f"Narrow `owns`, or ask for a change to {quoted(scope.path)}.",
                )


class _Check:
    def __init__(self, scope: TeamScope, before: Router, after: Router) -> None:
        self._scope, self._version = scope, after.version
        self._before, self._after = before.resources, after.resources
        self._states = [(resources, recognise(resources)) for resources in (self._before, self._after)]
        self._flows = [MessageFlow(scope, router, self._covers_end) for router in (before, after)]

    def findings(
        self, written: list[Resource], deleted: list[Resource], renames: list[tuple[Key, Key]]
    ) -> list[Diagnostic]:
        outside = {r.key: r for r in (*written, *deleted) if not self._covers(r)}
        faults: list[tuple[Resource, Fault]] = []
        for resource in outside.values():
            if not self._follows_from(resource, outside):
                is_kept = resource.key in self._after
                harm = "is outside the scope" if is_kept else "would be deleted, and is outside the scope"
                faults.append(
                    (resource, Fault((), harm, "Leave it to its team" if is_kept else "Narrow `owns`"))
                )
        faults += [(r, fault) for r in written if r.key not in outside for fault in self._reach(r)]
        faults += [(r, fault) for r, fault in self._effects(written, deleted) if r.key not in outside]
        for old, new in renames:
            queue = self._after.get(new) or Resource(new, {})
            faults += [(queue, _taking_over(key)) for key in (old, new) if not self._covers_end(key)]
        distinct = {(resource.key, fault): resource for resource, fault in faults}
        return in_file_order([self._finding(resource, fault) for (_, fault), resource in distinct.items()])

    def _effects(self, written: list[Resource], deleted: list[Resource]) -> Iterator[tuple[Resource, Fault]]:
        before, after = self._flows
        yield from ((r, fault) for r in written for fault in after.of_written(r))
        retyped = [
            r for r in written if r.key.kind == "exchange" and self._before.get(r.key, r)["type"] != r["type"]
        ]
        for resource in (r for r in (*deleted, *retyped) if is_destination(r.key)):
            yield from ((resource, fault) for fault in before.of_removed(resource.key))
        # A policy or a binding can turn a queue against others with no write to the queue itself.
        touched = {resource.key.vhost_key for resource in (*written, *deleted)}
        states = [(self._after, after), *self._halfway()]
        for key, queue in {**self._before, **self._after}.items():
            if key.kind == "queue" and key.vhost_key in touched and self._covers_end(key):
                yield from ((queue, fault) for fault in self._new_faults(key, states))

    def _halfway(self) -> Iterator[tuple[Resources, MessageFlow]]:
        """Apply creates first, then replaces queues, and deletes last. It can stop at each point."""
        undeleted = {**self._before, **self._after}
        unreplaced = undeleted | {key: old for key, old in self._before.items() if key.kind == "queue"}
        for state in (unreplaced, undeleted) if self._before else ():
            yield state, MessageFlow(self._scope, Router(state, self._version), self._covers_end)

    def _new_faults(self, queue: Key, states: list[tuple[Resources, MessageFlow]]) -> Iterator[Fault]:
        known = set(self._flows[0].of_queue(self._before[queue])) if queue in self._before else set()
        for state, flow in states:
            faults = [f for f in flow.of_queue(state[queue]) if f not in known] if queue in state else []
            known.update(faults)
            cure = "Make the change in two runs, first taking away and then adding"
            for fault in faults:
                yield fault if state is self._after else Fault((), f"{fault.harm}, during the change", cure)

    def _finding(self, resource: Resource, fault: Fault) -> Diagnostic:
        (path, harm, cure, severity), kind = fault, KINDS[resource.key.kind]
        place = f" in {quoted(resource.key.vhost)}" if kind.in_vhost else ""
        return diagnose(
            "outside-scope",
            resource.origin.at(*path) if resource.origin else None,
            f"The {kind.describe(resource)}{place} {harm}.",
            f"{cure}, or ask for a change to {quoted(self._scope.path)}.",
            severity=severity,
        )

    def _covers(self, resource: Resource) -> bool:
        key = resource.key
        if key.kind != "binding":
            return self._covers_name(key, *KINDS[key.kind].name_in_scope(resource))
        # A binding out of a ladder takes its queue's dead letters. Anyone may listen on the error fanout.
        ladders = (parts.get(source_of(resource)) for _, parts in self._states)
        ends = [destination_of(resource), *(p.owner for p in ladders if p and p.role is not Role.ERROR)]
        return all(map(self._covers_end, ends))

    def _covers_end(self, key: Key) -> bool:
        return self._covers_name(key, KINDS[key.kind].section, key.name)

    def _covers_name(self, key: Key, section: str, name: str) -> bool:
        """A part of a ladder or a chain belongs to its owner, unless it takes the place of something else."""
        if self._scope.covers(key.vhost, section, name):
            return True
        found = [parts.get(key) for resources, parts in self._states if key in resources]
        return bool(found) and all(
            p and self._scope.covers(key.vhost, KINDS[p.owner.kind].section, p.owner.name) for p in found
        )

    def _follows_from(self, resource: Resource, outside: Resources) -> bool:
        """One finding for a vhost or a queue stands for all that comes with it."""
        key = resource.key
        holders = [parts[key].owner for _, parts in self._states if key in parts]
        holders += [destination_of(resource)] if key.kind == "binding" else []
        holders += [key.vhost_key] if key.kind != "vhost" and not self._scope.lists(key.vhost) else []
        return any(holder in outside for holder in holders)

    @cached_property
    def _foreign(self) -> dict[Key, list[Resource]]:
        """The queues and exchanges outside the scope, by vhost."""
        found = defaultdict(list)
        for key, resource in self._after.items():
            if is_destination(key) and not self._covers_end(key):
                found[key.vhost_key].append(resource)
        return found

    def _reach(self, resource: Resource) -> Iterator[Fault]:
        key = resource.key
        if key.kind in POLICY_KINDS:
            reached = [other.key for other in self._foreign[key.vhost_key] if aims_at(resource, other)]
            sections = _SECTIONS_BY_APPLY_TO.get(resource["apply_to"], ("queues",))
            yield from self._pattern(resource, "pattern", reached, sections)
        elif key.kind == "permission":
            for right in filter(resource.attributes.get, KINDS[key.kind].pattern_fields):
                reached = [
                    other.key
                    for other in self._foreign[key.vhost_key]
                    if permits(resource[right], other.key.name)
                    and not self._scope.covers(key.vhost, f"may_{right}", other.key.name or "amq.default")
                ]
                yield from self._pattern(resource, right, reached, ("queues", "exchanges", f"may_{right}"))
        tags = resource.attributes.get("tags", ()) if key.kind == "user" else ()
        if unlisted := [quoted(tag) for tag in tags if not self._scope.covers("", "tags", tag)]:
            yield Fault(
                ("tags",),
                f"has a tag that the scope does not list: {listed(unlisted)}",
                "List its other tags only",
            )
        body = resource.origin.body if key.kind == "queue" and resource.origin else None
        for field in ("renamed_from", "error_queue"):
            name = body.get(field) if body else None
            if isinstance(name, str) and not self._covers_end(key.sibling("queue", name)):
                yield _taking_over(key.sibling("queue", name), field)

    def _pattern(
        self, resource: Resource, field: str, reached: list[Key], sections: Iterable[str]
    ) -> Iterator[Fault]:
        vhost, pattern = resource.key.vhost, resource[field]
        globs = [glob for section in sections for glob in self._scope.globs(vhost, section)]
        ladders = map(LadderNames, self._scope.globs(vhost, "queues"))
        globs += [name for names in ladders for name in (names.error, names.resend)]
        globs += [ChainNames(glob).gate for glob in self._scope.globs(vhost, "exchanges")]
        if reached:
            what = listed((f"{key.kind} {quoted(key.name)}" for key in reached), 3)
        elif names := beyond(pattern, globs):
            what = f"any name like {quoted(names)}"
        else:
            return
        body = (resource.origin and resource.origin.body) or ()
        if field == "pattern" or not ("consume" in body or "publish" in body):
            cure = "Start it with ^ and your own prefix, and escape its dots"
            yield Fault((field,), f"reaches beyond the scope with {quoted(pattern)}: {what}", cure)
        else:
            yield Fault((), f"grants {field} beyond the scope: {what}", "Consume and publish only your own")


def _taking_over(queue: Key, field: str = "renamed_from") -> Fault:
    return Fault(
        (field,), f"would take over {quoted(queue.name)}, which is outside the scope", f"Remove {field}"
    )
