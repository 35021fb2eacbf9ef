"""`plan --drift`. It only lists, so it needs no AMQP and no right to write."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._management.reader import closed_vhosts
from rabbit_setup._management.session import Session
from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.plan import Changeset, Drift, Unseen
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.converge import Converge, needing_a_leader
from rabbit_setup._plan.effects import outdated_copies
from rabbit_setup._plan.intent import Comparison
from rabbit_setup._plan.planner import ClusterPlan, plan_cluster
from rabbit_setup._plan.planning import on_each_cluster
from rabbit_setup._plan.strays import strays
from rabbit_setup._plan.transition import Transition


class _OnlyLook(Converge):
    """What it would take to write, such as a permission for the login, is no difference from the files."""

    def compare(self, snapshot: Snapshot) -> Comparison:
        return self.differences(snapshot)

    def findings(self, transition: Transition) -> Iterable[Diagnostic]:
        return outdated_copies(transition)


def find_drift(
    declared: Declared, sessions: Mapping[str, Session], sandbox_ports: frozenset[int] | None
) -> Changeset:
    found: dict[str, Drift] = {}

    def check(own: Declared, session: Session) -> ClusterPlan:
        plan, found[session.connection] = _check_cluster(own, session, sandbox_ports)
        return plan

    changeset = on_each_cluster(declared, sessions, check)
    drift = Drift(
        tuple(stray for name in sessions for stray in found[name].strays),
        tuple(unseen for name in sessions for unseen in found[name].unseen),
    )
    reported = {stray.resource.key for stray in drift.strays}
    return replace(
        changeset, drift=drift, unmanaged=tuple(k for k in changeset.unmanaged if k not in reported)
    )


def _check_cluster(
    declared: Declared, session: Session, sandbox_ports: frozenset[int] | None
) -> tuple[ClusterPlan, Drift]:
    vhosts = {key.name for key in declared.scopes}
    closed = closed_vhosts(session.client, session.cluster, vhosts)
    declared = replace(
        declared,
        resources={key: r for key, r in declared.resources.items() if key.vhost not in closed},
        scopes={key: scope for key, scope in declared.scopes.items() if key.vhost not in closed},
        ladders={key: ladder for key, ladder in declared.ladders.items() if key.vhost not in closed},
        root_scope=declared.root_scope.also_ignoring({"vhosts": closed}),
    )
    snapshot = session.snapshot(vhosts.difference(closed))
    leaderless = session.leaderless(needing_a_leader(declared, snapshot))
    looking = _OnlyLook(declared, sandbox_ports=sandbox_ports, leaderless=lambda: leaderless)
    plan = plan_cluster(looking, snapshot, None)
    found = strays(declared, plan.transition, plan.comparison.unmanaged)
    sections = tuple(kind.section for kind in KINDS.values() if kind.name in snapshot.unread)
    unseen = Unseen(session.connection, snapshot.cluster.login, sections, tuple(closed))
    return plan, Drift(tuple(found), (unseen,) if sections or closed else ())
