"""The intent of `plan` and `apply`: make a cluster equal the files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from rabbit_setup._generated.holding import TRACE_RECORD, traced_vhosts
from rabbit_setup._generated.unroutable import above_catch_alls, gaps_in_catches
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.queue import CLASSIC, QUORUM, is_quorum, type_by_default
from rabbit_setup._lint import check
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Key, Resource, Resources, secrets_in
from rabbit_setup._model.snapshot import Marker, Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.diff import step_for
from rabbit_setup._plan.effects import outdated_copies
from rabbit_setup._plan.intent import Comparison, Intent
from rabbit_setup._plan.renames import changes_with_renames, loose_ends, pending_renames
from rabbit_setup._plan.rights import add_own_grants, unreadable
from rabbit_setup._plan.transition import Transition
from rabbit_setup._plan.undeclared import note_mass_deletion, sort_undeclared, with_riders


@dataclass
class Converge(Intent):
    declared: Declared
    """This cluster's objects only."""
    prune: bool = False
    sandbox_ports: frozenset[int] | None = None
    """The AMQP ports, if the broker is the sandbox."""
    leaderless: Callable[[], Sequence[Key]] = lambda: ()
    """Waits for the broker to say which of `needing_a_leader` have none."""

    def compare(self, snapshot: Snapshot) -> Comparison:
        comparison = self.differences(snapshot)
        add_own_grants(comparison, snapshot)
        comparison.diagnostics[:0] = unreadable(self.declared, snapshot)
        comparison.diagnostics += _unseen_shovels(snapshot, comparison.steps)
        comparison.diagnostics += _lint_against(
            comparison.declared or self.declared, snapshot, comparison.steps
        )
        return comparison

    def findings(self, transition: Transition) -> Iterable[Diagnostic]:
        yield from gaps_in_catches(self.declared, transition.after.resources, transition.version)
        yield from outdated_copies(transition)

    def differences(self, snapshot: Snapshot) -> Comparison:
        """Without what it would take to write them."""
        live, markers = snapshot.resources, snapshot.replacements
        declared, ports = above_catch_alls(self.declared, live), self.sandbox_ports
        skipped = {} if ports is None else _outside_links(declared.resources, ports)
        wanted = {
            key: r
            for key, r in declared.resources.items()
            if key not in skipped and key.kind not in snapshot.unread
        }
        renames = pending_renames(declared, snapshot)
        changes = [
            step for step in changes_with_renames(wanted, renames, snapshot) if step.key not in markers
        ]
        undeclared = sort_undeclared(declared, snapshot, prune=self.prune)
        # Messages in a retired wait queue return only once its own replacement is finished.
        resumed = {
            p.key: Resource(p.key, p.attributes) for p in undeclared.cleanup if p.key in markers
        } | wanted
        steps = [
            *changes,
            *(
                _resumption(resumed[key], live[key], marker)
                for key, marker in markers.items()
                if key in resumed
            ),
            *undeclared.draining,
            *with_riders(undeclared.deletions),
        ]
        unset = {
            key: _unset_variables(r)
            for key, r in wanted.items()
            if key in live and KINDS[key.kind].holds_secrets
        }
        stale_marks, loose_renames = loose_ends(declared, snapshot)
        traced = [vhost for vhost in traced_vhosts(live) if vhost in declared.scopes]
        is_over = set(traced) - {key.vhost_key for key in markers}
        stale_marks += [live[vhost.sibling("exchange", TRACE_RECORD)] for vhost in sorted(is_over)]
        comparison = Comparison(
            steps,
            declared=declared,
            unmanaged=undeclared.unmanaged,
            cleanup=[*undeclared.cleanup, *stale_marks],
            renames=renames,
            not_compared={key: names for key, names in unset.items() if names},
            skipped=skipped,
            diagnostics=[
                *_left_unfinished(markers.keys() - resumed.keys()),
                *loose_renames,
                *map(_left_traced, traced),
                *_classic_by_default(steps, declared),
                *_not_crash_safe(declared, live),
                *_nothing_declared(declared),
                *_without_leader(self.leaderless()),
            ],
        )
        for step in changes:
            if _is_quorum_by_ladder(step, declared):
                note = "With retry or error_queue a queue is quorum; `type: classic` keeps it classic."
                comparison.remarks[step.key].notes.append(note)
        note_mass_deletion(undeclared.deletions, undeclared.owned_queues, comparison.remarks)
        return comparison


def _unset_variables(resource: Resource) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for secret in secrets_in(resource.attributes) for name in secret.unset))


def _resumption(wanted: Resource, live: Resource, marker: Marker) -> Step:
    difference = step_for(wanted, live) or step_for(wanted, marker.was)
    fields = difference.fields if difference else ()
    return Step("replace", wanted.key, live, wanted, fields, part_of=wanted.generated_by, resumes=True)


def _with_type(step: Step, snapshot: Snapshot) -> Resource:
    """A queue whose type the files leave open, with the type that it will get."""
    queue, vhost = step.resource, snapshot.resources.get(step.key.vhost_key)
    default = (vhost and vhost["default_queue_type"]) or snapshot.cluster.default_queue_type
    queue_type = step.before["type"] if step.before else type_by_default(queue.attributes, default)
    return replace(queue, attributes={"type": queue_type, **queue.attributes})


def _is_quorum_by_ladder(step: Step, declared: Declared) -> bool:
    is_implied = step.key in declared.ladders and not (
        declared.names_type(step.key) or declared.is_apps(step.key)
    )
    return bool(is_implied and step.before and step.before["type"] == CLASSIC != step.resource["type"])


def _classic_by_default(steps: Iterable[Step], declared: Declared) -> Iterable[Diagnostic]:
    """An export has `default_queue_type: classic` even where nobody asked for it."""
    for step in steps:
        ladder = declared.ladders.get(step.key) if step.after else None
        if (
            ladder
            and not declared.is_apps(step.key)
            and not declared.names_type(step.key)
            and step.resource["type"] == CLASSIC
        ):
            message = (
                f"{quoted(step.key.name)} will be classic, by the vhost's default_queue_type, "
                "and a classic queue can lose a rejected message in a crash of the broker."
            )
            cure = "Set type: quorum on the queue, or type: classic if that is meant."
            if type_by_default(step.resource.attributes, QUORUM) == QUORUM:
                yield diagnose("classic-by-default", ladder.origin.span, message, cure, severity="warning")


def _not_crash_safe(declared: Declared, live: Resources) -> Iterable[Diagnostic]:
    """A policy for at-least-once would skip a classic queue, so it needs a type in the files."""
    for key, ladder in declared.ladders.items():
        if "type" not in declared.resources[key].attributes and key in live and is_quorum(live[key]):
            message = f"{quoted(key.name)} is quorum, but with no type given, a crash can lose its retries."
            cure = "Give it the type that its application sends, or give the vhost its default_queue_type."
            yield diagnose("type-left-open", ladder.origin.span, message, cure, severity="warning")


def _left_unfinished(keys: Iterable[Key]) -> Iterable[Diagnostic]:
    for key in keys:
        message = f"A replacement of {key.address()} is under way, and these files do not declare it."
        cure = "Apply the files that do, which finishes it. Until then it is left alone."
        yield diagnose("unfinished-replacement", None, message, cure, severity="warning")


def _left_traced(vhost: Key) -> Diagnostic:
    message = (
        f"A replacement has left the vhost {quoted(vhost.name)} traced, "
        "and may collect copies of its messages."
    )
    cure = "An apply that runs to its end stops that."
    return diagnose("left-traced", None, message, cure, severity="warning")


def _nothing_declared(declared: Declared) -> Iterable[Diagnostic]:
    if not declared.resources:
        cure = "Check that they are the right files, and whole."
        yield diagnose("nothing-declared", None, "The files declare nothing.", cure, severity="warning")


def _unseen_shovels(snapshot: Snapshot, steps: list[Step]) -> Iterable[Diagnostic]:
    if "parameter" in snapshot.unread and any((s.action, s.key.kind) == ("delete", "queue") for s in steps):
        message = (
            f"{quoted(snapshot.cluster.login)} may not read shovels, so a pruned queue may be a shovel's."
        )
        cure = "List such queues under ignore, or use a login with the policymaker tag."
        yield diagnose("missing-rights", None, message, cure, severity="warning")


def _lint_against(declared: Declared, snapshot: Snapshot, steps: Sequence[Step]) -> list[Diagnostic]:
    """A fault in what the broker already has, and the plan leaves alone, stops nothing."""
    changed = {step.key for step in steps}
    untyped = [
        step
        for step in steps
        if step.key.kind == "queue" and step.after and "type" not in step.after.attributes
    ]
    typed = replace(
        declared, resources={**declared.resources, **{s.key: _with_type(s, snapshot) for s in untyped}}
    )
    staying = {
        key: r
        for key, r in snapshot.resources.items()
        if key not in declared.resources and key not in changed
    }
    return [
        replace(found, severity="warning")
        if found._subjects and changed.isdisjoint(found._subjects)
        else found
        for found in check(typed, snapshot.cluster.version, staying)
    ]


def _outside_links(resources: Resources, amqp_ports: frozenset[int]) -> dict[Key, str]:
    """The shovels and federation upstreams with a URI that is not known to lead into the sandbox."""
    return {
        key: "it points outside the sandbox"
        for key, resource in resources.items()
        if key.kind == "parameter"
        and KINDS[key.kind].plugin_for(resource)
        and not all(_is_inside(s.value, amqp_ports) for s in secrets_in(resource.attributes) if s.is_uri)
    }


def _is_inside(uri: str | None, ports: frozenset[int]) -> bool:
    try:
        parts = urlsplit(uri or "")
        host, port = parts.hostname, parts.port
    except ValueError:
        return False
    if parts.scheme != "amqp" or "@" in parts.path + parts.query + parts.fragment:
        return False
    # A URI with no host at all means the broker itself.
    return (host, port) == (None, None) or (host in ("127.0.0.1", "localhost") and port in ports)


def needing_a_leader(declared: Declared, snapshot: Snapshot) -> list[Key]:
    return [
        key
        for key, live in snapshot.resources.items()
        if is_quorum(live) and key in declared.resources and key not in snapshot.replacements
    ]


def _without_leader(queues: Sequence[Key]) -> list[Diagnostic]:
    cure = (
        "Bring its nodes back. If one was lost while the queue was being declared, it never gets a leader: "
        "destroy it with --only, and apply again."
    )
    message = "The quorum queue {} has no leader, and takes no message."
    return [
        diagnose("queue-without-leader", None, message.format(key.address()), cure, severity="warning")
        for key in queues
    ]
