"""Make one cluster's steps, stage by stage. The first stage with a failure is the last."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from rabbit_setup._apply.access import Access
from rabbit_setup._apply.bulk import import_creates
from rabbit_setup._apply.cleanup import clean_up
from rabbit_setup._apply.journal import Journal, UndoneError, create
from rabbit_setup._apply.readback import discrepancies
from rabbit_setup._apply.recreate import recreate
from rabbit_setup._apply.removal import PARALLEL_WRITES, remove_queues
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.permission import FULL_ACCESS
from rabbit_setup._management.failures import LoginError, NotAllowedError, RejectedError, UnreachableError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import DROPS_CONSUMERS, LOSES_MESSAGES, MOVES_MESSAGES, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import listed
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.diff import is_current
from rabbit_setup._plan.holding import as_if_finished, unfinished
from rabbit_setup._plan.obstacles import outlives_deletion
from rabbit_setup._plan.order import Phase, Stage, stages

_PARALLEL_MOVES = 4


class Executor:
    def __init__(
        self, access: Access, steps: Sequence[Step], snapshot: Snapshot, consent: Consent, journal: Journal
    ) -> None:
        self._access = access
        self._steps = steps
        self._snapshot = snapshot
        self._consent = consent
        self._journal = journal
        self._markers = unfinished(snapshot.resources)
        self._deadline = time.monotonic()

    def _is_move(self, step: Step) -> bool:
        marker = self._markers.get(step.key)
        return marker.carries_messages if marker else any(h.name == MOVES_MESSAGES for h in step.hazards)

    def prepare(self, wait: float) -> None:
        """Lock the queues that will move, and see them vacant. Raises before anything lasting is written."""
        self._deadline = time.monotonic() + wait
        granted_soon = vhosts_granted_soon(self._steps, self._snapshot)
        self._rehearse_bindings(granted_soon)
        moves = [step for step in self._steps if self._is_move(step) and step.key.vhost not in granted_soon]
        if not moves:
            return
        from rabbit_setup._apply import vacancy

        for step in moves:
            vacancy.lock(self._access, step.key)
        for step in moves:
            if step.before and not is_current(step.resource, step.before):
                vacancy.await_vacancy(self._access, step.before, self._deadline, self._journal.progress)

    def _rehearse_bindings(self, granted_soon: set[str]) -> None:
        """Making a binding that exists changes nothing, and shows that we could put it back."""
        live, login = self._snapshot.resources, self._snapshot.cluster.login
        for binding in self._carried():
            permission = live.get(binding.key.sibling("permission", login))
            has_full_access = binding.key.vhost in granted_soon or (
                permission and permission.attributes == FULL_ACCESS
            )
            if binding.key.kind == "binding" and binding.key in live and not has_full_access:
                try:
                    create(self._access.client, [binding])
                except RejectedError as error:
                    raise UndoneError(
                        f"A replacement could not restore {binding.key.address()}. {error}"
                    ) from None

    def run(self, retired: Sequence[Key]) -> None:
        """Failures are in the journal. Raises only where no one step is to blame."""
        ordered = stages(self._steps, self._snapshot)
        building = [stage for stage in ordered if stage.phase < Phase.DELETE]
        deleting = [stage for stage in ordered if stage.phase is Phase.DELETE]
        for stage in building:
            if stage.phase is not Phase.LADDER_SWITCHES:
                import_creates(self._access.client, self._snapshot.cluster, stage.steps, self._journal)
            if not self._run_lanes(stage, self._make):
                return
        if deleting and not self._delete(deleting):
            return
        made = [step for stage in (*building, *deleting) for step in stage.steps]
        if made and not self._read_back(made, self._carried()):
            return
        if retired:
            clean_up(self._access, retired, self._journal)
        for stage in ordered:
            if stage.phase is Phase.LOGIN and not self._change_login(stage):
                return

    def _run_lanes(self, stage: Stage, make: Callable[[Step], None]) -> bool:
        journal = self._journal

        def run_lane(lane: list[Step]) -> None:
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
                journal.succeed(step.key)

        pending = [lane for lane in stage.lanes if lane[0].key not in journal.done]
        pool = ThreadPoolExecutor(_PARALLEL_MOVES if stage.phase is Phase.REPLACE_QUEUES else PARALLEL_WRITES)
        try:
            list(pool.map(run_lane, pending))
        finally:
            # After an interrupt, a move ends when its connection is closed; do not wait for it here.
            pool.shutdown(wait=False, cancel_futures=True)
        return not journal.failed

    def _make(self, step: Step) -> None:
        kind = KINDS[step.key.kind]
        if step.action != "replace":
            requests = kind.write(step.after, step.before) if step.after else kind.delete(step.resource)
            self._journal.send(self._access.client, requests)
            return
        try:
            self._replace(step)
        except BaseException as error:
            self._journal.has_written |= not isinstance(error, UndoneError)
            raise

    def _replace(self, step: Step) -> None:
        if not self._is_move(step):
            doomed = {other.key for other in self._steps if other.action == "delete"}
            recreate(self._access, step, doomed, may_drop=self._consent.allows(DROPS_CONSUMERS, step))
            return
        from rabbit_setup._apply.move import QueueMove

        may_lose = self._consent.allows(LOSES_MESSAGES, step)
        QueueMove(
            self._access, step, self._journal.progress, may_lose=may_lose, deadline=self._deadline
        ).run()

    def _delete(self, deleting: list[Stage]) -> bool:
        # Replacements have made bindings anew since the last look, and a binding is deleted by its live key.
        doomed = {step.key for stage in deleting for step in stage.steps}
        live = self._access.session.snapshot({key.vhost for key in doomed} - {""}).resources
        dependents = Dependents(live, self._snapshot.cluster.version)

        def remove(step: Step) -> None:
            if step.key.kind == "vhost":
                self._check_is_empty(step.key)
            if step.key in live:
                self._make(replace(step, before=live[step.key]))

        try:
            for stage in deleting:
                if stage.kind == "queue":
                    remove_queues(self._access, stage.steps, dependents, self._consent, self._journal)
                else:
                    self._run_lanes(stage, remove)
                if self._journal.failed:
                    return False
        finally:
            # An auto-delete exchange goes with its last binding, although nobody asked for that.
            unbound = [live[key] for key in doomed if key in self._journal.done and key in live]
            create(self._access.client, [r for r in dependents.vanishing(unbound) if r.key not in doomed])
        return True

    def _check_is_empty(self, vhost: Key) -> None:
        snapshot = self._access.session.snapshot([vhost.name])
        inside = Dependents(snapshot.resources, snapshot.cluster.version).of(vhost)
        if others := [r.key.address() for r in inside if outlives_deletion(r, snapshot)]:
            raise UndoneError(f"It now holds {listed(others, 3)}, so it was not deleted.")

    def _carried(self) -> list[Resource]:
        """The bindings and topic permissions that replacements had to put back."""
        replaced = [step.key for step in self._steps if step.action == "replace"]
        if not replaced:
            return []
        dependents = Dependents(
            as_if_finished(self._snapshot.resources, self._markers), self._snapshot.cluster.version
        )
        planned = {step.key for step in self._steps}
        return [
            r
            for key in replaced
            for r in dependents.of(key)
            if r.key not in planned and not r.facts.get("internal")
        ]

    def _read_back(self, steps: Sequence[Step], kept: Sequence[Resource] = ()) -> bool:
        self._journal.progress("Reading the result back", 0, 0)
        for key, fault in discrepancies(self._access.session, steps, kept).items():
            self._journal.fail(key, fault)
        return not self._journal.failed

    def _change_login(self, stage: Stage) -> bool:
        if not self._run_lanes(stage, self._make):
            return False
        if stage.kind != "user":
            return self._read_back(stage.steps)
        (step,) = stage.steps
        changed = {field.path[0] for field in step.fields}
        if "password" in changed:
            self._access.client.use_password(step.resource["password"].value)
        try:
            return self._read_back([step])
        except (LoginError, NotAllowedError):
            if not changed & {"password_hash", "tags"}:
                raise
        self._journal.notes.append(
            "The login's own change could not be read back: it no longer has that access."
        )
        return True


def vhosts_granted_soon(steps: Sequence[Step], snapshot: Snapshot) -> set[str]:
    own = ("create", "permission", snapshot.cluster.login)
    return {step.key.vhost for step in steps if (step.action, step.key.kind, step.key.name) == own}
