"""What a change does to the routes of published messages: the hazard `interrupts-publishers`, and notes."""

from collections.abc import Iterator, Mapping

from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.exchange import CONSISTENT_HASH, RECENT_HISTORY
from rabbit_setup._model.counts import Counts
from rabbit_setup._model.plan import INTERRUPTS_PUBLISHERS, Hazard, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._model.version import Since
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.transition import Transition
from rabbit_setup._routing.messages import examples, has_wildcard
from rabbit_setup._routing.stranded import queues_cut_off, stranded_message

_KEYS_MOVE = "keys move between the queues of {}, so a key's messages may be handled out of order"
# By exchange type, what else happens when a queue is unbound and bound again.
_ON_REBINDING = {
    CONSISTENT_HASH: _KEYS_MOVE,
    "x-modulus-hash": _KEYS_MOVE,
    RECENT_HISTORY: "{} sends its recent messages again",
}


CutOff = dict[Key, Resource]
"""The queues that stop getting a key, each with the binding that brought it."""


def hazards(
    step: Step, transition: Transition, cut_off: CutOff, counts: Mapping[Key, Counts]
) -> Iterator[Hazard]:
    reasons = list(_reasons(step, transition))
    if in_use := [
        f"{quoted(queue.name)} {'has' if counts[queue].takers else 'may have'} consumers, "
        f"and no longer gets {_key_of(binding)}"
        for queue, binding in cut_off.items()
        if counts[queue].takers != 0
    ]:
        # For a binding, that its key reaches no queue says it all.
        reasons += [] if reasons and step.key.kind == "binding" else [listed(in_use, 3)]
    return (Hazard(INTERRUPTS_PUBLISHERS, reason) for reason in reasons)


def cut_off_by(step: Step, transition: Transition) -> CutOff:
    """Other queues may still get the key, so that nothing is unroutable and no publisher notices."""
    before = transition.before
    if (step.key.kind, step.action) == ("binding", "delete") and not (step.part_of or step.goes_with):
        bindings = [step.resource]
    elif step.key.kind == "exchange" and step.action == "replace" and not step.part_of:
        bindings = [binding for binding in before.bindings_from(step.key) if transition.stays(binding.key)]
    else:
        return {}
    return {queue: b for b in bindings for queue in queues_cut_off(b, before, transition.after)}


def _reasons(step: Step, transition: Transition) -> Iterator[str]:
    before, after = transition.before, transition.after
    match step.key.kind, step.action:
        case "exchange", "delete" if not step.part_of:
            yield "publishing to it will fail"
        case "exchange", "replace" if must_delete_first(step):
            yield "for a moment, publishing to it fails or reaches no queue"
            # Only a new type reads a binding in another way.
            reread = (
                before.bindings_from(step.key) if before.type_of(step.key) != after.type_of(step.key) else ()
            )
            staying = (binding for binding in reread if transition.stays(binding.key))
            if lost := [binding for binding in staying if stranded_message(binding, before, after)]:
                yield f"{listed(map(_key_of, lost))} will reach no queue"
        case "binding", "delete" if transition.in_slot_of(step.resource):
            name, exchange = (quoted(step.resource[end]) for end in ("destination", "source"))
            yield f"{name} must be unbound from {exchange} for a moment, when a publish may reach no queue"
            if before.type_of(source_of(step.resource)) == CONSISTENT_HASH:
                yield _KEYS_MOVE.format(exchange)
        case "binding", "delete" if not step.part_of and stranded_message(step.resource, before, after):
            yield f"{_key_of(step.resource)} will reach no queue"
        case "binding", "delete" if not step.part_of and before.type_of(source_of(step.resource)) is None:
            # Only between two sets of files, where another team declares the exchange.
            yield f"{_key_of(step.resource)} may reach no queue"


def notes(step: Step, transition: Transition) -> Iterator[str]:
    """For a removed binding whose key other queues still get."""
    if (step.key.kind, step.action) != ("binding", "delete") or step.part_of:
        return
    binding, queue = step.resource, destination_of(step.resource)
    exchange_type = transition.before.type_of(source_of(binding))
    if _ON_REBINDING.get(str(exchange_type)) == _KEYS_MOVE:
        yield f"Afterwards, {_KEYS_MOVE.format(quoted(binding['source']))}."
    elif queue.kind == "queue" and not step.goes_with:
        messages = examples(binding, exchange_type)
        if any(queue not in transition.after.reachable(message) for message in messages):
            yield f"{quoted(queue.name)} no longer gets {_key_of(binding)}."


def notes_on_bindings(replacement: Step, transition: Transition) -> Iterator[str]:
    bindings = transition.dependents.bindings(replacement.key)
    if kept := [b for b in bindings if transition.stays(b.key) and not b.facts.get("internal")]:
        yield f"Keeps {counted(len(kept), 'binding')}: {listed(map(_route, kept), 10)}."
    for exchange in map(source_of, kept):
        if effect := _ON_REBINDING.get(str(transition.before.type_of(exchange))):
            yield f"When it is bound again, {effect.format(quoted(exchange.name))}."
    if replacement.key.kind == "exchange":
        if dropped := [_route(binding) for binding in bindings if binding.facts.get("internal")]:
            yield f"Their clients must bind these again: {listed(dropped)}."
        drops_them = transition.version >= Since.TOPIC_PERMISSION_GOES_WITH_EXCHANGE
        if drops_them and "topic_permission" in transition.snapshot.unread:
            yield "This login cannot see topic permissions; the broker drops any that name this exchange."


def notes_on_renaming(old: Key, transition: Transition) -> Iterator[str]:
    bindings = (
        b
        for b in transition.dependents.bindings(old)
        if transition.stays(b.key) and not b.facts.get("internal")
    )
    if moved := [_route(binding) for binding in bindings if binding.key not in transition.parts]:
        yield f"Takes over {counted(len(moved), 'binding')}: {listed(moved, 10)}."


def _route(binding: Resource) -> str:
    key = f" on {quoted(binding['routing_key'])}" if binding["routing_key"] else ""
    return f"{quoted(binding['source'])} -> {quoted(binding['destination'])}{key}"


def _key_of(binding: Resource) -> str:
    if has_wildcard(binding["routing_key"]):
        return f"some keys that match {quoted(binding['routing_key'])}"
    if binding["routing_key"]:
        return f"the key {quoted(binding['routing_key'])}"
    return f"what went to {quoted(binding['destination'])}"
