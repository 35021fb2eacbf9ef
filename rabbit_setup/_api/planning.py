"""Make a plan: read each cluster, draft its changes, count the queues at risk, and check for obstacles."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from rabbit_setup._apply.access import Access
from rabbit_setup._apply.census import Census
from rabbit_setup._apply.executor import vhosts_granted_soon
from rabbit_setup._apply.journal import Progress
from rabbit_setup._kinds.queue import is_quorum
from rabbit_setup._lint import check
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.reader import read_plugins
from rabbit_setup._management.session import Session
from rabbit_setup._model.diagnostic import Diagnostic, diagnose, in_file_order
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.plan import Changeset, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.destroy import draft_destruction
from rabbit_setup._plan.draft import Draft, draft_changes, with_type
from rabbit_setup._plan.hazards import Assessment
from rabbit_setup._plan.obstacles import broker_obstacles, login_obstacles, plugin_for
from rabbit_setup._plan.order import stages
from rabbit_setup._plan.sandboxed import outside_links
from rabbit_setup._plan.scope import pruned_vhosts
from rabbit_setup._plan.staleness import mark_of


def no_progress(label: str, done: int, total: int) -> None:
    """For a caller that shows none."""


@dataclass(frozen=True)
class Goal:
    prune: bool = False
    destroy: bool = False
    only: Collection[Key] | None = None
    """For destroy."""
    sandbox_ports: frozenset[int] | None = None
    """The AMQP ports, if the broker is the sandbox."""


def make_plan(
    declared: Declared, sessions: Mapping[str, Session], goal: Goal, progress: Progress = no_progress
) -> Changeset:
    if goal.prune and not any(scope.owns for scope in (declared.root_scope, *declared.scopes.values())):
        cure = "Add `owns: all`, or globs by section, to each vhost that it may delete from."
        raise RefusedError(f"--prune needs to know what the files own. {cure}")

    def plan_one(session: Session) -> tuple[Draft, Snapshot]:
        own = declared.of_connection(session.connection) if len(sessions) > 1 else declared
        return _plan_cluster(own, session, goal, progress)

    results = (
        in_parallel(plan_one, sessions.values())
        if len(sessions) > 1
        else list(map(plan_one, sessions.values()))
    )
    drafts = [draft for draft, _ in results]
    _check_are_distinct([snapshot for _, snapshot in results], goal.prune and bool(declared.root_scope.owns))
    return Changeset(
        steps=tuple(step for draft in drafts for step in draft.steps),
        unmanaged=tuple(key for draft in drafts for key in draft.unmanaged),
        cleanup=tuple(resource for draft in drafts for resource in draft.cleanup),
        not_compared={key: names for draft in drafts for key, names in draft.not_compared.items()},
        skipped={key: reason for draft in drafts for key, reason in draft.skipped.items()},
        diagnostics=tuple(in_file_order([found for draft in drafts for found in draft.diagnostics])),
        clusters={snapshot.connection: mark_of(snapshot) for _, snapshot in results},
        several_connections=declared.has_several_connections,
    )


def _check_are_distinct(snapshots: list[Snapshot], prunes_cluster: bool) -> None:
    """Two connections may be two logins on one cluster, as long as they do not manage the same things."""
    for one, other in itertools.combinations(snapshots, 2):
        if (
            one.cluster_id
            and one.cluster_id == other.cluster_id
            and (prunes_cluster or one.vhosts & other.vhosts)
        ):
            names = f"{quoted(one.connection)} and {quoted(other.connection)}"
            raise RefusedError(
                f"The connections {names} lead to one cluster, and would undo each other's work."
            )


def _plan_cluster(
    declared: Declared, session: Session, goal: Goal, progress: Progress
) -> tuple[Draft, Snapshot]:
    vhosts = {key.name for key in declared.scopes}
    snapshot = session.snapshot(vhosts)
    if goal.prune and (doomed := pruned_vhosts(declared, snapshot.resources)):
        snapshot = session.snapshot(vhosts | {key.name for key in doomed})
    if goal.destroy:
        draft = draft_destruction(declared, snapshot, goal.only)
    else:
        skipped = {} if goal.sandbox_ports is None else outside_links(declared.resources, goal.sandbox_ports)
        draft = draft_changes(declared, snapshot, skipped, prune=goal.prune)
        draft.diagnostics += _lint_against(declared, snapshot, draft.steps)
        draft.diagnostics += _without_leader(declared, snapshot, session)

    assessment = Assessment(draft.steps, snapshot)
    counted, to_prove = assessment.queues_to_count()
    with Access(session) as access:
        census = Census(access, vhosts_granted_soon(draft.steps, snapshot))
        loads = census.look(counted)
        loads |= census.prove(
            to_prove, lambda _: progress("Watching quorum queues to prove them empty", 0, 0)
        )
    steps = assessment.assessed(loads)
    draft.steps = [step for stage in stages(steps, snapshot) for step in stage.steps]
    draft.diagnostics += obstacles(session, steps, snapshot)
    draft.diagnostics += [replace(found, severity="warning") for found in login_obstacles(steps, snapshot)]
    return draft, snapshot


def obstacles(session: Session, steps: Sequence[Step], snapshot: Snapshot) -> list[Diagnostic]:
    plugins = read_plugins(session.client) if any(map(plugin_for, steps)) else None
    return broker_obstacles(steps, snapshot, plugins)


def _without_leader(declared: Declared, snapshot: Snapshot, session: Session) -> list[Diagnostic]:
    queues = [
        key for key, live in snapshot.resources.items() if is_quorum(live) and key in declared.resources
    ]
    cure = (
        "Bring its nodes back. If one was lost while the queue was being declared, it never gets a leader: "
        "destroy it with --only, and apply again."
    )
    message = "The quorum queue {} has no leader, and takes no message."
    return [
        diagnose("queue-without-leader", None, message.format(key.address()), cure, severity="warning")
        for key in session.leaderless(queues)
    ]


def _lint_against(declared: Declared, snapshot: Snapshot, steps: Sequence[Step]) -> list[Diagnostic]:
    """A fault in what the broker already has, and the plan leaves alone, stops nothing."""
    changed = {step.key for step in steps}
    untyped = [
        step
        for step in steps
        if step.key.kind == "queue" and step.after and "type" not in step.after.attributes
    ]
    typed = replace(
        declared, resources={**declared.resources, **{s.key: with_type(s, snapshot) for s in untyped}}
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
