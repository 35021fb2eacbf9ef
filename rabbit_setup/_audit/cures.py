"""The cures that are topology. Each is the part of a vhost's entry to lay over the broker's export."""

from collections.abc import Callable
from typing import Any

from rabbit_setup._frameworks import messenger
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.queue import QUORUM
from rabbit_setup._lint.context import Context
from rabbit_setup._model.names import BROWSABLE_DELIVERY_LIMIT, MAX_NAME_BYTES, UNROUTABLE, LadderNames
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.version import Since
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY
from rabbit_setup._routing.patterns import exactly

TopologyPatch = dict[str, Any]

# What the names of a ladder's parts add to their queue's.
_ROOM_FOR_SUFFIXES = 32


def topology_cure(rule: str, context: Context, subject: Key) -> TopologyPatch | None:
    entry = _CURES[rule](context, subject) if rule in _CURES else None
    return {"vhosts": {subject.vhost: entry}} if entry else None


def _catch_unroutable(context: Context, key: Key) -> TopologyPatch | None:
    namesakes = (context.find(key.sibling(kind, UNROUTABLE)) for kind in ("exchange", "queue"))
    is_taken = any(namesake and not namesake.generated_by for namesake in namesakes)
    exchange = context.find(key)
    if not key.name or not exchange or is_taken or context.router.alternate(key):
        return None
    if not key.name.startswith("amq."):
        return {UNROUTABLE: True}
    # The shorthand leaves the built-in exchanges alone.
    policy = {"pattern": exactly([key.name]), "apply_to": "exchanges", "definition": {ALTERNATE: UNROUTABLE}}
    has_policy = context.policies.winner(exchange)
    return None if has_policy else {UNROUTABLE: True, "policies": {f"{UNROUTABLE}.{key.name}": policy}}


def _keeping_queue(**more: Any) -> TopologyPatch:
    return {"type": QUORUM, "arguments": {"x-delivery-limit": BROWSABLE_DELIVERY_LIMIT}, **more}


def _give_dead_letters_a_queue(context: Context, queue: Key) -> TopologyPatch | None:
    """The queue's own arguments stay: to change them would replace it."""
    exchange = context.dead_letter_exchanges[queue]
    if not exchange.name:
        name = context.router.settings(queue).get(DEAD_LETTER_KEY)
        return {"queues": {name: _keeping_queue()}} if name and not name.startswith("amq.") else None
    if context.find(exchange):
        return _catch_unroutable(context, exchange)
    parked = queue.sibling("queue", f"{exchange.name}.parked")
    if exchange.name.startswith("amq.") or context.find(parked) or not _has_room(exchange):
        return None
    return {
        "exchanges": {exchange.name: {"type": "fanout"}},
        "queues": {parked.name: _keeping_queue(bindings=[{"exchange": exchange.name}])},
    }


def _has_room(key: Key) -> bool:
    return len(key.name.encode()) + _ROOM_FOR_SUFFIXES <= MAX_NAME_BYTES


def _changed(queue: Resource, **changes: Any) -> TopologyPatch:
    """With all that it has now, so that the entry also stands by itself."""
    now = {
        "type": queue.attributes.get("type"),
        "auto_delete": queue["auto_delete"],
        "arguments": queue["arguments"],
    }
    return {"queues": {queue.key.name: {name: value for name, value in now.items() if value} | changes}}


def _can_get_error_queue(context: Context, queue: Key) -> bool:
    if messenger.retries_itself(context.resources[queue]):
        return False
    settings, names = context.router.settings(queue), LadderNames(queue.name)
    # With a length limit, only its owner can say whether a full queue should refuse or park.
    is_undecided = settings.keys() & {"max-length", "max-length-bytes"} and "overflow" not in settings
    parts = (
        queue.sibling(kind, name) for kind in ("queue", "exchange") for name in (names.error, names.dead)
    )
    is_free = DEAD_LETTER_EXCHANGE not in settings and not any(map(context.find, parts))
    return context.version >= Since.LADDERS and is_free and not is_undecided and _has_room(queue)


def _add_error_queue(context: Context, key: Key) -> TopologyPatch | None:
    if not _can_get_error_queue(context, key) or context.router.settings(key).get("delivery-limit", 0) < 0:
        return None
    return _changed(context.resources[key], error_queue=True, dead_letter_via="policy")


def _make_quorum(context: Context, key: Key) -> TopologyPatch | None:
    if messenger.owns(context.resources[key]):
        return None  # it takes a new name, and a deployment
    error_queue = {"error_queue": True} if _can_get_error_queue(context, key) else {}
    return _changed(context.resources[key], type=QUORUM, **error_queue)


def _drop_removed_features(context: Context, key: Key) -> TopologyPatch | None:
    resource = context.resources[key]
    if key.kind == "queue":
        return None if resource["durable"] else _changed(resource, durable=True)
    mirroring = {name: None for name in resource["definition"] if name.startswith("ha-")}
    section = KINDS[key.kind].section
    if len(mirroring) < len(resource["definition"]):
        policy = {**resource.attributes, "definition": {**resource["definition"], **mirroring}}
        return {section: {key.name: policy}} if mirroring else None
    is_glob = "*" in key.name or "?" in key.name
    return None if is_glob else {"owns": {section: [key.name]}, section: {key.name: None}}


CAN_BECOME_QUORUM = "can-become-quorum"

_CURES: dict[str, Callable[[Context, Key], TopologyPatch | None]] = {
    "dropping-unroutable": _catch_unroutable,
    "drops-unroutable": _catch_unroutable,
    "dead-letters-lost": _give_dead_letters_a_queue,
    "delivery-limit-drops": _add_error_queue,
    "removed-feature": _drop_removed_features,
    CAN_BECOME_QUORUM: _make_quorum,
}
