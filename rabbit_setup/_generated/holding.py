"""The objects that exist only while a replacement is under way. They are its whole memory."""

import hashlib
import json
from dataclasses import dataclass, replace

from rabbit_setup._generated.shorthands import keeping_queue
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, make_binding, redirected, source_of
from rabbit_setup._kinds.exchange import EXCHANGE
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import BROWSABLE_DELIVERY_LIMIT, MOVE_PREFIX
from rabbit_setup._model.resource import Attributes, Key, Resource, Resources, canonical
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._model.text import quoted
from rabbit_setup._routing.patterns import escape
from rabbit_setup._routing.policies import Policies

MARKER = "x-rabbit-setup-move"
_MARKER_FORMAT = 2
"""Format 1 had no `polled`, `node` or `vhost`, and no catch beside it."""
TRACE_RECORD = f"{MOVE_PREFIX}trace"
"""An exchange that lists the nodes on which we have switched the vhost's tracing on."""
CATCH_SUFFIX = ".catch"
FIREHOSE = "amq.rabbitmq.trace"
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
    def caught(self) -> Key:
        """Takes the firehose's copies of what is published to the queue by name."""
        return self._key("queue", "caught")

    @property
    def queues(self) -> tuple[Key, Key, Key]:
        """In the order in which they are emptied."""
        return self.backlog, self.caught, self.inbox

    @property
    def catch(self) -> Key:
        """Picks those copies out. The vhost stays traced for as long as any such exchange exists."""
        return self.subject.sibling("exchange", self.prefix + CATCH_SUFFIX)

    @property
    def catch_binding(self) -> Resource:
        return make_binding(FIREHOSE, self.catch, "publish.")

    @property
    def to_backlog(self) -> Key:
        return self._key("exchange", "backlog")

    @property
    def backlog_binding(self) -> Resource:
        """It is there from before the first message enters a holding queue until after the last has left."""
        return make_binding(self.to_backlog.name, self.backlog)

    @property
    def way_in(self) -> Key:
        """The fanout through which copies reach the queue. The next run uses one that a killed run left."""
        return self._key("exchange", "carry")

    @property
    def to_queue(self) -> Key:
        """Bound to the new queue from when that may hold the only copy of a message."""
        return self._key("exchange", "return")

    @property
    def record(self) -> Key:
        """For a replacement that carries no messages: an exchange whose marker lists what to restore."""
        return self._key("exchange", "record")

    @property
    def renaming(self) -> Key:
        return self._key("exchange", "renaming")

    @property
    def renamed(self) -> Key:
        return self._key("exchange", "renamed")

    @property
    def shield_name(self) -> str:
        return f"{self.prefix}.shield"

    def threats(self, policies: Policies, kind: str) -> list[Resource]:
        """The policies of this kind that would apply to the holding queues, if any would harm them."""
        found = (policies.winner(keeping_queue(key), kind) for key in self.queues)
        winners = list(dict.fromkeys(w for w in found if w and w.key.name != self.shield_name))
        return (
            winners if any(key.startswith(_HARMFUL_KEYS) for w in winners for key in w["definition"]) else []
        )

    def shields(self, policies: Policies) -> list[Resource]:
        """Policies that outrank those which would expire or trim the holding queues."""
        shields = []
        for kind in ("policy", "operator_policy"):
            if winners := self.threats(policies, kind):
                attributes = {
                    "pattern": f"^{escape(self.prefix)}",
                    "apply_to": "queues",
                    "priority": max(winner["priority"] for winner in winners) + 1,
                    "definition": {"delivery-limit": BROWSABLE_DELIVERY_LIMIT},
                }
                shields.append(Resource(self.subject.sibling(kind, self.shield_name), attributes))
        return shields


def marker_arguments(marker: Marker) -> Attributes:
    objects = [[r.key.kind, r.key.name, r.attributes] for r in (marker.was, *marker.restore)]
    more = {
        "consumers": marker.consumers,
        "polled": marker.is_polled,
        "node": marker.node,
        "vhost": marker.vhost,
    }
    given = {name: value for name, value in more.items() if value}
    return {MARKER: canonical({"format": _MARKER_FORMAT, "objects": objects, **given})}


def rename_mark(mark: Key, old: Key, new: Key) -> list[Resource]:
    """An exchange bound to the old queue, with the new name as the key. It goes when that queue does."""
    exchange = EXCHANGE.from_file({"type": "fanout", "auto_delete": True})
    return [Resource(mark, exchange), make_binding(mark.name, old, new.name)]


def take_rename_marks(live: dict[Key, Resource]) -> tuple[dict[Key, Key], dict[Key, Key]]:
    """By old queue, the new one: of the renames that are made, and of those that are only begun.

    The marks leave `live`, since no rule should keep them, or be stopped by them.
    """
    made: dict[Key, Key] = {}
    begun: dict[Key, Key] = {}
    for binding in [
        r for key, r in live.items() if key.name.startswith(MOVE_PREFIX) and key.kind == "binding"
    ]:
        names = Holding(old := destination_of(binding))
        if (mark := source_of(binding)) in (names.renamed, names.renaming):
            (made if mark == names.renamed else begun)[old] = old.sibling("queue", binding["routing_key"])
            del live[binding.key]
            live.pop(mark, None)
    return made, begun


def is_rename_mark(exchange: str) -> bool:
    return exchange.startswith(MOVE_PREFIX) and exchange.endswith((".renaming", ".renamed"))


def traced_vhosts(live: Resources) -> list[Key]:
    """Those whose tracing a replacement has switched on, and not yet off again."""
    return [key.vhost_key for key in live if key.name == TRACE_RECORD and key.kind == "exchange"]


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
        if document["format"] not in (1, _MARKER_FORMAT):
            raise ValueError
        was, *restore = (
            Resource(holder.key.sibling(kind, name), values) for kind, name, values in document["objects"]
        )
        consumers, vhost = int(document.get("consumers", 0)), dict(document.get("vhost", {}))
    except (ValueError, TypeError, KeyError):
        cure = "Finish that replacement with the version that began it."
        raise BrokerError(
            f"{quoted(holder.key.name)} has a marker that this version cannot read. {cure}"
        ) from None
    return Marker(
        was,
        tuple(restore),
        holder.key.kind == "queue",
        consumers,
        bool(document.get("polled")),
        document.get("node"),
        vhost,
    )


def made_whole(live: Resources, markers: dict[Key, Marker]) -> Resources:
    """The live resources with each object that is being replaced in one piece, so that no rule misses it.

    What is deleted for the moment is marked absent. A binding that a holding queue has taken over stands
    where it will be put back, and `stored_bindings` finds it.
    """
    if not markers:
        return live
    whole = dict(live)
    for marker in markers.values():
        whole.setdefault(marker.was.key, replace(marker.was, facts={"absent": True}))
    homes = {Holding(key).inbox: key for key in markers}
    ways_in = {way.name for key in markers for way in (Holding(key).to_queue, Holding(key).way_in)}
    for key, binding in live.items():
        if key.kind == "binding" and (home := homes.get(destination_of(binding))):
            returned = redirected(whole.pop(key), home)
            facts = {**whole.get(returned.key, returned).facts, "diverted": binding}
            whole[returned.key] = replace(returned, facts=facts)
        elif key.kind == "binding" and binding["source"] in ways_in:
            del whole[key]
    promised = {r.key: r for marker in markers.values() for r in marker.restore if r.key not in whole}
    for key, resource in promised.items():
        # What it hangs on may have been deleted for good since.
        ends = (end for end in KINDS[key.kind].needs(resource) if end.vhost)
        if all(end in whole or end in promised for end in ends):
            whole[key] = replace(resource, facts={"absent": True})
    return whole


def stored_bindings(binding: Resource) -> list[Resource]:
    """A binding as the broker has it: to its own destination, to a holding queue, or to both."""
    own = [binding] if "properties_keys" in binding.facts else []
    return own + ([binding.facts["diverted"]] if "diverted" in binding.facts else [])
