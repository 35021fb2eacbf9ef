"""The objects that exist only while a replacement is under way. They are its whole memory."""

import hashlib
import json
from dataclasses import dataclass

from rabbit_setup._kinds.binding import destination_of, redirected
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import BROWSABLE_DELIVERY_LIMIT, MOVE_PREFIX
from rabbit_setup._model.resource import Attributes, Key, Resource, Resources, canonical
from rabbit_setup._model.text import quoted
from rabbit_setup._routing.patterns import escape
from rabbit_setup._routing.policies import Policies
from rabbit_setup._routing.shorthands import keeping_queue

MARKER = "x-rabbit-setup-move"
_MARKER_FORMAT = 1
_HARMFUL_KEYS = ("message-ttl", "expires", "max-length", "delivery-limit", "delayed-retry-", "federation-")


@dataclass(frozen=True)
class Holding:
    """Their names leave out the object's own, so that a policy written for it does not match them."""

    subject: Key

    @property
    def prefix(self) -> str:
        identity = f"{self.subject.kind}/{self.subject.name}".encode()
        return MOVE_PREFIX + hashlib.sha256(identity).hexdigest()[:16]

    def _key(self, kind: str, role: str) -> Key:
        return self.subject.sibling(kind, f"{self.prefix}.{role}")

    @property
    def lock(self) -> Key:
        return self._key("queue", "lock")

    @property
    def inbox(self) -> Key:
        """Takes over the queue's bindings. It is made first and deleted last."""
        return self._key("queue", "in")

    @property
    def backlog(self) -> Key:
        """Takes the messages that the queue held."""
        return self._key("queue", "backlog")

    @property
    def to_backlog(self) -> Key:
        return self._key("exchange", "backlog")

    @property
    def to_queue(self) -> Key:
        return self._key("exchange", "return")

    @property
    def record(self) -> Key:
        """For a replacement that carries no messages: an exchange whose marker lists what to restore."""
        return self._key("exchange", "record")

    @property
    def shield_name(self) -> str:
        return f"{self.prefix}.shield"

    def shields(self, policies: Policies) -> list[Resource]:
        """Policies that outrank those which would expire or trim the holding queues."""
        shields = []
        for kind in ("policy", "operator_policy"):
            winners = [policies.winner(keeping_queue(key), kind) for key in (self.inbox, self.backlog)]
            winners = [winner for winner in winners if winner and winner.key.name != self.shield_name]
            if any(key.startswith(_HARMFUL_KEYS) for w in winners if w for key in w["definition"]):
                attributes = {
                    "pattern": f"^{escape(self.prefix)}",
                    "apply_to": "queues",
                    "priority": max(winner["priority"] for winner in winners if winner) + 1,
                    "definition": {"delivery-limit": BROWSABLE_DELIVERY_LIMIT},
                }
                shields.append(Resource(self.subject.sibling(kind, self.shield_name), attributes))
        return shields


@dataclass(frozen=True)
class Marker:
    was: Resource
    """The object before its replacement."""
    restore: tuple[Resource, ...] = ()
    carries_messages: bool = True

    def arguments(self) -> Attributes:
        objects = [[r.key.kind, r.key.name, r.attributes] for r in (self.was, *self.restore)]
        return {MARKER: canonical({"format": _MARKER_FORMAT, "objects": objects})}


def unfinished(live: Resources) -> dict[Key, Marker]:
    """The replacements that were begun, by the object being replaced."""
    found = {}
    for key, resource in live.items():
        if key.name.startswith(MOVE_PREFIX) and MARKER in resource.attributes.get("arguments", ()):
            marker = _read_marker(resource)
            if key in (Holding(marker.was.key).inbox, Holding(marker.was.key).record):
                found[marker.was.key] = marker
    return found


def _read_marker(holder: Resource) -> Marker:
    try:
        document = json.loads(holder["arguments"][MARKER])
        if document["format"] != _MARKER_FORMAT:
            raise ValueError
        was, *restore = (
            Resource(holder.key.sibling(kind, name), values) for kind, name, values in document["objects"]
        )
    except (ValueError, TypeError, KeyError):
        cure = "Finish that replacement with the version that began it."
        raise BrokerError(
            f"{quoted(holder.key.name)} has a marker that this version cannot read. {cure}"
        ) from None
    return Marker(was, tuple(restore), holder.key.kind == "queue")


def as_if_finished(live: Resources, markers: dict[Key, Marker]) -> Resources:
    """The live resources with each binding where its replacement will put it back."""
    if not markers:
        return live
    view = dict(live)
    homes = {Holding(key).inbox: key for key in markers}
    for resource in live.values():
        if resource.key.kind == "binding" and (home := homes.get(destination_of(resource))):
            returned = redirected(resource, home)
            view.setdefault(returned.key, returned)
    for marker in markers.values():
        for resource in marker.restore:
            view.setdefault(resource.key, resource)
    return view
