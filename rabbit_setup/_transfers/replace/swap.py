"""One queue's replacement: its goal, its run, and what is said of how it ended."""

from contextlib import closing
from dataclasses import replace

from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._kinds import is_current
from rabbit_setup._kinds.queue import CLASSIC, QUEUE
from rabbit_setup._management import clients
from rabbit_setup._management.journal import RolledBackError
from rabbit_setup._model.clients import named
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import ALTERS_MESSAGES, INTERRUPTS_CONSUMERS, LOSES_MESSAGES, PlannedStep
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._plan.consent import Consent
from rabbit_setup._routing.drops import Drops
from rabbit_setup._transfers.engine.actions import End
from rabbit_setup._transfers.engine.facts import Goal, Permit
from rabbit_setup._transfers.engine.runner import Transfer
from rabbit_setup._transfers.replace.context import ReplaceContext
from rabbit_setup._transfers.replace.silent_clients import still_missing
from rabbit_setup._transfers.replace.world import ReplaceWorld


class Swap:
    def __init__(self, step: PlannedStep, consent: Consent, context: ReplaceContext, wait: float) -> None:
        self.step, self._context, self._session = step, context, context.session
        self._name = quoted(step.key.name)
        self._permit = Permit(
            may_lose=consent.allows(LOSES_MESSAGES, step),
            may_interrupt=consent.allows(INTERRUPTS_CONSUMERS, step),
            may_alter=consent.allows(ALTERS_MESSAGES, step),
            can_catch=step.key in context.plan.caught,
            patience=wait or Permit.patience,
        )
        if (live := context.snapshot.resources.get(step.key)) is None:
            raise RolledBackError(f"{self._name} was deleted meanwhile. Plan again.")
        self._earlier = context.snapshot.replacements.get(step.key)
        self.was = self._earlier.was if self._earlier else live
        self._wanted = Resource(step.key, {"type": self.was["type"], **step.resource.attributes})
        self.must_delete = not live.is_absent and not is_current(self._wanted, live)
        self.is_rolled_back = False

    def run(self) -> None:
        """Raises RolledBackError if nothing was changed after all, and BrokerError if something was."""
        if not (self.must_delete or self._earlier):
            return
        marker = self._earlier or self._marker()
        tighter = self._context.plan.transition.tightened(
            self.step.key, self._context.policies.effective(self._wanted)
        )
        # A run that was killed may have cancelled them, unless the old queue stands with consumers.
        stands = self._context.snapshot.resources[self.step.key]
        held = self.step.counts
        is_attended = not self._earlier or (held and held.takers)
        cancelled = 0 if stands == self.was and not stands.is_absent and is_attended else marker.consumers
        is_polled = marker.is_polled or bool(self._earlier and held and held.is_polled)
        wanted, was = (
            replace(self._goal(queue), cancelled=cancelled, is_polled=is_polled)
            for queue in (self._wanted, self.was)
        )
        goal = replace(wanted, tighter=tighter, back=None if self._wanted == self.was else was)
        self._run(marker, goal, resumes=self._earlier is not None)

    def undo(self, reason: str) -> None:
        """After a `run` that succeeded. It raises BrokerError, which says how it went."""
        marker = self._marker()
        self._run(
            marker, replace(self._goal(self.was), why_back=reason, is_polled=marker.is_polled), resumes=False
        )

    def _marker(self) -> Marker:
        key, held = self.step.key, self.step.counts
        default = self._context.defaults.get(key.vhost_key)
        may_interrupt = self._permit.may_interrupt
        consumers = sure_counts(self._session.amqp(key.vhost), key.name).consumers if may_interrupt else 0
        is_polled = bool(
            may_interrupt and held and (held.is_polled or (held.unacknowledged and not held.consumers))
        )
        row = self._session.client.get(*QUEUE.path(key), query="disable_stats=true&columns=name,node")
        return Marker(
            self.was,
            consumers=consumers or is_polled,
            is_polled=is_polled,
            node=row.get("node") if self.was["type"] == CLASSIC else None,
            vhost=default.former(key) if default else {},
        )

    def _goal(self, queue: Resource) -> Goal:
        settings, version = self._context.policies.effective(queue), self._context.plan.transition.version
        return Goal("replace", self._name, queue, Drops.of(settings, queue["type"], version))

    def _run(self, marker: Marker, goal: Goal, *, resumes: bool) -> None:
        context, key = self._context, self.step.key
        context.report(f"Replacing {self._name}")
        with closing(ReplaceWorld(self.step, marker, context, resumes=resumes, permit=self._permit)) as world:
            transfer = Transfer(world, self._session.clock, goal, self._permit)
            context.under_way[key] = transfer.past
            try:
                end = transfer.run()
            except BrokerError:
                world.end_idle_trace()
                raise
            finally:
                context.ended.add(key)
        if world.clients.closed:
            who = named(world.clients.closed)
            context.journal.notes.append(
                f"Closed the connection of {who}, which did not return to {self._name}."
            )
        if end.state != "done" or transfer.goal.why_back:
            raise self._failure(end, transfer, world, resumes=resumes)
        self._note_missing(transfer, world)

    def _failure(self, end: End, transfer: Transfer, world: ReplaceWorld, *, resumes: bool) -> BrokerError:
        past, why = transfer.past, transfer.goal.why_back
        reason = " ".join(filter(None, [why or end.reason, self._suspects(transfer, world)]))
        if end.state != "done":
            then = f" Going back stopped too. {end.reason}" if why and end.reason != why else ""
            held = f", {counted(transfer.facts.waiting, 'message')} for now" if transfer.facts.waiting else ""
            return BrokerError(
                f"{reason}{then} The rest wait in holding queues{held}. Apply again to finish."
            )
        self.is_rolled_back = True
        if not (past.has_deleted or past.taken_out or past.given or resumes):
            return RolledBackError(reason)
        back = "The old queue is back" if past.declared_at or resumes else "The queue is as it was"
        cure = " Their logs say why; often they declare the queue as it was. Restart any that have ended."
        is_about_consumers = past.cancelled or transfer.goal.cancelled
        return BrokerError(
            f"{reason} {back}, with its bindings. "
            f"It was given {counted(past.given, 'message')} from the holding queues."
            + (cure if is_about_consumers else "")
        )

    def _suspects(self, transfer: Transfer, world: ReplaceWorld) -> str:
        """The clients that the failure is likely about."""
        session, key, past = self._session, self.step.key, transfer.past
        if world.clients.known and past.has_deleted:
            return f"Its consumers were: {named(world.clients.known)}.{world.clients.to_restart()}"
        if past.has_seen_by_name and not self._permit.can_catch:
            return f"Publishing here: {clients.publishers_in(session, key.vhost)}."
        if transfer.facts.target and transfer.facts.target.consumers:
            return f"Its consumers are: {clients.consumers_of(session, key)}."
        return ""

    def _note_missing(self, transfer: Transfer, world: ReplaceWorld) -> None:
        key, had = self.step.key, max(transfer.past.cancelled, transfer.goal.cancelled)
        now = transfer.facts.target.consumers if transfer.facts.target else 0
        if now >= had or transfer.goal.is_polled:
            return
        who = ""
        if world.clients.known:
            listed = clients.await_clients(
                self._session, key.vhost, lambda found: len(found.of(key.name)) == now
            )
            who = f": {named(still_missing(world.clients.known, listed, key.name))}"
        lack = f"{self._name} still lacks {had - now:,} of its {counted(had, 'consumer')}{who}."
        self._context.journal.notes.append(lack + world.clients.to_restart())
