"""The renames of one run: those that the plan makes, and those of earlier runs whose old queue remains."""

from collections.abc import Sequence

from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.journal import Journal
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import ALTERS_MESSAGES, LOSES_MESSAGES, Rename, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.planner import ClusterPlan
from rabbit_setup._plan.redeclare import SWAPPED_TOGETHER
from rabbit_setup._plan.rights import vhosts_granted_soon
from rabbit_setup._transfers.carry.pairs import BrokerView
from rabbit_setup._transfers.engine.facts import Permit
from rabbit_setup._transfers.locks import Locks
from rabbit_setup._transfers.rename.handover import Handover
from rabbit_setup._transfers.rename.marks import mark_begun, mark_made
from rabbit_setup._transfers.rename.retiring import retire

_GRACE_SECONDS = 3
"""For a consumer that has been trying to reach the new queue."""


class Renaming:
    def __init__(self, session: Session, plan: ClusterPlan, consent: Consent, journal: Journal) -> None:
        self._session, self._plan, self._consent, self._journal = session, plan, consent, journal
        self._steps = {step.renames: step for step in plan.steps if step.renames}
        """By old queue. For the other renames, this run is cleanup."""
        self._is_in_use: set[Key] = set()
        self.locks = Locks(session)
        self.postponed: set[Key] = set()
        """The steps for bindings that wait, as their rename does, for the new queue's consumers."""
        closed = vhosts_granted_soon(plan.steps, plan.transition.snapshot)
        self._at_once = {old: step.key for old, step in self._steps.items() if old.vhost not in closed}
        """The others are locked and marked only once the plan has let the login into their vhost."""

    def prepare(self) -> None:
        """Lock both names. Raises before anything lasting is written."""
        self.locks.take({*self._at_once, *self._at_once.values()})

    def begin(self) -> None:
        """Before the first write, so that any later run sees what was begun."""
        for old, new in self._at_once.items():
            with self._journal.writing():
                mark_begun(self._session, self._plan.transition.snapshot, old, new)

    def carry_over(self, bindings: Sequence[Step], wait: float) -> bool:
        """`bindings` are the plan's new ones for the new queues."""
        declared_at = self._session.clock.now() if self._steps else None
        view = self._read()

        def hand_over(rename: Rename) -> None:
            step = self._steps.get(rename.old)
            subject = step or Step("rename", rename.new, None, None)
            may_lose, may_alter = (
                self._consent.allows(name, subject) for name in (LOSES_MESSAGES, ALTERS_MESSAGES)
            )
            handover = Handover(
                *(rename, self._session, view, self._plan.transition, self._journal),
                permit=Permit(
                    may_lose,
                    patience=wait or Permit.patience,
                    grace=wait or _GRACE_SECONDS,
                    may_alter=may_alter,
                ),
                bindings=[s for s in bindings if step and destination_of(s.resource) == rename.new],
                is_planned=step is not None,
                declared_at=declared_at,
            )
            try:
                self._make(handover)
            except BrokerError as error:
                self._journal.fail(rename.new, str(error))

        # Two old queues can have one new one, after a second rename.
        targets = dict.fromkeys(rename.new for rename in self._plan.renames if rename.new in view.resources)
        groups = [[rename for rename in self._plan.renames if rename.new == new] for new in targets]
        in_parallel(lambda group: list(map(hand_over, group)), groups, SWAPPED_TOGETHER)
        self.locks.release()
        return not self._journal.failed

    def _make(self, handover: Handover) -> None:
        old, new, snapshot = handover.rename.old, handover.rename.new, handover.view.snapshot
        handover.note_homeless()
        if handover.has_work():
            self.locks.take([old, new])
            with self._journal.writing():
                if handover.is_planned:
                    mark_begun(self._session, snapshot, old, new)
                handover.run()
        self.postponed |= handover.postponed
        if handover.was_old_queue_in_use:
            self._is_in_use.add(old)
        if old in snapshot.resources and (handover.is_planned or snapshot.renamed.get(old) != new):
            mark_made(self._session, snapshot, old, new)
        for step in [self._steps[old], *handover.bindings] if handover.is_planned else ():
            if step.key not in self.postponed:
                self._journal.succeed(step.key)

    def retire(self) -> None:
        """A queue that this run had to touch may still be in use, so it stays unless allowed to go."""
        renames = [
            rename
            for rename in self._plan.renames
            if rename.old not in self._steps
            and (rename.old not in self._is_in_use or self._may_delete(rename))
            and self._try_lock(rename.old)
        ]
        if renames:
            session, view, journal = self._session, self._read(), self._journal
            in_parallel(
                lambda rename: retire(session, rename, view, journal, may_lose=self._may_delete(rename)),
                renames,
                SWAPPED_TOGETHER,
            )
            self.locks.release()

    def _try_lock(self, old: Key) -> bool:
        try:
            self.locks.take([old])
        except BrokerError as error:
            self._journal.notes.append(f"{quoted(old.name)} stays. {error}")
            return False
        return True

    def _may_delete(self, rename: Rename) -> bool:
        return self._consent.names(LOSES_MESSAGES, rename.old)

    def _read(self) -> BrokerView:
        return BrokerView(self._session.snapshot({rename.old.vhost for rename in self._plan.renames}))
