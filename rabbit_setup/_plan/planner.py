"""The one way to plan: from an intent, a snapshot and the facts about queues, to ordered stages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from rabbit_setup._model.diagnostic import Diagnostic, in_file_order
from rabbit_setup._model.plan import Changeset, PlannedStep, Rename
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._plan.dead_letters import DeadLetters
from rabbit_setup._plan.effects import effects_by_step
from rabbit_setup._plan.facts import Facts
from rabbit_setup._plan.hazards import assess
from rabbit_setup._plan.intent import Comparison, Intent
from rabbit_setup._plan.interim import Interim, interim_policies
from rabbit_setup._plan.order import Stage, stages
from rabbit_setup._plan.redeclare import note_declarers
from rabbit_setup._plan.shorthand_diff import shorthand_changes
from rabbit_setup._plan.staleness import mark_of
from rabbit_setup._plan.transition import Transition
from rabbit_setup._scope.check import plan_beyond_scope
from rabbit_setup._scope.team_scope import TeamScope


@dataclass(frozen=True)
class ClusterPlan:
    """All that the executor needs."""

    comparison: Comparison
    transition: Transition
    stages: Sequence[Stage[PlannedStep]]
    renames: Sequence[Rename]
    diagnostics: list[Diagnostic]
    dead_letters: DeadLetters
    caught: Collection[Key]
    """The replaced queues for which the firehose catches what is published by name."""

    @cached_property
    def steps(self) -> list[PlannedStep]:
        return [step for stage in self.stages for step in stage.steps]

    @cached_property
    def interim_policies(self) -> dict[Key, Interim]:
        return interim_policies(self.transition)

    @cached_property
    def restored(self) -> list[Resource]:
        """The bindings and topic permissions that the replacements must put back."""
        transition = self.transition
        attached = (r for s in self.steps if s.action == "replace" for r in transition.dependents.of(s.key))
        return [r for r in attached if r.key not in transition.by_key and not r.facts.get("internal")]


def plan_cluster(
    intent: Intent, snapshot: Snapshot, facts: Facts | None, scope: TeamScope | None = None
) -> ClusterPlan:
    """With no `facts` at all, the plan only lists the differences."""
    comparison = intent.compare(snapshot)
    transition, remarks = Transition(snapshot, comparison.steps), comparison.remarks
    if declared := comparison.declared:
        for key, effects in effects_by_step(transition, declared.resources).items():
            remarks[key].effects = effects
        if facts:
            note_declarers(transition, declared, remarks)
    order = stages(transition)
    planned, dead_letters, caught = assess(
        transition, [step for stage in order for step in stage.steps], remarks, facts
    )
    diagnostics = list(comparison.diagnostics)
    if scope:
        diagnostics += plan_beyond_scope(
            scope,
            transition.steps,
            transition.before,
            transition.after,
            comparison.cleanup,
            comparison.renames,
        )
    diagnostics += intent.findings(transition)
    diagnostics += facts.obstacles(transition, [planned[s.key] for s in transition.steps]) if facts else ()
    return ClusterPlan(
        comparison,
        transition,
        [Stage(s.phase, s.kind, [[planned[step.key] for step in lane] for lane in s.lanes]) for s in order],
        facts.with_users(comparison.renames, transition) if facts else comparison.renames,
        diagnostics,
        dead_letters,
        caught,
    )


def changeset_of(plans: Sequence[ClusterPlan], *, several_connections: bool) -> Changeset:
    """What is shown and saved."""
    found, snapshots = [plan.comparison for plan in plans], [plan.transition.snapshot for plan in plans]
    return Changeset(
        steps=tuple(step for plan in plans for step in plan.steps),
        unmanaged=tuple(key for each in found for key in each.unmanaged),
        cleanup=tuple(resource for each in found for resource in each.cleanup),
        renames=tuple(rename for plan in plans for rename in plan.renames),
        not_compared={key: names for each in found for key, names in each.not_compared.items()},
        skipped={key: reason for each in found for key, reason in each.skipped.items()},
        diagnostics=tuple(in_file_order([finding for plan in plans for finding in plan.diagnostics])),
        clusters={s.connection: mark_of(s) for s in snapshots if not s.is_from_files},
        several_connections=several_connections,
        shorthands={
            key: lines for plan in plans for key, lines in shorthand_changes(plan.transition).items()
        },
    )
