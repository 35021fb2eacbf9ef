"""Wait for the consumers of queues to leave."""

from collections.abc import Collection

from rabbit_setup._management import clients
from rabbit_setup._management.counts import QUIET_SECONDS, count_queues
from rabbit_setup._management.journal import Journal, RolledBackError
from rabbit_setup._management.session import Session
from rabbit_setup._model.counts import Counts, Sureness
from rabbit_setup._model.plan import INTERRUPTS_CONSUMERS
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, listed, quoted


def await_no_consumers(session: Session, queues: Collection[Key], deadline: float, journal: Journal) -> None:
    """Raises RolledBackError if one still has consumers or unacknowledged messages at the deadline."""
    clock = session.clock
    stale_until: dict[Key, float] = {}
    while True:
        counts, now = count_queues(session, queues, with_holding=False), clock.now()
        for queue, held in counts.items():
            name = quoted(queue.name)
            if held.no_amqp:
                raise RolledBackError(f"Moving {name} needs AMQP: {held.no_amqp}.")
            if held.consumers and now >= deadline:
                who = clients.consumers_of(session, queue)
                cure = (
                    "Stop them, add --wait DURATION for them to leave, or swap the queue under them "
                    f"with --allow {INTERRUPTS_CONSUMERS}={queue.address()} and the plan's other hazards."
                )
                raise RolledBackError(f"{name} has {counted(held.consumers, 'consumer')}: {who}. {cure}")
            if held.is_polled and not held.consumers:
                # The statistics may still be those of a worker that has left.
                if now >= max(deadline, stale_until.setdefault(queue, now + 2 * QUIET_SECONDS)):
                    cure = (
                        "Stop it, or swap the queue under it with --allow "
                        f"{INTERRUPTS_CONSUMERS}={queue.address()}."
                    )
                    raise RolledBackError(f"{name} has a consumer that polls with basic.get. {cure}")
            elif held.out_of_reach and not held.consumers:
                # The count of a quorum queue may still be that of consumers who have left.
                lag = 0 if held.sureness is Sureness.EXACT else 2 * QUIET_SECONDS
                if now >= max(deadline, stale_until.setdefault(queue, now + lag)):
                    raise unacknowledged_refusal(session, queue, held)
        busy = [quoted(queue.name) for queue, held in counts.items() if held.takers or held.out_of_reach]
        if not busy:
            return
        journal.waiting(f"Waiting for the consumers of {listed(busy, 3)} to leave")
        clock.wait(0.5, "for consumers to leave")


def unacknowledged_refusal(session: Session, queue: Key, counts: Counts) -> RolledBackError:
    if counts.delayed:
        delayed = counted(counts.delayed, "message")
        cure = "Add --wait DURATION, longer than the delay."
        return RolledBackError(f"{quoted(queue.name)} holds back {delayed} for a delayed retry. {cure}")
    who = clients.holders_of_messages(session, queue.vhost)
    held = counted(counts.out_of_reach, "unacknowledged message")
    return RolledBackError(f"{quoted(queue.name)} has {held}. In this vhost, messages are held by: {who}.")
