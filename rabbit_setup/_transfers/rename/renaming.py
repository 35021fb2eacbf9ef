"""The renames of one run: those that the plan makes, and those of earlier runs whose old queue remains."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace

from rabbit_setup._generated.holding import Holding, rename_mark
from rabbit_setup._generated.ladder import recognise
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.permission import PERMISSION
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.counts import count_queues
from rabbit_setup._management.journal import Journal, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import LOSES_MESSAGES, Rename, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.planner import ClusterPlan
from rabbit_setup._plan.redeclare import SWAPPED_TOGETHER
from rabbit_setup._plan.renames import is_taken_over, without_old_rights
from rabbit_setup._routing.drops import Drops
from rabbit_setup._transfers.carry.pairs import BrokerView, QueuePair, pairs_between
from rabbit_setup._transfers.engine.actions import End
from rabbit_setup._transfers.engine.facts import Goal, Permit
from rabbit_setup._transfers.engine.runner import Transfer
from rabbit_setup._transfers.rename.worlds import RenameWorld, RetireWorld

_GRACE_SECONDS = 3
"""For a consumer that has been trying to reach the new queue."""


class Renaming:
    def __init__(
        self, session: Session, plan: ClusterPlan, consent: Consent, journal: Journal, wait: float
    ) -> None:
        self._session, self._plan, self._consent, self._journal, self._wait = (
            session,
            plan,
            consent,
            journal,
            wait,
        )
        self._steps = {step.renames: step for step in plan.steps if step.renames}
        """By old queue. For the other renames, this run is cleanup."""
        self._is_in_use = set(self._steps)
        self._built_at = 0.0
        self.postponed: set[Key] = set()
        """The steps for bindings that wait, as their rename does, for the new queue's consumers."""

    def begin(self) -> None:
        """Before the first write, so that any later run sees what was begun."""
        for old, step in self._steps.items():
            with self._journal.writing():
                self._mark(Holding(old).renaming, old, step.key)

    def _mark(self, mark: Key, old: Key, new: Key) -> None:
        if self._plan.transition.snapshot.renaming.get(old) != new or mark != Holding(old).renaming:
            delete(self._session.client, [Resource(mark, {})])
            create(self._session.client, rename_mark(mark, old, new))

    def carry_over(self, bindings: Sequence[Step]) -> bool:
        """`bindings` are the plan's new ones for the new queues."""
        self._built_at, view = self._session.clock.now(), self._read()

        def carry(rename: Rename) -> None:
            try:
                self._carry_over(
                    rename, view, [s for s in bindings if destination_of(s.resource) == rename.new]
                )
            except BrokerError as error:
                self._journal.fail(rename.new, str(error))

        # Two old queues can have one new one, after a second rename.
        targets = dict.fromkeys(rename.new for rename in self._plan.renames if rename.new in view.resources)
        groups = [[rename for rename in self._plan.renames if rename.new == new] for new in targets]
        in_parallel(lambda group: list(map(carry, group)), groups, SWAPPED_TOGETHER)
        return not self._journal.failed

    def _read(self) -> BrokerView:
        return BrokerView(self._session.snapshot({rename.old.vhost for rename in self._plan.renames}))

    def _carry_over(self, rename: Rename, view: BrokerView, bindings: Sequence[Step]) -> None:
        old, new, journal, step = rename.old, rename.new, self._journal, self._steps.get(rename.old)
        pairs = pairs_between(view, old, view, new)
        moving = self._bindings_of(old, view)
        self._note_homeless(rename, view, pairs)
        counts = count_queues(self._session, [pair.source for pair in pairs]).values()
        if not (step or moving) and all(held.no_amqp or held.exactly_ready == 0 for held in counts):
            return
        declared = [each.resource for each in bindings] if step else []
        permit = Permit(
            may_lose=self._consent.allows(LOSES_MESSAGES, step or Step("rename", new, None, None)),
            patience=self._wait or Permit.patience,
            grace=self._wait or _GRACE_SECONDS,
        )
        moved = 0
        # The work queue goes first, since it may have to wait for consumers, and last, for retries that
        # fall due.
        main = [pair for pair in pairs if pair.source == old]
        with journal.writing():
            for number, pair in enumerate(
                [*main, *(p for p in pairs if p not in main), *main * (len(pairs) > 1)]
            ):
                is_first = bool(main) and not number
                changes = (moving, declared) if is_first else ([], [])
                world = RenameWorld(self._session, pair, view, *changes, journal)
                end = self._run(world, replace(pair.goal, job="rename") if is_first else pair.goal, permit)
                moved += world.carrier.moved
                if not world.has_bound:
                    self._wait_for_consumers(rename, end, view, bindings)
                    break
                if end.state != "done":
                    journal.notes.append(
                        f"Messages stay in {quoted(pair.source.name)} for a later apply. {end.reason}"
                    )
                elif world.left_to_consumer and is_first:
                    journal.notes.append(
                        f"Messages stay in {quoted(old.name)} for its single active consumer."
                    )
        if moved or moving:
            self._is_in_use.add(old)
        if moved:
            journal.notes.append(
                f"Carried {counted(moved, 'message')} from {quoted(old.name)} to {quoted(new.name)}."
            )
        if old in view.resources and (step or view.snapshot.renamed.get(old) != new):
            self._mark(Holding(old).renamed, old, new)
            # A rename the other way, which this one undoes, is over.
            over = [Holding(old).renaming, Holding(new).renamed, Holding(new).renaming]
            delete(self._session.client, [Resource(key, {}) for key in over])
        for done in [step, *bindings] if step else ():
            if done.key not in self.postponed:
                journal.succeed(done.key)

    def _run(self, world: RenameWorld, goal: Goal, permit: Permit) -> End:
        with closing(world):
            transfer = Transfer(world, self._session.clock, goal, permit)
            transfer.past.declared_at = self._built_at if self._steps else None
            end = transfer.run()
        if end.state == "stuck" and (
            transfer.past.serving.do_copies_fail or world.pair.source in self._steps
        ):
            raise BrokerError(end.reason)
        return end

    def _bindings_of(self, old: Key, view: BrokerView) -> list[Resource]:
        ladders, transition = recognise(view.resources), self._plan.transition
        found = [b for b in view.bindings_to(old) if b.key not in ladders and not b.facts.get("internal")]
        return [] if old in view.snapshot.replacements else [b for b in found if transition.stays(b.key)]

    def _wait_for_consumers(
        self, rename: Rename, end: End, view: BrokerView, bindings: Iterable[Step]
    ) -> None:
        """The old queue keeps all that it gets.

        A binding that is new with the new name takes nothing from it.
        """
        self._is_in_use.add(rename.old)
        self.postponed |= {binding.key for binding in view.bindings_to(rename.old)}
        for step in bindings:
            if is_taken_over(step.resource, rename.old, view):
                self.postponed.add(step.key)
            else:
                create(self._session.client, [step.resource])
        self._journal.notes.append(
            f"{quoted(rename.old.name)} keeps its bindings and its messages for now. {end.reason} "
            "Keep the old consumers running until then."
        )

    def _note_homeless(self, rename: Rename, view: BrokerView, pairs: Sequence[QueuePair]) -> None:
        homeless = set(view.ladder_queues.get(rename.old, ())) - {pair.source for pair in pairs}
        self._journal.notes.extend(
            f"Messages stay in {quoted(key.name)}, since {quoted(rename.new.name)} has no error queue. "
            "Add `error_queue: true`, and apply."
            for key, held in count_queues(self._session, homeless).items()
            if held.ready
        )

    def retire(self) -> None:
        """A queue that this run had to touch may still be in use, so it stays unless allowed to go."""
        renames = [
            rename
            for rename in self._plan.renames
            if rename.old not in self._steps
            and (rename.old not in self._is_in_use or self._may_delete(rename))
        ]
        if renames:
            view = self._read()
            in_parallel(lambda rename: self._retire(rename, view), renames, SWAPPED_TOGETHER)

    def _may_delete(self, rename: Rename) -> bool:
        return self._consent.names(LOSES_MESSAGES, rename.old)

    def _retire(self, rename: Rename, view: BrokerView) -> None:
        session, old = self._session, rename.old
        goal = Goal("retire", quoted(old.name), Resource(old, {}), Drops())
        transfer = Transfer(
            RetireWorld(session, old, view, self._journal),
            session.clock,
            goal,
            Permit(self._may_delete(rename)),
        )
        end = transfer.run()
        if end.state == "done":
            for user in dict.fromkeys(user for user, *_ in rename.rights):
                row = session.client.get(*PERMISSION.path(old.sibling(PERMISSION.name, user)))
                create(
                    session.client, [without_old_rights(PERMISSION.from_wire(old.connection, row), rename)]
                )
        else:
            flag = f" Once nothing uses it, delete it with --allow {LOSES_MESSAGES}={old.address()}."
            cure = flag if transfer.facts.reached_by and not self._may_delete(rename) else ""
            self._journal.notes.append(f"{goal.name} stays: {end.reason}.{cure}")
