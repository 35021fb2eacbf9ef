"""Make one cluster's steps, stage by stage. The first stage with a failure is the last."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from rabbit_setup._apply.bulk import create_in_bulk
from rabbit_setup._apply.cleanup import clean_up, remove_stale_marks
from rabbit_setup._apply.hash_bindings import refill_slot
from rabbit_setup._apply.readback import discrepancies
from rabbit_setup._apply.removal import remove_queues
from rabbit_setup._kinds import KINDS, subject_of
from rabbit_setup._kinds.binding import has_void_value
from rabbit_setup._management.failures import (
    LoginError,
    NotAllowedError,
    NotFoundError,
    RejectedError,
    UnreachableError,
)
from rabbit_setup._management.journal import PARALLEL_WRITES, Journal, RolledBackError, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import PlannedStep
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, listed
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.obstacles import outlives_deletion
from rabbit_setup._plan.order import Phase, Stage
from rabbit_setup._plan.planner import ClusterPlan
from rabbit_setup._plan.redeclare import SWAPPED_TOGETHER
from rabbit_setup._transfers.replace.replacer import Replacer

_log = logging.getLogger(__name__)


class Executor:
    def __init__(self, session: Session, plan: ClusterPlan, consent: Consent, journal: Journal) -> None:
        self._session = session
        self._client = session.client
        self._plan = plan
        self._transition = plan.transition
        self._consent = consent
        self._journal = journal
        self._replacer = Replacer(session, plan, consent, journal)
        self._renaming = None
        if plan.renames:
            # It loads pika, which most runs never need.
            from rabbit_setup._transfers.rename.renaming import Renaming

            self._renaming = Renaming(session, plan, consent, journal)

    def prepare(self, wait: float) -> None:
        """Lock the queues whose messages will move. Raises before anything lasting is written."""
        self._replacer.prepare(wait)
        if self._renaming:
            self._renaming.prepare()

    def release(self) -> None:
        self._replacer.release()
        if self._renaming:
            self._renaming.locks.release()

    def run(self, wait: float) -> None:
        """Failures are in the journal. Raises only where no one step is to blame."""
        plan, renaming = self._plan, self._renaming
        building = [stage for stage in plan.stages if stage.phase < Phase.DELETE]
        remove_stale_marks(self._session, plan.comparison.cleanup, self._journal)
        if renaming:
            renaming.begin()
        bindings = [step for stage in building if stage.phase is Phase.RENAME for step in stage.steps]
        is_built = (
            all(self._build(stage) for stage in building if stage.phase < Phase.RENAME)
            and (renaming is None or renaming.carry_over(bindings, wait))
            and all(self._build(stage) for stage in building if stage.phase > Phase.RENAME)
        )
        self._replacer.finish()
        postponed = renaming.postponed if renaming else set()
        deleting = [stage.without(postponed) for stage in plan.stages if stage.phase is Phase.DELETE]
        if not is_built or (deleting and not self._delete(deleting)):
            return
        made = [step for stage in (*building, *deleting) for step in stage.steps if step.key not in postponed]
        olds = {rename.old for rename in plan.renames}
        if made and not self._read_back(made, [r for r in plan.restored if subject_of(r) not in olds]):
            return
        if renaming:
            renaming.retire()
        if retired := [part.key for part in plan.comparison.cleanup]:
            edited = {step.part_of or step.key for step in plan.steps}
            clean_up(self._session, retired, edited | olds, self._journal)
        for stage in plan.stages:
            if stage.phase is Phase.LOGIN and not self._change_login(stage):
                return

    def _build(self, stage: Stage[PlannedStep]) -> bool:
        if stage.phase is Phase.REPLACE_QUEUES:
            self._replacer.begin_queues()
            return self._run_lanes(stage, self._make, SWAPPED_TOGETHER)
        if stage.phase is Phase.SLOTS:
            return self._run_lanes(stage, self._refill_slot, 1)
        if stage.phase is not Phase.LADDER_SWITCHES:
            create_in_bulk(self._session, stage.steps, self._journal)
        return self._run_lanes(stage, self._make)

    def _run_lanes(
        self, stage: Stage[PlannedStep], make: Callable[[PlannedStep], None], width: int = PARALLEL_WRITES
    ) -> bool:
        journal = self._journal
        _log.debug("Stage %s: %s", stage.phase.name.lower(), counted(len(stage.steps), f"{stage.kind} step"))

        def run_lane(lane: list[PlannedStep]) -> None:
            for step in lane:
                if journal.stopping.is_set():
                    return
                try:
                    make(step)
                except BrokerError as error:
                    journal.fail(step.key, str(error))
                    if isinstance(error, UnreachableError | LoginError):
                        journal.stopping.set()
                    return
                # A rename is done only once its queue has the bindings and the messages.
                if not step.renames:
                    journal.succeed(step.key)

        pool = ThreadPoolExecutor(width)
        try:
            list(pool.map(run_lane, [lane for lane in stage.lanes if lane[0].key not in journal.done]))
        finally:
            # After an interrupt, a move ends when its connection is closed; do not wait for it here.
            pool.shutdown(wait=False, cancel_futures=True)
        return not journal.failed

    def _make(self, step: PlannedStep) -> None:
        if step.action == "replace":
            with self._journal.writing():
                self._replacer.replace(step)
        elif step.after is None:
            self._remove(step.resource)
        elif has_void_value(step.after):
            with self._journal.writing(RejectedError, NotFoundError):
                create(self._session, [step.after])
        else:
            for request in KINDS[step.key.kind].write(self._replacer.interim_resource(step), step.before):
                with self._journal.writing(RejectedError, NotFoundError, LoginError):
                    self._client.send(request)

    def _remove(self, live: Resource) -> None:
        with self._journal.writing(RejectedError, LoginError):
            delete(self._client, [live])

    def _refill_slot(self, step: PlannedStep) -> None:
        with self._journal.writing():
            refill_slot(self._session, step.resource, self._transition)

    def _delete(self, deleting: list[Stage[PlannedStep]]) -> bool:
        # Replacements have made bindings anew since the last look, and a binding is deleted by its live key.
        doomed = {step.key for stage in deleting for step in stage.steps}
        live = self._session.snapshot({key.vhost for key in doomed} - {""}).resources

        def remove(step: PlannedStep) -> None:
            if step.key.kind == "vhost":
                self._check_is_empty(step.key)
            if step.key in live:
                self._remove(live[step.key])

        try:
            for stage in deleting:
                if stage.kind == "queue":
                    remove_queues(self._session, stage.steps, self._consent, self._journal)
                else:
                    self._run_lanes(stage, remove)
                if self._journal.failed:
                    return False
        finally:
            # An auto-delete exchange goes with its last binding, although nobody asked for that.
            unbound = [live[key] for key in doomed if key in self._journal.done and key in live]
            vanished = Dependents(live, self._transition.version).vanishing(unbound)
            create(self._session, [resource for resource in vanished if resource.key not in doomed])
        return True

    def _check_is_empty(self, vhost: Key) -> None:
        snapshot = self._session.snapshot([vhost.name])
        inside = Dependents(snapshot.resources, snapshot.cluster.version).of(vhost)
        if others := [r.key.address() for r in inside if outlives_deletion(r, snapshot)]:
            raise RolledBackError(f"It now holds {listed(others, 3)}, so it was not deleted.")

    def _read_back(self, steps: Sequence[PlannedStep], kept: Sequence[Resource] = ()) -> bool:
        self._journal.waiting("Reading the result back")
        for key, fault in discrepancies(self._session, steps, kept).items():
            self._journal.fail(key, fault)
        return not self._journal.failed

    def _change_login(self, stage: Stage[PlannedStep]) -> bool:
        if not self._run_lanes(stage, self._make):
            return False
        if stage.kind != "user":
            return self._read_back(stage.steps)
        (step,) = stage.steps
        changed = {field.path[0] for field in step.fields}
        if "password" in changed:
            self._client.use_password(step.resource["password"].value)
        try:
            return self._read_back([step])
        except (LoginError, NotAllowedError):
            if not changed & {"password_hash", "tags"}:
                raise
        self._journal.notes.append(
            "The login's own change could not be read back: it no longer has that access."
        )
        return True
