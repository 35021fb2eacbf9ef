"""Delete queues, checking each again just before."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack

from rabbit_setup._kinds.queue import CLASSIC, is_quorum
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.counts import count_queues, prove_empty
from rabbit_setup._management.deleting import delete_queue
from rabbit_setup._management.journal import PARALLEL_WRITES, Journal
from rabbit_setup._management.session import Session
from rabbit_setup._model.counts import Counts, Sureness
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import DROPS_CONSUMERS, LOSES_MESSAGES, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._plan.consent import Consent


def remove_queues(session: Session, steps: Sequence[Step], consent: Consent, journal: Journal) -> None:
    """`steps` are the queues and their bindings. One queue that is not as planned stops them all.

    A queue stays bound until the delete itself, so one that must stay, or a killed run, misses nothing.
    """
    queues = [step for step in steps if step.key.kind == "queue"]
    guarded = {step.key for step in queues if not consent.allows(LOSES_MESSAGES, step)}

    def are_as_planned(is_empty: Callable[[Counts], bool]) -> bool:
        for step in queues:
            held = counts[step.key]
            if step.key in guarded and not is_empty(held):
                journal.fail(step.key, f"It {held.in_words()} now, and {LOSES_MESSAGES} is not allowed.")
            elif held.takers and not consent.allows(DROPS_CONSUMERS, step):
                journal.fail(step.key, f"It has consumers now, and {DROPS_CONSUMERS} is not allowed.")
        return not journal.failed

    counts = count_queues(session, (step.key for step in queues))
    if not are_as_planned(lambda held: not held.exactly_ready):
        return
    consumed = [
        s.key for s in queues if s.key in guarded and is_quorum(s.resource) and counts[s.key].consumers
    ]
    counts |= _prove_beside_consumers(session, guarded, consumed, journal)
    # A classic queue's proof is as old as the wait for the quorum queues.
    counts |= count_queues(session, (s.key for s in queues if s.resource["type"] == CLASSIC))
    if are_as_planned(lambda held: held.is_proved_empty):
        in_parallel(lambda step: _remove(session, step, consent, journal), queues, PARALLEL_WRITES)
    for step in steps:
        if step.goes_with in journal.done:
            journal.succeed(step.key)


def _prove_beside_consumers(
    session: Session, queues: Collection[Key], consumed: Sequence[Key], journal: Journal
) -> dict[Key, Counts]:
    """A quorum queue's statistics would miss a message that a consumer got in their last seconds."""
    with ExitStack() as stack:
        caught = {}
        for key in consumed:
            from rabbit_setup._amqp.tap import Tap

            tap = stack.enter_context(Tap(session.amqp(key.vhost), key.name))
            tap.start(20)
            caught[key] = tap.held
        counts = prove_empty(session, queues, on_wait=journal.waiting)
        return counts | {
            key: Counts(len(found), sureness=Sureness.EXACT) for key, found in caught.items() if found
        }


def _remove(session: Session, step: Step, consent: Consent, journal: Journal) -> None:
    may_lose, may_drop = (consent.allows(hazard, step) for hazard in (LOSES_MESSAGES, DROPS_CONSUMERS))
    try:
        with journal.writing():
            delete_queue(session, step.resource, may_lose=may_lose, may_drop=may_drop)
        journal.succeed(step.key)
    except BrokerError as error:
        journal.fail(step.key, str(error))
