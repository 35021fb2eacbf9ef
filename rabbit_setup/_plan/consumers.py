"""What a replacement means for the consumers that a queue has: the hazard `interrupts-consumers`."""

from collections.abc import Iterator, Sequence

from rabbit_setup._model.clients import Consumer, named
from rabbit_setup._model.plan import INTERRUPTS_CONSUMERS, Hazard, Step
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._model.version import Since, Version
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.redeclare import becomes_quorum


def hazards(step: Step, consumers: int | None, attached: Sequence[Consumer]) -> Iterator[Hazard]:
    """For a queue that is moved. `attached` are those of its `consumers` that the broker lists."""
    if consumers != 0 and must_delete_first(step):
        who = f"its {counted(consumers, 'consumer')}" if consumers else "any consumers"
        names = f" ({named(consumer.client for consumer in attached)})" if attached else ""
        reason = f"if you allow this, {who}{names} must subscribe again; if not, they must leave first"
        yield Hazard(INTERRUPTS_CONSUMERS, reason, only_with=INTERRUPTS_CONSUMERS)


def objection(step: Step, attached: Sequence[Consumer]) -> str | None:
    """Why the queue cannot be swapped under the consumers that it has."""
    if not must_delete_first(step):
        return None
    name = quoted(step.key.name)
    if exclusive := [consumer.client for consumer in attached if consumer.is_exclusive]:
        return f"{name} cannot be emptied beside its exclusive consumer: {named(exclusive)}. Stop that first."
    shared = [consumer.client for consumer in attached if consumer.has_global_prefetch]
    if shared and becomes_quorum(step):
        return (
            f"{name} has consumers with a global prefetch, which a quorum queue refuses: {named(shared)}. "
            "Give them a prefetch for each consumer first."
        )
    return None


def notes(step: Step, attached: Sequence[Consumer], version: Version) -> Iterator[str]:
    unlimited = [consumer.client for consumer in attached if consumer.acknowledges and consumer.prefetch == 0]
    if why := objection(step, attached):
        yield why
    elif unlimited and becomes_quorum(step) and version >= Since.NO_GLOBAL_PREFETCH_IN_LISTS:
        yield (
            f"These have no prefetch of their own: {named(unlimited)}. If they use a global one, which this "
            "broker does not show, a quorum queue will refuse them."
        )
