"""What goes beyond a team's `--scope`: a write, the reach of a pattern, or a user's tag."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from rabbit_setup._generated.ladder import Role, recognise
from rabbit_setup._kinds import KINDS, is_built_in, is_destination
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.links import link_ends
from rabbit_setup._model.diagnostic import Diagnostic, diagnose, in_file_order
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._routing.patterns import permits
from rabbit_setup._routing.policies import POLICY_KINDS, aims_at
from rabbit_setup._scope.pattern_reach import beyond
from rabbit_setup._scope.team_scope import TeamScope

_SECTIONS_BY_APPLY_TO = {"all": ("queues", "exchanges"), "exchanges": ("exchanges",)}
_Fault = tuple[tuple[str, ...], str, str]
"""The path of the field, the harm, and the team's own cure."""


def plan_beyond_scope(
    scope: TeamScope | None,
    steps: Collection[Step],
    live: Resources,
    after: Resources,
    cleanup: Iterable[Resource] = (),
) -> list[Diagnostic]:
    if scope is None:
        return []
    written = [after[step.key] for step in steps if step.after]
    deleted = [step.resource for step in steps if not step.after]
    return _Check(scope, live, after).findings(
        written, [*deleted, *(live[r.key] for r in cleanup if r.key in live)]
    )


def files_beyond_scope(
    scope: TeamScope | None, declared: Resources, changed: Collection[Key]
) -> list[Diagnostic]:
    """With no broker, these declared objects count as written. Entries that only hold others do not."""
    if scope is None:
        return []
    written = [
        resource
        for key, resource in declared.items()
        if key in changed and not (key.kind == "vhost" and scope.lists(key.name)) and not is_built_in(key)
    ]
    return _Check(scope, {}, declared).findings(written, [])


class _Check:
    def __init__(self, scope: TeamScope, before: Resources, after: Resources) -> None:
        self._scope = scope
        self._after = after
        self._states = [(resources, recognise(resources)) for resources in (before, after)]

    def findings(self, written: list[Resource], deleted: list[Resource]) -> list[Diagnostic]:
        outside = {r.key: r for r in (*written, *deleted) if not self._covers(r)}
        faults: list[tuple[Resource, _Fault]] = []
        for resource in outside.values():
            if not self._follows_from(resource, outside):
                is_kept = resource.key in self._after
                harm = "is outside the scope" if is_kept else "would be deleted, and is outside the scope"
                faults.append((resource, ((), harm, "Leave it to its team" if is_kept else "Narrow `owns`")))
        faults += [(r, fault) for r in written if r.key not in outside for fault in self._reach(r)]
        return in_file_order([self._finding(resource, fault) for resource, fault in faults])

    def _finding(self, resource: Resource, fault: _Fault) -> Diagnostic:
        (path, harm, cure), kind = fault, KINDS[resource.key.kind]
        place = f" in {quoted(resource.key.vhost)}" if kind.in_vhost else ""
        return diagnose(
            "outside-scope",
            resource.origin.at(*path) if resource.origin else None,
            f"The {kind.describe(resource)}{place} {harm}.",
            f"{cure}, or ask for a change to {quoted(self._scope.path)}.",
        )

    def _covers(self, resource: Resource) -> bool:
        key = resource.key
        if key.kind != "binding":
            return self._covers_name(key, *KINDS[key.kind].name_in_scope(resource))
        # A binding out of a ladder takes its queue's dead letters. Anyone may listen on the error fanout.
        ladders = (parts.get(source_of(resource)) for _, parts in self._states)
        ends = [destination_of(resource), *(p.queue for p in ladders if p and p.role is not Role.ERROR)]
        return all(map(self._covers_end, ends))

    def _covers_end(self, key: Key) -> bool:
        return self._covers_name(key, KINDS[key.kind].section, key.name)

    def _covers_name(self, key: Key, section: str, name: str) -> bool:
        """A part of a ladder belongs to its queue, unless it takes the place of something else."""
        if self._scope.covers(key.vhost, section, name):
            return True
        found = [parts.get(key) for resources, parts in self._states if key in resources]
        return bool(found) and all(p and self._scope.covers(key.vhost, "queues", p.queue.name) for p in found)

    def _follows_from(self, resource: Resource, outside: Resources) -> bool:
        """One finding for a vhost or a queue stands for all that comes with it."""
        key = resource.key
        holders = [parts[key].queue for _, parts in self._states if key in parts]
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

    def _reach(self, resource: Resource) -> Iterator[_Fault]:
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
            yield (
                ("tags",),
                f"has a tag that the scope does not list: {listed(unlisted)}",
                "List its other tags only",
            )
        old = resource.origin.body.get("renamed_from") if resource.origin and resource.origin.body else None
        if key.kind == "queue" and isinstance(old, str) and not self._covers_end(key.sibling("queue", old)):
            yield ("renamed_from",), f"would take over {quoted(old)}, which is outside the scope", "Remove it"
        for end in link_ends(resource):
            is_here = end.key.kind == "queue" and (end.is_local or end.key in self._after)
            if is_here and not self._covers_end(end.key):
                yield (), f"uses {end.key.address()}, which is outside the scope", "Use a queue of your own"

    def _pattern(
        self, resource: Resource, field: str, reached: list[Key], sections: Iterable[str]
    ) -> Iterator[_Fault]:
        vhost, pattern = resource.key.vhost, resource[field]
        globs = [glob for section in sections for glob in self._scope.globs(vhost, section)]
        ladders = map(LadderNames, self._scope.globs(vhost, "queues"))
        globs += [name for names in ladders for name in (names.error, names.resend)]
        if reached:
            what = listed((f"{key.kind} {quoted(key.name)}" for key in reached), 3)
        elif names := beyond(pattern, globs):
            what = f"any name like {quoted(names)}"
        else:
            return
        body = (resource.origin and resource.origin.body) or ()
        if field == "pattern" or not ("consume" in body or "publish" in body):
            cure = "Start it with ^ and your own prefix, and escape its dots"
            yield (field,), f"reaches beyond the scope with {quoted(pattern)}: {what}", cure
        else:
            yield (), f"grants {field} beyond the scope: {what}", "Consume and publish only your own"
