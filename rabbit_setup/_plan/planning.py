"""Make a plan: read each cluster, work out its changes, count the queues at risk, and check for obstacles."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rabbit_setup._generated.unroutable import above_catch_alls, gaps_in_catches
from rabbit_setup._kinds.queue import is_quorum
from rabbit_setup._lint import check
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.session import Session
from rabbit_setup._model.diagnostic import Diagnostic, diagnose, in_file_order
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.plan import Changeset, Progress, Step, no_progress
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.assessing import assess, lasting_obstacles, present_obstacles, with_users
from rabbit_setup._plan.changes import ClusterPlan, explained, plan_changes, with_type
from rabbit_setup._plan.destroy import declared_at, plan_destruction
from rabbit_setup._plan.effects import outdated_copies
from rabbit_setup._plan.order import in_order
from rabbit_setup._plan.sandboxed import outside_links
from rabbit_setup._plan.shorthand_diff import shorthand_changes
from rabbit_setup._plan.staleness import mark_of
from rabbit_setup._plan.transition import Transition
from rabbit_setup._plan.undeclared import pruned_vhosts
from rabbit_setup._scope.check import plan_beyond_scope
from rabbit_setup._scope.team_scope import TeamScope


@dataclass(frozen=True)
class Goal:
    prune: bool = False
    destroy: bool = False
    only: Collection[str] | None = None
    """For destroy: addresses. With None, it takes all that is declared."""
    sandbox_ports: frozenset[int] | None = None
    """The AMQP ports, if the broker is the sandbox."""
    scope: TeamScope | None = None


def make_plan(
    declared: Declared, sessions: Mapping[str, Session], goal: Goal, progress: Progress = no_progress
) -> Changeset:
    if goal.prune and not any(scope.owns for scope in (declared.root_scope, *declared.scopes.values())):
        cure = 'In each vhost that it may delete from, add `owns: all`, or `owns: {queues: ["orders.*"]}`.'
        raise RefusedError(f"--prune needs to know what the files own. {cure}")

    only = None if goal.only is None else declared_at(goal.only, declared)
    plan_cluster = partial(_plan_cluster, goal=goal, only=only, progress=progress)
    return on_each_cluster(declared, sessions, plan_cluster, goal.prune and bool(declared.root_scope.owns))


def on_each_cluster(
    declared: Declared,
    sessions: Mapping[str, Session],
    plan_cluster: Callable[[Declared, Session], tuple[ClusterPlan, Snapshot]],
    prunes_cluster: bool = False,
) -> Changeset:
    def plan_one(session: Session) -> tuple[ClusterPlan, Snapshot]:
        return plan_cluster(
            declared.of_connection(session.connection) if len(sessions) > 1 else declared, session
        )

    results = (
        in_parallel(plan_one, sessions.values())
        if len(sessions) > 1
        else list(map(plan_one, sessions.values()))
    )
    parts = [part for part, _ in results]
    _check_are_distinct([snapshot for _, snapshot in results], prunes_cluster)
    return Changeset(
        steps=tuple(step for part in parts for step in part.steps),
        unmanaged=tuple(key for part in parts for key in part.unmanaged),
        cleanup=tuple(resource for part in parts for resource in part.cleanup),
        renames=tuple(rename for part in parts for rename in part.renames),
        not_compared={key: names for part in parts for key, names in part.not_compared.items()},
        skipped={key: reason for part in parts for key, reason in part.skipped.items()},
        diagnostics=tuple(in_file_order([found for part in parts for found in part.diagnostics])),
        clusters={snapshot.connection: mark_of(snapshot) for _, snapshot in results},
        several_connections=declared.has_several_connections,
        shorthands={key: lines for part in parts for key, lines in part.shorthands.items()},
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
    declared: Declared, session: Session, goal: Goal, only: Collection[Key] | None, progress: Progress
) -> tuple[ClusterPlan, Snapshot]:
    vhosts = {key.name for key in declared.scopes}
    snapshot = session.snapshot(vhosts)
    if goal.prune and (doomed := pruned_vhosts(declared, snapshot.resources)):
        snapshot = session.snapshot(vhosts | {key.name for key in doomed})
    if goal.destroy:
        part = plan_destruction(declared, snapshot, only)
    else:
        skipped = {} if goal.sandbox_ports is None else outside_links(declared.resources, goal.sandbox_ports)
        declared = above_catch_alls(declared, snapshot.resources)
        part = plan_changes(declared, snapshot, skipped, prune=goal.prune)
        part.diagnostics += _lint_against(declared, snapshot, part.steps)
        part.diagnostics += without_leader(declared, snapshot, session)

    try:
        steps = explained(Transition(snapshot, part.steps), declared)
        transition = assess(session, snapshot, steps, lambda label: progress(label, 0, 0))
        part.renames = with_users(session, part.renames, transition)
    finally:
        session.close_amqp()
    part.steps = in_order(transition)
    part.shorthands = shorthand_changes(transition)
    part.diagnostics += plan_beyond_scope(
        goal.scope, transition.steps, snapshot.resources, transition.after.resources, part.cleanup
    )
    part.diagnostics += (
        () if goal.destroy else gaps_in_catches(declared, transition.after.resources, transition.version)
    )
    part.diagnostics += [*lasting_obstacles(session, transition), *outdated_copies(transition)]
    part.diagnostics += [
        replace(found, severity="warning") for found in present_obstacles(session, transition)
    ]
    return part, snapshot


def without_leader(declared: Declared, snapshot: Snapshot, session: Session) -> list[Diagnostic]:
    queues = [
        key
        for key, live in snapshot.resources.items()
        if is_quorum(live) and key in declared.resources and key not in snapshot.replacements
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
