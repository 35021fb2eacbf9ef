"""Delete queues, checking each again just before."""

from collections.abc import Callable, Sequence

from rabbit_setup._apply.access import Access
from rabbit_setup._apply.census import Census
from rabbit_setup._apply.journal import Journal, UndoneError, create, delete
from rabbit_setup._kinds.base import Request
from rabbit_setup._kinds.queue import CLASSIC, QUEUE
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import DROPS_CONSUMERS, LOSES_MESSAGES, Step
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.snapshot import Load
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.dependents import Dependents
from rabbit_setup._plan.limits import holdings

PARALLEL_WRITES = 8


def delete_queue(access: Access, queue: Resource, *, may_lose: bool, may_drop: bool) -> None:
    """The last guard. Raises UndoneError, with the queue intact, if it is in use or not empty after all."""
    name = quoted(queue.key.name)
    if queue["type"] == CLASSIC or (may_lose and may_drop):
        # The broker's own conditions work on classic queues only.
        conditions = [
            text
            for text, wanted in (("if-empty=true", not may_lose), ("if-unused=true", not may_drop))
            if wanted
        ]
        try:
            access.client.send(Request("DELETE", QUEUE.path(queue.key), query="&".join(conditions)))
        except RejectedError as error:
            raise UndoneError(f"{name} was not deleted. {error}") from None
        return
    from rabbit_setup._amqp import counts, requests

    try:
        connection = access.amqp(queue.key.vhost)
    except BrokerError:
        if not may_lose:
            raise
        # Without AMQP, the statistics that were just checked are all that is known of its consumers.
        delete(access.client, [queue])
        return
    ready, consumers = counts.sure_counts(connection, queue.key.name)
    if (ready and not may_lose) or (consumers and not may_drop):
        raise UndoneError(f"{name} now has {counted(ready, 'message')} and {counted(consumers, 'consumer')}.")
    if (lost := requests.delete_queue(connection, queue.key.name)) and not may_lose:
        raise BrokerError(f"{counted(lost, 'message')} reached {name} as it was deleted, and went with it.")


def remove_queues(
    access: Access, steps: Sequence[Step], dependents: Dependents, consent: Consent, journal: Journal
) -> None:
    """`steps` are the queues and their bindings. One queue that is not as planned stops them all."""
    queues = [step for step in steps if step.key.kind == "queue"]
    guarded = {step.key: step.resource for step in queues if not consent.allows(LOSES_MESSAGES, step)}
    census = Census(access)
    unbound = [binding for key in guarded for binding in dependents.bindings(key)]

    def object_to(step: Step, load: Load, is_empty: Callable[[Load], bool]) -> bool:
        if step.key in guarded and not is_empty(load):
            journal.fail(step.key, f"It {holdings(load)} now, and {LOSES_MESSAGES} is not allowed.")
        elif load.consumers and not consent.allows(DROPS_CONSUMERS, step):
            journal.fail(step.key, f"It has consumers now, and {DROPS_CONSUMERS} is not allowed.")
        return step.key in journal.failed

    loads = census.look(step.resource for step in queues)
    if [step for step in queues if object_to(step, loads[step.key], lambda load: not load.ready)]:
        return
    try:
        # A queue is proved empty only while nothing is routed to it.
        in_parallel(lambda binding: delete(access.client, [binding]), unbound, PARALLEL_WRITES)
        loads |= census.prove(
            guarded.values(), lambda n: journal.progress(f"Proving {counted(n, 'queue')} empty", 0, 0)
        )
        if not [
            step for step in queues if object_to(step, loads[step.key], lambda load: load.is_proved_empty)
        ]:
            in_parallel(lambda step: _remove(access, step, consent, journal), queues, PARALLEL_WRITES)
    finally:
        had_written, journal.has_written = journal.has_written, True
        kept = [b for key in guarded if key not in journal.done for b in dependents.bindings(key)]
        sources = [r for r in dependents.vanishing(unbound) if r.key.kind == "exchange"] if kept else []
        create(access.client, [*sources, *kept])
        journal.has_written = had_written
    for step in steps:
        if step.goes_with in journal.done:
            journal.succeed(step.key)


def _remove(access: Access, step: Step, consent: Consent, journal: Journal) -> None:
    may_lose, may_drop = (consent.allows(hazard, step) for hazard in (LOSES_MESSAGES, DROPS_CONSUMERS))
    try:
        delete_queue(access, step.resource, may_lose=may_lose, may_drop=may_drop)
        journal.succeed(step.key)
    except BrokerError as error:
        journal.has_written |= not isinstance(error, UndoneError)
        journal.fail(step.key, str(error))
