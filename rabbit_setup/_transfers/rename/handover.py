"""One rename: give the new queue the messages and the bindings of the old one, and those of its ladder."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from rabbit_setup._generated.ladder import recognise
from rabbit_setup._management.counts import count_queues
from rabbit_setup._management.journal import Journal, create
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Rename, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._plan.renames import is_taken_over
from rabbit_setup._plan.transition import Transition
from rabbit_setup._transfers.carry.pairs import BrokerView, QueuePair, pairs_between
from rabbit_setup._transfers.engine.actions import End
from rabbit_setup._transfers.engine.facts import Goal, Permit
from rabbit_setup._transfers.engine.runner import Transfer
from rabbit_setup._transfers.rename.world import RenameWorld


@dataclass
class Handover:
    rename: Rename
    session: Session
    view: BrokerView
    transition: Transition
    journal: Journal
    permit: Permit
    bindings: Sequence[Step]
    """The plan's new ones for the new queue."""
    is_planned: bool
    """Otherwise an earlier run has made the rename, and this one carries what has come since."""
    declared_at: float | None
    """When this run had declared its new queues, if it had any."""

    def __post_init__(self) -> None:
        view, old = self.view, self.rename.old
        self.postponed: set[Key] = set()
        """The steps for bindings that wait, as the rename does, for the new queue's consumers."""
        self._pairs = pairs_between(view, old, view, self.rename.new)
        ladders = recognise(view.resources)
        own = [b for b in view.bindings_to(old) if b.key not in ladders and not b.facts.get("internal")]
        is_replaced = old in view.snapshot.replacements
        self._moving = [] if is_replaced else [b for b in own if self.transition.stays(b.key)]
        self._moved = 0

    @property
    def was_old_queue_in_use(self) -> bool:
        return bool(self.is_planned or self._moved or self._moving)

    def has_work(self) -> bool:
        if self.is_planned or self._moving:
            return True
        counts = count_queues(self.session, [pair.source for pair in self._pairs]).values()
        return not all(held.no_amqp or held.exactly_ready == 0 for held in counts)

    def run(self) -> None:
        """The work queue goes first, as it may wait for consumers, and last, for retries that fall due."""
        old, new = self.rename.old, self.rename.new
        work = [pair for pair in self._pairs if pair.source == old]
        ladder = [pair for pair in self._pairs if pair.source != old]
        if all(map(self._hand_over, work)) and ladder:
            for pair in (*ladder, *work):
                self._carry(pair)
        if self._moved:
            moved = counted(self._moved, "message")
            self.journal.notes.append(f"Carried {moved} from {quoted(old.name)} to {quoted(new.name)}.")

    def note_homeless(self) -> None:
        homeless = set(self.view.ladder_queues.get(self.rename.old, ())) - {p.source for p in self._pairs}
        self.journal.notes.extend(
            f"Messages stay in {quoted(key.name)}, since {quoted(self.rename.new.name)} has no error queue. "
            "Add `error_queue: true`, and apply."
            for key, held in count_queues(self.session, homeless).items()
            if held.ready
        )

    def _hand_over(self, pair: QueuePair) -> bool:
        """Whether the new queue has got the bindings."""
        declared = [step.resource for step in self.bindings]
        world = RenameWorld(
            self.session,
            pair,
            self.view,
            self._moving,
            declared,
            self.journal,
            may_alter=self.permit.may_alter,
        )
        end = self._transfer(world, replace(pair.goal, job="rename"))
        if not world.has_bound:
            self._postpone_bindings(end)
        elif end.state != "done":
            self._note_left(pair, end)
        elif world.left_to_consumer:
            name = quoted(pair.source.name)
            self.journal.notes.append(f"Messages stay in {name} for its own consumers.")
        return world.has_bound

    def _carry(self, pair: QueuePair) -> None:
        end = self._transfer(
            RenameWorld(self.session, pair, self.view, [], [], self.journal, may_alter=self.permit.may_alter),
            pair.goal,
        )
        if end.state != "done":
            self._note_left(pair, end)

    def _transfer(self, world: RenameWorld, goal: Goal) -> End:
        with closing(world):
            transfer = Transfer(world, self.session.clock, goal, self.permit)
            transfer.past.declared_at = self.declared_at
            end = transfer.run()
        self._moved += world.carrier.moved
        is_the_plan = self.is_planned and world.pair.source == self.rename.old
        if end.state == "stuck" and (is_the_plan or transfer.past.serving.do_copies_fail):
            raise BrokerError(end.reason)
        return end

    def _note_left(self, pair: QueuePair, end: End) -> None:
        note = f"Messages stay in {quoted(pair.source.name)} for a later apply. {end.reason}"
        if note not in self.journal.notes:
            self.journal.notes.append(note)

    def _postpone_bindings(self, end: End) -> None:
        """The old queue keeps all that it gets. A binding that it never had takes nothing from it."""
        old = self.rename.old
        self.postponed |= {binding.key for binding in self.view.bindings_to(old)}
        for step in self.bindings:
            if is_taken_over(step.resource, old, self.view):
                self.postponed.add(step.key)
            else:
                create(self.session, [step.resource])
        self.journal.notes.append(
            f"{quoted(old.name)} keeps its bindings and its messages for now. {end.reason} "
            "Keep the old consumers running until then."
        )
