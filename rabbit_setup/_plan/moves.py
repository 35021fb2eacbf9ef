"""The hazards of carrying a queue's messages, by the rule that the transfer itself keeps."""

from collections.abc import Iterator
from dataclasses import dataclass

from rabbit_setup._model.clients import named
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.plan import (
    ALTERS_MESSAGES,
    INTERRUPTS_CONSUMERS,
    LOSES_MESSAGES,
    MOVES_MESSAGES,
    Hazard,
    Step,
)
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.version import Since
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.facts import Applications
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing import limits
from rabbit_setup._routing.deaths import arrivals, dead_letter, delivery_limit, is_wait_queue
from rabbit_setup._routing.drops import Drops
from rabbit_setup._routing.policies import type_of
from rabbit_setup._routing.reach import Reaches
from rabbit_setup._routing.router import Router

_CARRIED = Hazard(MOVES_MESSAGES, "messages are carried over; some may arrive twice or out of order")


def tightened(transition: Transition, source: Key, target: Key) -> tuple[list[str], list[str]]:
    """The target's limits that are new to the messages: while they are carried, and in the end."""
    meanwhile, at_last = (transition.tightened(source, ahead) for ahead in transition.settings_ahead(target))
    return meanwhile, at_last


def interruption_risk(transition: Transition, queue: Key) -> str | None:
    before = transition.before
    return limits.interruption_risk(delivery_limit(before, queue), before.settings(queue))


def is_caught(step: Step, applications: Applications) -> bool:
    """Whether a replacement can catch what is published to the queue by name."""
    return applications.why_no_catch.get(step.key.vhost, "") is None


def may_have_workers(step: Step, transition: Transition) -> bool:
    """It is no part of a retry ladder, and no queue to wait in."""
    before = transition.before
    return not (step.part_of or (step.key in before.resources and is_wait_queue(before, step.key)))


def _hurt_by_burst(router: Router, queue: Key) -> str | None:
    """A wait queue is refilled at once.

    This is a limit of a queue that then gets all its messages at once.
    """
    if queue not in router.resources or not is_wait_queue(router, queue):
        return None
    letters = filter(None, (dead_letter(router, queue, sent, "expired") for sent in arrivals(router, queue)))
    for target in (target for letter in letters for target in router.trace(letter).queues):
        drops = Drops.of(router.settings(target), type_of(router.resources[target]), router.version)
        tries_again = drops.refuses_when_full and Reaches(router).keeps_dead_letters(queue)
        keys = [*(() if tries_again else drops.by_amount), *(["message-ttl"] if drops.has_short_ttl else ())]
        if keys and not is_wait_queue(router, target):
            return f"the {listed(keys)} of {quoted(target.name)}"
    return None


@dataclass
class Move:
    """A replacement that keeps the messages, or a rename. `held` is about the queue that they are in."""

    step: Step
    held: Counts
    transition: Transition
    applications: Applications

    def __post_init__(self) -> None:
        step, transition = self.step, self.transition
        self._source = step.renames or step.key
        self._by_name = self.applications.by_name.get(step.key.vhost)
        marker = transition.snapshot.replacements.get(step.key)
        self._is_attended = bool(self.held.takers or (marker and marker.consumers))
        self._is_uncounted = self._by_name is not None and not self._by_name.has_counters
        self._tightened = tightened(transition, self._source, step.key)
        queue_type = type_of(transition.after.resources[step.key])
        self._drops = [
            Drops.of(ahead, queue_type, transition.version) for ahead in transition.settings_ahead(step.key)
        ]

    def hazards(self) -> Iterator[Hazard]:
        step, held = self.step, self.held
        if not step.resumes and self.transition.snapshot.renaming.get(self._source) != step.key:
            yield _CARRIED
        risk = interruption_risk(self.transition, self._source)
        if risk and (step.renames or must_delete_first(step)) and not held.is_proved_empty:
            subject = "the old queue" if step.renames else "it"
            yield Hazard(LOSES_MESSAGES, f"{subject} {risk}: it {held.in_words()}")
        if reason := self.applications.why_copies_differ.get(step.key.vhost):
            yield Hazard(ALTERS_MESSAGES, reason)
        yield from self._of_limits()
        if not step.renames:
            yield from self._of_consumers()
        if not step.renames and must_delete_first(step):
            yield from self._of_publishers()
            yield from self._of_transactions()
            yield from self._of_dead_letters()

    def notes(self) -> Iterator[str]:
        step, drops = self.step, self._drops[0]
        if step.renames and drops.unattended:
            yield (
                f"Its {listed(drops.unattended)} could drop messages, "
                "so it may take over only once it has a consumer."
            )
        if step.renames:
            return
        if self._is_attended and (threats := self._threats(0)):
            yield f"If its consumers leave first, its {listed(threats)} may discard what it holds."
        if must_delete_first(step) and is_caught(step, self.applications):
            yield (
                "What is published to it by name meanwhile is caught. For that, "
                "the vhost is traced for a moment."
            )
        if (
            must_delete_first(step)
            and not self._why_commits_are_lost()
            and (clients := self._transactional())
        ):
            yield f"The broker may close the connection of a publisher in a transaction: {clients}."

    def _threats(self, when: int) -> list[str]:
        held, tighter = self.held, self._tightened[when]
        # Statistics of bytes lag, so they never prove anything. A count of ready messages is exact.
        messages = (
            0 if held.is_proved_empty else None if held.exactly_ready is None else max(held.exactly_ready, 1)
        )
        may_be_polled = self._may_be_polled()
        is_receiving = bool(held.publish_rate or may_be_polled) or (
            self._is_uncounted and bool(self.transition.before.bindings_to(self._source))
        )
        # With nobody to make room, even the limit that it has may be too little for what collects meanwhile.
        our_doing = [*tighter, *(limits.LENGTH_LIMITS if is_receiving else ())]
        our_doing += self._drops[when].by_time if may_be_polled else ()
        return self._drops[when].threats(our_doing, messages, None, is_receiving=is_receiving)

    def _may_be_polled(self) -> bool:
        """The swap may end a worker that nothing shows, and nothing would show whether it comes back."""
        step, clients = self.step, self.applications.in_vhost(self.step.key)
        is_unseen = self._is_uncounted and not self._is_attended and (clients.connected or clients.blind_spot)
        return bool(is_unseen) and not step.renames and may_have_workers(step, self.transition)

    def _of_limits(self) -> Iterator[Hazard]:
        meanwhile, at_last = self._threats(0), self._threats(1)
        if self._is_attended:
            # Its consumers get the messages as they make room. A limit that comes only afterwards is not
            # kept to.
            meanwhile, at_last = (
                [],
                [key for key in at_last if key not in self._tightened[0] and key in self._tightened[1]],
            )
        if self.step.renames:
            # What does not fit stays in the old queue.
            meanwhile, at_last = (
                [k for k in keys if k not in limits.LENGTH_LIMITS] for keys in (meanwhile, at_last)
            )
        if keys := at_last or meanwhile:
            whose = "" if at_last else ", from a policy that is pruned only afterwards,"
            which = (
                "the new"
                if set(keys) & {*self._tightened[0], *self._tightened[1]}
                else "with no consumer, its"
            )
            receives = "still receives" if self.held.publish_rate else "may still receive"
            state = receives if self.held.is_proved_empty else self.held.in_words()
            reason = f"{which} {listed(keys)}{whose} may discard what it holds: it {state}"
            unseen = "; a worker may poll it, which this broker does not count, and may not come back"
            yield Hazard(LOSES_MESSAGES, reason + (unseen if self._may_be_polled() else ""))

    def _of_consumers(self) -> Iterator[Hazard]:
        drops, by_name = self._drops[0], self._by_name
        if self._is_attended and drops.is_too_quick:
            reason = "its message-ttl is under a second, too short to refill it as its consumers make room"
        elif self._is_attended and drops.deliveries is not None and by_name and not by_name.has_counters:
            reason = (
                "the broker counts no deliveries, "
                "so nothing would show its delivery limit dropping messages that "
                "consumers fail on; give it a dead-letter exchange, or set management.rates_mode to basic"
            )
        else:
            return
        yield Hazard(
            LOSES_MESSAGES, reason, only_with=INTERRUPTS_CONSUMERS if must_delete_first(self.step) else None
        )

    def _of_publishers(self) -> Iterator[Hazard]:
        reach = self.transition.reaches.of(self.step.key, self._by_name)
        why_not = self.applications.why_no_catch.get(self.step.key.vhost)
        if why_not and (reach.by_name.is_used is not False or reach.links):
            who = "a shovel or federation names it" if reach.by_name.is_used is False else reach.by_name.why
            reason = f"what is published to it by name while it is absent is lost ({who})"
            yield Hazard(LOSES_MESSAGES, f"{reason}, and cannot be caught, since {why_not}")

    def _of_transactions(self) -> Iterator[Hazard]:
        if not (reason := self._why_commits_are_lost()):
            return
        if clients := self._transactional():
            yield Hazard(LOSES_MESSAGES, f"{reason}; stop these, or have them use confirms: {clients}")
        elif self._by_name and (why := self.applications.in_vhost(self.step.key).blind_spot):
            yield Hazard(LOSES_MESSAGES, f"{reason}, and none can be ruled out: {why}")

    def _of_dead_letters(self) -> Iterator[Hazard]:
        if self.held.is_proved_empty and self.held.publish_rate == 0:
            return
        # A roll-back refills it too.
        sides = (self.transition.after, self.transition.before)
        if found := next(filter(None, (_hurt_by_burst(side, self.step.key) for side in sides)), None):
            yield Hazard(LOSES_MESSAGES, f"its messages then fall due together, and {found} may discard some")

    def _why_commits_are_lost(self) -> str | None:
        """A message in a transaction is routed when it is published, and delivered when that is committed."""
        if self.transition.version < Since.COMMIT_FAILS_FOR_A_DELETED_QUEUE:
            return (
                "RabbitMQ 3 loses what is published in a transaction that is open while the queue is swapped"
            )
        old = self.step.before
        if self._is_attended and old and old["arguments"].get("x-single-active-consumer"):
            return (
                "apply cannot go ahead of its single active consumer, "
                "so a transaction that commits just before the swap may be lost"
            )
        return None

    def _transactional(self) -> str:
        clients = self.applications.in_vhost(self.step.key).transactional
        return named(clients) if clients else ""
