"""Apply a plan: check every cluster first, and only then write to any."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from rabbit_setup._api.planning import no_progress, obstacles
from rabbit_setup._apply.access import Access
from rabbit_setup._apply.census import Census, shows_nothing
from rabbit_setup._apply.executor import Executor, vhosts_granted_soon
from rabbit_setup._apply.journal import Journal, Progress, UndoneError
from rabbit_setup._management.session import Session
from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.errors import BrokerError, PartialApplyError, RefusedError
from rabbit_setup._model.plan import Changeset, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import counted
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.hazards import Assessment
from rabbit_setup._plan.ladders import work_queue_of
from rabbit_setup._plan.obstacles import login_obstacles
from rabbit_setup._plan.staleness import IsUnchanged, check_is_same_cluster, refreshed

_MOST_HAZARDS_LISTED = 20


def _is_as_planned(step: Step, live: object) -> bool:
    return step.before == live


class Application:
    """A plan that has been checked against its brokers as they are now. Constructing it may refuse."""

    def __init__(
        self,
        planned: Changeset,
        sessions: Mapping[str, Session],
        resources: ExitStack,
        is_unchanged: IsUnchanged = _is_as_planned,
    ) -> None:
        _refuse_for([found for found in planned.diagnostics if found.severity == "error"])
        self._clusters: list[tuple[Access, list[Step], Snapshot]] = []
        for name, mark in planned.clusters.items():
            session = sessions[name]
            steps = [step for step in planned.steps if step.key.connection == name]
            snapshot = session.snapshot({step.key.vhost for step in steps} - {""})
            check_is_same_cluster(mark, snapshot)
            access = resources.enter_context(Access(session))
            steps = _reassessed(refreshed(steps, snapshot, is_unchanged), snapshot, access)
            _refuse_for([*obstacles(session, steps, snapshot), *login_obstacles(steps, snapshot)])
            self._clusters.append((access, steps, snapshot))
        self.changeset = replace(
            planned, steps=tuple(step for _, steps, _ in self._clusters for step in steps)
        )

    def run(self, consent: Consent, wait: float = 0, progress: Progress = no_progress) -> Journal:
        check_consent(self.changeset, consent)
        journal = Journal(len(self.changeset.steps), progress)
        executors = [Executor(*cluster, consent, journal) for cluster in self._clusters]
        try:
            for executor in executors:
                executor.prepare(wait)
        except UndoneError as error:
            raise RefusedError(f"{error} Nothing was written.") from None
        if wait:
            # Queues fill while their consumers leave.
            steps = (
                step
                for access, own, snapshot in self._clusters
                for step in _reassessed(own, snapshot, access)
            )
            check_consent(replace(self.changeset, steps=tuple(steps)), consent)
        for executor, (_, _, snapshot) in zip(executors, self._clusters, strict=True):
            try:
                executor.run(self._retired(snapshot.connection))
            except (BrokerError, KeyboardInterrupt) as error:
                journal.stopping.set()
                journal.has_written = True
                raise self._failure(journal, {snapshot.connection: str(error) or "Interrupted."}) from None
            if journal.failed:
                raise self._failure(journal, {})
        return journal

    def _retired(self, connection: str) -> list[Key]:
        """A ladder that this plan edits may still have messages on their way to the parts that it retires."""
        edited = {step.part_of or step.key for step in self.changeset.steps}
        parts = (part.key for part in self.changeset.cleanup if part.key.connection == connection)
        return [part for part in parts if part.sibling("queue", work_queue_of(part.name)) not in edited]

    def _failure(self, journal: Journal, general: dict[str, str]) -> RefusedError | PartialApplyError:
        address = self.changeset.address
        failed = {address(key): reason for key, reason in list(journal.failed.items())} | general
        if not journal.has_written:
            reasons = (f"  {where}: {reason}" for where, reason in failed.items())
            return RefusedError("\n".join(["Refused. Every object and binding is as it was.", *reasons]))
        settled = {*journal.done, *journal.failed}
        not_done = [address(step.key) for step in self.changeset.steps if step.key not in settled]
        return PartialApplyError(map(address, list(journal.done)), failed, not_done)


def _reassessed(steps: list[Step], snapshot: Snapshot, access: Access) -> list[Step]:
    """The plan's hazards stand, and new ones are added. Each delete proves its queue empty once more."""
    assessment = Assessment(steps, snapshot)
    loads = Census(access, vhosts_granted_soon(steps, snapshot)).look(assessment.queues_to_count()[0])
    return assessment.assessed(
        {k: replace(v, is_exact=True) if shows_nothing(v) else v for k, v in loads.items()}
    )


def _refuse_for(errors: list[Diagnostic]) -> None:
    if errors:
        raise RefusedError("\n".join(["The plan cannot be applied. Nothing was written.", *map(str, errors)]))


def check_consent(changeset: Changeset, consent: Consent) -> None:
    missing = consent.missing(changeset)
    if not missing:
        return
    lines = [f"  {name}: {changeset.address(step.key)}: {reason}" for step, name, reason in missing]
    if len(lines) > _MOST_HAZARDS_LISTED:
        lines[_MOST_HAZARDS_LISTED:] = [f"  and {len(lines) - _MOST_HAZARDS_LISTED:,} more"]
    flags = " ".join(consent.missing_flags(changeset))
    heading = (
        f"The plan has {counted(len(missing), 'hazard')} that you have not allowed. Nothing was written."
    )
    raise RefusedError("\n".join([heading, *lines, "To accept, add:", f"  {flags}"]))
