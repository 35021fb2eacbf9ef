"""One queue's replacement from end to end: the move, the wait for its consumers, and the way back."""

from rabbit_setup._management.clients import await_clients
from rabbit_setup._management.journal import RolledBackError
from rabbit_setup._model.clients import Client, named
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import INTERRUPTS_CONSUMERS, LOSES_MESSAGES, Step
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._model.text import counted
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.diff import is_current
from rabbit_setup._routing import limits
from rabbit_setup._transfers.replace import comeback
from rabbit_setup._transfers.replace.hops import Hops
from rabbit_setup._transfers.replace.move import QueueMove, Room
from rabbit_setup._transfers.replace.shared import SharedByMoves
from rabbit_setup._transfers.replace.waiting import await_no_consumers

_USUAL_PATIENCE_SECONDS = 60


def swap_queue(step: Step, consent: Consent, shared: SharedByMoves) -> None:
    hops, live = Hops(step, shared), shared.snapshot.resources.get(step.key)
    if live is None:
        raise RolledBackError(f"{hops.name} was deleted meanwhile. Plan again.")
    earlier = shared.snapshot.replacements.get(step.key)
    may_interrupt = consent.allows(INTERRUPTS_CONSUMERS, step)
    marker = earlier or Marker(live, consumers=hops.consumers() if may_interrupt else 0)
    wanted = Resource(step.key, {"type": marker.was["type"], **step.resource.attributes})
    is_old = not live.is_absent and not is_current(wanted, live)
    if not (is_old or earlier):
        return
    patience = (shared.wait or _USUAL_PATIENCE_SECONDS) if may_interrupt else None
    if is_old and patience is None:
        await_no_consumers(shared.session, [step.key], shared.deadline, shared.journal)
    settings = shared.policies.effective(wanted)
    tightened = shared.transition.tightened(step.key, settings)
    move = QueueMove(hops, marker, Room(settings, tightened, consent.allows(LOSES_MESSAGES, step)), patience)
    # A run that was killed has cancelled them, unless these are the old files.
    move.interrupted = 0 if is_old or is_current(wanted, marker.was) else marker.consumers
    move.run(live, wanted, resumes=earlier is not None)
    if patience and move.interrupted and (failure := _await_consumers(hops, move, patience)):
        raise _put_back(hops, wanted, live if is_old else marker.was, patience, failure)
    if not patience and move.interrupted and (now := hops.consumers()) < move.interrupted:
        had = counted(move.interrupted, "consumer")
        shared.journal.notes.append(f"{hops.name} had {had} when its swap began, and has {now:,} now.")


def _await_consumers(hops: Hops, move: QueueMove, patience: float) -> str | None:
    """What went wrong, if none of them is back."""
    session, key, before = hops.shared.session, hops.key, move.interrupted_clients
    hops.shared.report(f"Waiting for the consumers of {hops.name} to come back", 0, 0)
    refused: list[Client] = []
    result = comeback.watch(
        session.clock,
        move.interrupted,
        patience,
        count=hops.consumers,
        nudge=lambda consumers: comeback.close_silent(session, key, before, consumers, refused),
    )
    notes = hops.shared.journal.notes
    stuck = f" The login may not close {named(refused)}, so restart those." if refused else ""
    if result.closed:
        notes.append(f"Closed the connection of {named(result.closed)}, which did not return to {hops.name}.")
    if not result.staying:
        what = (
            "came back and were thrown out again"
            if result.has_seen_any
            else f"did not come back in {patience:g} s"
        )
        return f"The consumers of {hops.name} {what}{f': {named(before)}' if before else ''}.{stuck}"
    if result.staying < move.interrupted:
        now = await_clients(session, key.vhost, lambda clients: len(clients.of(key.name)) == result.staying)
        who = f": {named(comeback.still_missing(before, now, key.name))}" if before else ""
        lost = f"{move.interrupted - result.staying:,} of its {counted(move.interrupted, 'consumer')}"
        notes.append(f"{hops.name} still lacks {lost}{who}.{stuck}")
    return None


def _put_back(hops: Hops, new: Resource, old: Resource, patience: float, failure: str) -> BrokerError:
    """The same move the other way. The old queue's time limits are what its messages were under anyway."""
    shared = hops.shared
    settings = shared.policies.effective(old)
    tightened = limits.tightened(shared.policies.effective(new), settings)
    room = Room(settings, [key for key in tightened if key in limits.LENGTH_LIMITS], may_lose=False)
    try:
        QueueMove(hops, Marker(old), room, patience).run(new, old, resumes=False)
    except BrokerError as error:
        return BrokerError(f"{failure} The old queue could not be put back: {error}")
    return BrokerError(
        f"{failure} The old queue is back, with its bindings and its messages. "
        "Their logs say why; often they declare the queue as it was. Restart any that have ended."
    )
