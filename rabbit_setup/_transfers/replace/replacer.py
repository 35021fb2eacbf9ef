"""The replacements of one run: what is asked before the first write, and what they share."""

from functools import cached_property
from typing import TYPE_CHECKING

from rabbit_setup._generated.holding import stored_bindings
from rabbit_setup._kinds.binding import destination_of
from rabbit_setup._kinds.permission import FULL_ACCESS
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._management.journal import Journal, RolledBackError, create
from rabbit_setup._management.session import Session
from rabbit_setup._model.plan import DROPS_CONSUMERS, INTERRUPTS_CONSUMERS, PlannedStep, Step
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.text import counted
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.consumers import objection
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.planner import ClusterPlan
from rabbit_setup._plan.rights import vhosts_granted_soon
from rabbit_setup._routing.policies import type_of
from rabbit_setup._transfers.replace.default_types import default_types
from rabbit_setup._transfers.replace.recreate import recreate
from rabbit_setup._transfers.replace.waiting import await_no_consumers

if TYPE_CHECKING:
    from rabbit_setup._transfers.replace.locks import Locks
    from rabbit_setup._transfers.replace.shared import SharedByMoves


class Replacer:
    def __init__(self, session: Session, plan: ClusterPlan, consent: Consent, journal: Journal) -> None:
        self._session = session
        self._plan = plan
        self._transition = plan.transition
        self._consent = consent
        self._journal = journal
        self._steps = [step for step in plan.steps if step.action == "replace"]
        self._moves = [step for step in self._steps if step.method == "move"]
        self._defaults = default_types(session.client, plan.transition, self._moves, journal)
        self._interim = plan.interim_policies
        self._wait = self._deadline = 0.0
        self._shared: SharedByMoves

    @cached_property
    def _locks(self) -> "Locks":
        from rabbit_setup._transfers.replace.locks import Locks  # with pika, which most runs never need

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
                    create(self._session.client, stored_bindings(binding))
                except RejectedError as error:
                    raise RolledBackError(
                        f"A replacement could not restore {binding.key.address()}. {error}"
                    ) from None

    def interim_resource(self, step: Step) -> Resource:
        """What a step writes in its own stage. A default type or a policy key may wait for a queue."""
        if step.key in self._interim:
            return self._interim[step.key].policy
        return self._defaults[step.key].postponed if step.key in self._defaults else step.resource

    def begin_queues(self) -> None:
        if self._moves:
            from rabbit_setup._transfers.replace.shared import SharedByMoves

            self._locks.take([step.key for step in self._moves])
            self._shared = SharedByMoves(
                self._session,
                self._transition,
                self._moves,
                self._journal,
                self._defaults,
                self._wait,
                self._deadline,
            )
            self._journal.waiting(f"Replacing {counted(len(self._moves), 'queue')}")

    def finish(self) -> None:
        """After the last stage that builds, or the first that fails."""
        self.release()
        for default in self._defaults.values():
            default.finish()
        for key, (_, queues) in self._interim.items():
            if key in self._journal.done and all(queue in self._journal.done for queue in queues):
                create(self._session.client, [self._transition.by_key[key].resource])
            elif key in self._journal.done:
                self._journal.fail(key, "The keys that only a new queue can take wait for that queue.")
        for step in self._moves:
            if step.key in self._journal.failed and self._is_left_under_new_default(step):
                self._journal.failed[step.key] += (
                    " The vhost's default type is no longer this queue's, so a client that declares it with "
                    "no type is refused. Have it name the type, or apply the old files."
                )

    def _is_left_under_new_default(self, step: Step) -> bool:
        vhost, marker = step.key.vhost_key, self._transition.snapshot.replacements.get(step.key)
        old, new = self._transition.default_types(vhost)
        now = old if vhost in self._defaults and not self._defaults[vhost].is_changed else new
        was = marker.was if marker else step.before
        # The run that was killed may have changed the default.
        return bool((marker or now != old) and was and type_of(was) != now == type_of(step.resource))

    def replace(self, step: PlannedStep) -> None:
        if step.method == "move":
            from rabbit_setup._transfers.replace.swap import swap_queue

            swap_queue(step, self._consent, self._shared)
        else:
            doomed = {key for key in self._transition.by_key if not self._transition.stays(key)}
            recreate(self._session, step, doomed, may_drop=self._consent.allows(DROPS_CONSUMERS, step))
