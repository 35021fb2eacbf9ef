"""The intent of applying a plan that was made earlier. Drift that it does not touch leaves it valid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rabbit_setup._kinds import KINDS
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.plan import Changeset, ClusterMark, Step
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._plan.diff import step_for
from rabbit_setup._plan.intent import Comparison, Intent, Remarks

IsUnchanged = Callable[[Step, Resource | None], bool]


@dataclass
class Repeat(Intent):
    planned: Changeset
    is_unchanged: IsUnchanged

    def compare(self, snapshot: Snapshot) -> Comparison:
        """Raises RefusedError if the cluster is not as the plan found it."""
        name, planned = snapshot.connection, self.planned
        _check_is_same_cluster(planned.clusters[name], snapshot)
        steps = [step for step in planned.steps if step.key.connection == name]
        _check_is_fresh(steps, snapshot, self.is_unchanged)
        return Comparison(
            [_with_live(step, snapshot.resources.get(step.key)) for step in steps],
            {s.key: Remarks([*s.hazards], [*s.notes], [*s.effects], s.app_declares, s.method) for s in steps},
            cleanup=[part for part in planned.cleanup if part.key.connection == name],
            renames=[rename for rename in planned.renames if rename.old.connection == name],
        )


def mark_of(snapshot: Snapshot) -> ClusterMark:
    return ClusterMark(snapshot.cluster.name, snapshot.cluster_id, str(snapshot.cluster.version))


def _check_is_same_cluster(planned: ClusterMark, snapshot: Snapshot) -> None:
    """Without the policymaker tag the broker gives no id, and the name is all there is."""
    now = mark_of(snapshot)
    if (planned.id != now.id) if planned.id and now.id else (planned.name != now.name):
        names = f"It was made for {quoted(planned.name)}, and this is {quoted(now.name)}."
        raise RefusedError(f"The plan is for another cluster. {names} Nothing was written.")
    if planned.rabbitmq != now.rabbitmq:
        raise RefusedError(
            f"The plan was checked for RabbitMQ {planned.rabbitmq}, not {now.rabbitmq}. Plan again."
        )


def _check_is_fresh(steps: Sequence[Step], snapshot: Snapshot, is_unchanged: IsUnchanged) -> None:
    live, markers = snapshot.resources, snapshot.replacements
    if unread := sorted({KINDS[step.key.kind].section for step in steps if step.key.kind in snapshot.unread}):
        raise RefusedError(
            f"{quoted(snapshot.cluster.login)} may not read {listed(unread)}. Nothing was written."
        )
    stale = [s.key for s in steps if not is_unchanged(s, live.get(s.key)) or s.resumes != (s.key in markers)]
    stale += [step.renames for step in steps if step.renames and step.renames not in live]
    planned = {step.key for step in steps}
    for step in steps:
        kind = KINDS[step.key.kind]
        if step.after and kind.in_vhost:
            needed = [step.key.vhost_key, *kind.must_exist_first(step.after, snapshot.cluster.version)]
            stale += [
                k for k in needed if k not in live and k not in planned and not k.name.startswith("amq.")
            ]
    if stale:
        changed = listed(dict.fromkeys(key.address() for key in stale))
        raise RefusedError(
            f"The broker has changed since the plan was made: {changed}. Nothing was written; plan again."
        )


def _with_live(step: Step, live: Resource | None) -> Step:
    if step.before is live and step.fields:
        return step
    again = step_for(step.after, live) if step.after and not step.fields else None
    return replace(step, before=live, fields=again.fields if again else step.fields)
