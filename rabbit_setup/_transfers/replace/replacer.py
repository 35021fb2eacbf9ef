"""The replacements of one run: what is asked before the first write, and what they share."""

from functools import cached_property
from typing import TYPE_CHECKING

from rabbit_setup._generated.holding import stored_bindings
from rabbit_setup._generated.ladder import recognise
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.permission import FULL_ACCESS
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._management.journal import Journal, RolledBackError, create, delete
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.plan import DROPS_CONSUMERS, INTERRUPTS_CONSUMERS, PlannedStep, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.consumers import objection
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.planner import ClusterPlan
from rabbit_setup._plan.redeclare import SWAPPED_TOGETHER
from rabbit_setup._plan.rights import vhosts_granted_soon
from rabbit_setup._routing.router import Router
from rabbit_setup._transfers.ladders import remove_if_idle
from rabbit_setup._transfers.replace.default_types import DEFAULT, DefaultType, default_types
from rabbit_setup._transfers.replace.recreate import recreate
from rabbit_setup._transfers.replace.waiting import await_no_consumers

if TYPE_CHECKING:
    from rabbit_setup._transfers.locks import Locks
    from rabbit_setup._transfers.replace.context import ReplaceContext
    from rabbit_setup._transfers.replace.swap import Swap


class Replacer:
    def __init__(self, session: Session, plan: ClusterPlan, consent: Consent, journal: Journal) -> None:
        self._session = session
        self._plan = plan
        self._transition = plan.transition
        self._consent = consent
        self._journal = journal
        self._steps = [step for step in plan.steps if step.action == "replace"]
        self._moves = [step for step in self._steps if step.method == "move"]
        self._defaults = default_types(session, plan.transition, self._moves)
        self._interim = plan.interim_policies
        self._wait = self._deadline = 0.0
        self._context: ReplaceContext
        self._swaps: dict[Key, Swap] = {}

    @cached_property
    def _locks(self) -> "Locks":
        from rabbit_setup._transfers.locks import Locks  # with pika, which most runs never need

        return Locks(self._session)

    def prepare(self, wait: float) -> None:
        """Lock the queues that will move, and see them unused. Raises before anything lasting is written."""
        self._wait, self._deadline = wait, self._session.clock.now() + wait
        snapshot = self._transition.snapshot
        granted_soon = vhosts_granted_soon(self._transition.steps, snapshot)
        self._rehearse_bindings(granted_soon)
        moves = [step for step in self._moves if step.key.vhost not in granted_soon]
        # Another run may be moving a queue that is bound to an exchange which this one replaces.
        fed = {destination_of(r) for r in self._plan.restored if r.key.kind == "binding"}
        elsewhere = [key for key, m in snapshot.replacements.items() if m.carries_messages and key in fed]
        if queues := {*elsewhere, *(step.key for step in moves)}:
            self._locks.take(queues)
        may_interrupt = {step.key for step in moves if self._consent.allows(INTERRUPTS_CONSUMERS, step)}
        if objections := [
            why for step in moves if step.key in may_interrupt and (why := objection(step, step.consumers))
        ]:
            raise RolledBackError(" ".join(objections))
        in_use = [step.key for step in moves if must_delete_first(step) and step.key not in may_interrupt]
        await_no_consumers(self._session, in_use, self._deadline, self._journal)

    def release(self) -> None:
        if "_locks" in vars(self):
            self._locks.release()

    def _rehearse_bindings(self, granted_soon: set[str]) -> None:
        """Making a binding that exists changes nothing, and shows that we could put it back."""
        live, login = self._transition.snapshot.resources, self._transition.snapshot.cluster.login
        for binding in self._plan.restored:
            permission = live.get(binding.key.sibling("permission", login))
            has_full_access = binding.key.vhost in granted_soon or (
                permission and permission.attributes == FULL_ACCESS
            )
            if binding.key.kind == "binding" and not has_full_access:
                try:
                    create(self._session, stored_bindings(binding))
                except RejectedError as error:
                    raise RolledBackError(
                        f"A replacement could not restore {binding.key.address()}. {error}"
                    ) from None

    def interim_resource(self, step: Step) -> Resource:
        """What a step writes in its own stage. A default type or a policy key may wait for a queue."""
        if step.key in self._interim:
            return self._interim[step.key].policy
        if step.key in self._defaults:
            assert step.before
            return Resource(step.key, {**step.resource.attributes, DEFAULT: step.before[DEFAULT]})
        return step.resource

    def begin_queues(self) -> None:
        if self._moves:
            from rabbit_setup._transfers.replace.context import ReplaceContext

            self._locks.take([step.key for step in self._moves])
            self._context = ReplaceContext(self._session, self._plan, self._journal, self._defaults)
            self._journal.waiting(f"Replacing {counted(len(self._moves), 'queue')}")

    def replace(self, step: PlannedStep) -> None:
        if step.method == "move":
            from rabbit_setup._transfers.replace.swap import Swap

            swap = self._swaps[step.key] = Swap(step, self._consent, self._context, self._wait)
            swap.run()
        else:
            doomed = {key for key in self._transition.by_key if not self._transition.stays(key)}
            recreate(self._session, step, doomed, may_drop=self._consent.allows(DROPS_CONSUMERS, step))

    def finish(self) -> None:
        """After the last stage that builds, or the first that fails."""
        journal = self._journal
        for vhost, default in self._defaults.items():
            self._settle_default(vhost, default)
        self.release()
        for key, (_, queues) in self._interim.items():
            if key in journal.done and all(queue in journal.done for queue in queues):
                create(self._session, [self._transition.by_key[key].resource])
            elif key in journal.done:
                journal.fail(key, "The keys that only a new queue can take wait for that queue.")
        in_parallel(self._remove_new_ladder, [swap for swap in self._swaps.values() if swap.is_rolled_back])

    def _settle_default(self, vhost: Key, default: DefaultType) -> None:
        """If a queue keeps its old type, its application needs the old default.

        Those that need the new go back.
        """
        journal, swaps = self._journal, [self._swaps[key] for key in default.swaps if key in self._swaps]
        if all(key in journal.done for key in default.swaps):
            default.settle(is_new=True)
            return
        if any(swap.step.key not in journal.done and not swap.is_rolled_back for swap in swaps):
            return  # the next apply finishes that queue, and knows the old default from its marker

        def undo(swap: "Swap") -> None:
            try:
                swap.undo("It went back with the vhost's default type, which another queue still needs.")
            except BrokerError as error:
                journal.fail(swap.step.key, str(error))

        dependent = [s for s in swaps if s.step.key in journal.done and s.step.app_declares == "with no type"]
        in_parallel(undo, dependent, SWAPPED_TOGETHER)
        default.settle(is_new=False)
        if vhost in self._transition.by_key:
            journal.fail(vhost, "Its default queue type is as it was, since its queues are.")

    def _remove_new_ladder(self, swap: "Swap") -> None:
        """One that was made for the new queue only."""
        key, before = swap.step.key, self._transition.snapshot
        names = LadderNames(key.name)
        had_ladder = swap.was["arguments"].get("x-dead-letter-exchange") == names.dead
        if had_ladder or key.sibling("policy", names.policy) in before.resources:
            return
        if not any(part.owner == key for part in recognise(self._context.snapshot.resources).values()):
            return
        live = self._session.snapshot([key.vhost]).resources
        # What a killed run has made is in the snapshot too.
        older = {} if key in before.replacements else before.resources
        parts = [live[k] for k, part in recognise(live).items() if part.owner == key and k not in older]
        delete(self._session.client, [part for part in parts if part.key.kind == "policy"])
        if remove_if_idle(self._session, parts, Router(live, before.cluster.version), self._journal) is None:
            self._journal.notes.append(
                f"The retry and error queues of {quoted(key.name)} stay, since they are in use."
            )
            return
        for part in parts:
            self._journal.done.pop(part.key, None)
