"""Plan against running brokers: read each cluster, and give it to the planner."""

import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from rabbit_setup._files.allowance import uses_beyond
from rabbit_setup._lint.rules import all_rules
from rabbit_setup._management.client import in_background, in_parallel
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.plan import Changeset, Progress, no_progress
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.broker_facts import BrokerFacts
from rabbit_setup._plan.converge import Converge, needing_a_leader
from rabbit_setup._plan.destroy import Destroy, declared_at
from rabbit_setup._plan.intent import Intent
from rabbit_setup._plan.planner import ClusterPlan, changeset_of, plan_cluster
from rabbit_setup._plan.stamps import stamp_of_files
from rabbit_setup._plan.undeclared import pruned_vhosts
from rabbit_setup._scope.team_scope import TeamScope, allowance_of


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
    if beyond := uses_beyond(allowance_of(goal.scope), declared.inputs):
        return Changeset(diagnostics=tuple(beyond))
    if goal.prune and not any(scope.owns for scope in (declared.root_scope, *declared.scopes.values())):
        cure = 'In each vhost that it may delete from, add `owns: all`, or `owns: {queues: ["orders.*"]}`.'
        raise RefusedError(f"--prune needs to know what the files own. {cure}")

    only = None if goal.only is None else declared_at(goal.only, declared)
    plan_one = partial(_plan_one, goal=goal, only=only, progress=progress)
    all_rules()  # they load now, since the broker may still be answering
    changeset = on_each_cluster(declared, sessions, plan_one, goal.prune and bool(declared.root_scope.owns))
    if not (changeset.steps or changeset.cleanup):
        return changeset
    return replace(changeset, stamp=stamp_of_files(declared, destroy=goal.destroy))


def on_each_cluster(
    declared: Declared,
    sessions: Mapping[str, Session],
    plan_one: Callable[[Declared, Session], ClusterPlan],
    prunes_cluster: bool = False,
) -> Changeset:
    targets = [session.client.target for session in sessions.values()]
    logins = (login for t in targets for login in (t.password, t.token, *t.headers.values()) if login)
    if names := declared.inputs.showing(logins):
        cure = "Use it only as a password, and not in a name, an argument or a description."
        raise RefusedError(f"The variable {min(names)} holds the login of this run. {cure}")
    if len(sessions) > 1:
        plans = in_parallel(lambda s: plan_one(declared.of_connection(s.connection), s), sessions.values())
    else:
        plans = [plan_one(declared, session) for session in sessions.values()]
    _check_are_distinct([plan.transition.snapshot for plan in plans], prunes_cluster)
    return replace(
        changeset_of(plans, several_connections=declared.has_several_connections),
        urls={name: session.client.target.url for name, session in sessions.items()},
        overridden=tuple(sorted(declared.inputs.overridden)),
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


def _plan_one(
    declared: Declared, session: Session, goal: Goal, only: Collection[Key] | None, progress: Progress
) -> ClusterPlan:
    vhosts = {key.name for key in declared.scopes}
    snapshot = session.snapshot(vhosts)
    if goal.prune and (doomed := pruned_vhosts(declared, snapshot.resources)):
        snapshot = session.snapshot(vhosts | {key.name for key in doomed})
    if goal.destroy:
        intent: Intent = Destroy(declared, only)
    else:
        leaderless = in_background(partial(session.leaderless, needing_a_leader(declared, snapshot)))
        intent = Converge(declared, goal.prune, goal.sandbox_ports, leaderless.result)
    try:
        return plan_cluster(
            intent, snapshot, BrokerFacts(session, lambda label: progress(label, 0, 0)), goal.scope
        )
    finally:
        session.close_amqp()
