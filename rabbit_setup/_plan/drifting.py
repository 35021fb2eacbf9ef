"""`plan --drift`. It only lists, so it needs no AMQP and no right to write."""

from collections.abc import Mapping
from dataclasses import replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._management.reader import closed_vhosts
from rabbit_setup._management.session import Session
from rabbit_setup._model.diagnostic import in_file_order
from rabbit_setup._model.plan import Changeset, Drift, Unseen
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.changes import ClusterPlan, plan_changes
from rabbit_setup._plan.drift import strays
from rabbit_setup._plan.effects import outdated_copies, with_effects
from rabbit_setup._plan.order import in_order
from rabbit_setup._plan.planning import on_each_cluster, without_leader
from rabbit_setup._plan.sandboxed import outside_links
from rabbit_setup._plan.shorthand_diff import shorthand_changes
from rabbit_setup._plan.transition import Transition


def find_drift(
    declared: Declared, sessions: Mapping[str, Session], sandbox_ports: frozenset[int] | None
) -> Changeset:
    found: dict[str, Drift] = {}

    def check(own: Declared, session: Session) -> tuple[ClusterPlan, Snapshot]:
        part, snapshot, found[session.connection] = _check_cluster(own, session, sandbox_ports)
        return part, snapshot

    changeset = on_each_cluster(declared, sessions, check)
    drift = Drift(
        tuple(stray for name in sessions for stray in found[name].strays),
        tuple(unseen for name in sessions for unseen in found[name].unseen),
    )
    return replace(changeset, drift=drift)


def _check_cluster(
    declared: Declared, session: Session, sandbox_ports: frozenset[int] | None
) -> tuple[ClusterPlan, Snapshot, Drift]:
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
    skipped = {} if sandbox_ports is None else outside_links(declared.resources, sandbox_ports)
    part = plan_changes(declared, snapshot, skipped, prune=False)
    # The permission that apply would grant its own login is no difference from the files.
    steps = [step for step in part.steps if step.action != "create" or step.key in declared.resources]
    transition = Transition(snapshot, with_effects(Transition(snapshot, steps), declared.resources))
    found = strays(declared, transition, part.unmanaged)
    reported = {stray.resource.key for stray in found}
    part.steps = in_order(transition)
    part.shorthands = shorthand_changes(transition)
    part.unmanaged = [key for key in part.unmanaged if key not in reported]
    part.diagnostics = in_file_order(
        [
            *(finding for finding in part.diagnostics if finding.rule != "missing-rights"),
            *without_leader(declared, snapshot, session),
            *outdated_copies(transition),
        ]
    )
    sections = tuple(kind.section for kind in KINDS.values() if kind.name in snapshot.unread)
    unseen = Unseen(session.connection, snapshot.cluster.login, sections, tuple(closed))
    return part, snapshot, Drift(tuple(found), (unseen,) if sections or closed else ())
