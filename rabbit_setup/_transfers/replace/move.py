"""Replace a queue and keep its messages. docs/concepts/replacement.md has the steps and their guarantees.

Every step can be repeated, and each run works out where to begin from the broker alone.
"""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rabbit_setup._amqp import history
from rabbit_setup._amqp.copies import moved_copy
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._generated.holding import Holding
from rabbit_setup._generated.ladder import is_step_exchange
from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._kinds.queue import CLASSIC, QUEUE
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.counts import QUIET_SECONDS, ready_bytes
from rabbit_setup._management.deleting import delete_queue
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._management.journal import RolledBackError, create
from rabbit_setup._model.clients import Client
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import LOSES_MESSAGES
from rabbit_setup._model.resource import Attributes, Key, Resource
from rabbit_setup._model.snapshot import Marker
from rabbit_setup._model.text import counted
from rabbit_setup._model.version import Since
from rabbit_setup._plan.diff import is_current
from rabbit_setup._routing import limits
from rabbit_setup._transfers.replace.drain import Drain
from rabbit_setup._transfers.replace.holding_queues import NEW_QUEUE_SECONDS, HoldingQueues
from rabbit_setup._transfers.replace.hops import IN_FLIGHT_SECONDS, Hops, WithinBytes

_NEARLY_EMPTY = 100
_ROUNDS = 5
_LAST_ROUNDS = 30
_SWAPS = 3
"""How often a client may declare the queue in the gap before we give way."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Room:
    """The limits of the new queue that its messages were not under before."""

    settings: Attributes
    tightened: Sequence[str]
    may_lose: bool

    def lack(self, name: str, messages: int, size: int) -> str | None:
        refuses = limits.refuses_when_full(self.settings)
        for key, amount in (("max-length", messages), ("max-length-bytes", size)):
            if key in self.tightened and (refuses or not self.may_lose) and amount > self.settings[key]:
                cure = "Raise it" if refuses else f"Raise it, or allow {LOSES_MESSAGES}"
                limit = f"{key} {self.settings[key]:,}"
                return f"The new {name} has {limit}, but its backlog comes to {amount:,}. {cure}."
        return None

    def expiry(self, name: str, messages: int) -> str | None:
        timed = [key for key in self.tightened if key not in limits.LENGTH_LIMITS]
        if not (timed and messages) or self.may_lose:
            return None
        reason = f"{name} now holds {counted(messages, 'message')}, which its new {timed[0]} may discard."
        return f"{reason} To accept that, add --allow {LOSES_MESSAGES}."


class QueueMove:
    def __init__(self, hops: Hops, marker: Marker, room: Room, patience: float | None) -> None:
        """`patience` is how long consumers get to finish. With None, the queue must have no consumer."""
        self._hops = hops
        self._shared = hops.shared
        self._session = hops.shared.session
        self._key = hops.key
        self._name = hops.name
        self._names = Holding(hops.key)
        self._holding = HoldingQueues(hops.key, hops.shared)
        self._marker = marker
        self._room = room
        self._patience = patience
        self._has_deleted = False
        self.interrupted = 0
        """How many consumers the old queue had when it was deleted."""
        self.interrupted_clients: list[Client] = []

    def run(self, live: Resource, wanted: Resource, *, resumes: bool) -> None:
        self._begin("Making holding queues for")
        self._holding.make(self._marker, resumes=resumes)
        in_the_way = None if live.is_absent or is_current(wanted, live) else live
        must_declare = live.is_absent or (not in_the_way and self._delete_if_leaderless(live))
        try:
            if must_declare:
                in_the_way = self._declare(wanted)
            for _ in range(_SWAPS):
                if in_the_way:
                    live = in_the_way
                    self._divert()
                    self._delete(live, wanted, self._drain(live))
                    in_the_way = self._declare(wanted)
            if in_the_way:
                raise RolledBackError(
                    f"A client declares {self._name} as it was, faster than it can be swapped."
                )
        except (RolledBackError, RejectedError) as error:
            raise self._undo(self._marker.was if live.is_absent else live, str(error), resumes) from None
        self._give_back(bindings_first=False)

    def _begin(self, step: str) -> None:
        _log.debug("%s %s", step, self._name)

    def _divert(self) -> None:
        self._begin("Diverting the bindings of")
        self._holding.rebind(self._key, self._names.inbox)

    def _drain(self, old: Resource) -> int:
        """Returns the size of what it held."""
        self._begin("Emptying")
        if self._has_deleted and (old["auto_delete"] or old.facts.get("exclusive")):
            self._require_fit_for_messages(old)
        drain = Drain(self._hops, old, self._patience)
        drain.run()
        return drain.bytes_moved

    def _delete(self, old: Resource, wanted: Resource, size: int) -> None:
        self._begin("Deleting the old")
        held = sum(map(self._hops.ready, self._names.queues)) if self._room.tightened else 0
        if fault := self._room.lack(self._name, held, size) or self._room.expiry(self._name, held):
            raise RolledBackError(fault)
        # An application may have bound it since.
        self._holding.rebind(self._key, self._names.inbox)
        consumers = 0 if self._patience is None else self._hops.consumers()
        if consumers > self.interrupted:
            listed = read_clients(self._session, self._key.vhost).of(self._key.name)
            self.interrupted, self.interrupted_clients = consumers, [consumer.client for consumer in listed]
        self._shared.set_default_type_for(wanted)
        # Clients race us for the gap, so the declare that follows keeps this turn and waits for no other.
        with self._shared.declaring, self._shared.writes:
            delete_queue(self._session, old, may_drop=self._patience is not None)
            self._has_deleted = True
            with suppress(RejectedError):
                create(self._session.client, [wanted])

    def _delete_if_leaderless(self, new: Resource) -> bool:
        """A new queue that the broker died over never gets a leader. With no binding, it got no message."""
        way_in = self._names.to_queue
        if self._session.client.rows("exchanges", way_in.vhost, way_in.name, "bindings", "source"):
            return False
        if self._holding.bindings_to(self._key) or not self._session.leaderless([self._key]):
            return False
        self._shared.delete([new])
        return True

    def _declare(self, queue: Resource) -> Resource | None:
        """Returns the queue that a client has declared in its place, if one has."""
        self._begin("Declaring")
        if (found := self._read()) is None:
            try:
                with self._shared.declaring, self._shared.writes:
                    create(self._session.client, [queue])
            except RejectedError:
                if self._read() is None:
                    raise
            found = self._read()
        if found and not is_current(queue, found):
            return found
        if queue["type"] != CLASSIC:
            self._hops.wait(NEW_QUEUE_SECONDS, "for the new queue to be safe on disk")
        return None

    def _read(self) -> Resource | None:
        try:
            with self._shared.writes:
                row = self._session.client.get(*QUEUE.path(self._key), query=QUEUE.list_query)
        except NotFoundError:
            return None
        return QUEUE.from_wire(self._key.connection, row)

    def _require_fit_for_messages(self, queue: Resource) -> None:
        """For a queue that a client declared in the gap, which may be anything."""
        was, policies = self._marker.was, self._shared.policies
        is_fleeting = (
            queue["auto_delete"] or queue.facts.get("exclusive") or was["durable"] > queue["durable"]
        )
        if is_fleeting or limits.tightened(policies.effective(was), policies.effective(queue)):
            raise BrokerError(
                f"A client has declared {self._name} meanwhile, in a form that could lose messages. "
                "They wait in holding queues. Stop that client, delete its queue, and apply again."
            )

    def _undo(self, old: Resource, reason: str, resumes: bool) -> BrokerError:
        self._begin("Putting back")
        self._shared.set_default_type_for(old)
        if self._has_deleted or resumes:
            standing = self._declare(old) or old
            if not is_current(self._marker.was, standing):
                self._require_fit_for_messages(standing)
        self._give_back(bindings_first=True)
        if self._hops.has_copied or self._has_deleted or resumes:
            return BrokerError(
                f"{reason} {self._name} is back as it was, with its bindings and its messages."
            )
        return RolledBackError(reason)

    def _give_back(self, *, bindings_first: bool) -> None:
        """Move everything into the queue, new or old, and take the holding objects away."""
        self._begin("Refilling")
        names, holding, hops = self._names, self._holding, self._hops
        is_guarded = self._room.tightened and not bindings_first
        self._shared.create([make_binding(names.to_queue.name, self._key)])
        holding.rebind(
            names.inbox, self._key, lambda b: bindings_first or is_step_exchange(b["source"], self._key)
        )
        steps = {
            b["source"] for b in holding.bindings_to(self._key) if is_step_exchange(b["source"], self._key)
        }
        bytes_returned = 0

        def check_room(messages: int) -> None:
            if is_guarded and (fault := self._room.lack(self._name, messages, bytes_returned)):
                raise BrokerError(f"{fault} The messages wait in holding queues for the next apply.")

        def copy(delivery: Delivery) -> Outgoing:
            nonlocal bytes_returned
            bytes_returned += len(delivery.body)
            check_room(0)
            # The exchange that a message comes through is what tells the ladder its step.
            step = history.step_exchange(delivery, hops.work_queue)
            exchange = step if step and step in steps else names.to_queue.name
            # Some consumers, such as Celery, publish a retry to the exchange that the message came through.
            was_by_name = delivery.routing_key == self._key.name and not history.original_exchange(delivery)
            if was_by_name and not step and hops.may_publish_by_name:
                exchange = ""
            return moved_copy(delivery, exchange, queue=hops.work_queue, last_hop=True)

        limited = self._within_byte_limit(copy)

        def refill(source: Key) -> int:
            if is_guarded:
                check_room(hops.ready(self._key) + hops.ready(source))
            most, size = (self._room.settings.get(key) for key in limits.LENGTH_LIMITS)
            is_limited = (most or size) and not self._room.may_lose
            if self._patience and is_limited and (self.interrupted or hops.consumers()):
                return hops.carry_as_consumed(source, copy, most or sys.maxsize, size, self._patience)
            moved = hops.carry(source, limited or copy, "Refilling")
            if limited and limited.is_spent:
                raise hops.full()
            return moved

        refill(names.backlog)
        for _ in range(_ROUNDS):
            if refill(names.inbox) < _NEARLY_EMPTY:
                break
        holding.rebind(names.inbox, self._key)
        for _ in range(_LAST_ROUNDS):
            hops.wait(IN_FLIGHT_SECONDS, "for messages on their way to the holding queue")
            if not refill(names.backlog) + refill(names.inbox) and holding.are_empty():
                self._begin("Removing the holding queues of")
                holding.remove()
                return
        raise BrokerError(f"The holding queues of {self._name} are not empty yet. Apply again to finish.")

    def _within_byte_limit(self, copy: Callable[[Delivery], Outgoing]) -> WithinBytes | None:
        """Where properties count, the same messages may not fit under the same limit, and be pushed out."""
        version = self._shared.transition.version
        queue = self._read() if version >= Since.QUORUM_COUNTS_PROPERTIES else None
        if not queue or self._room.may_lose or not limits.counts_properties(queue["type"], version):
            return None
        settings = self._shared.policies.effective(queue)
        if not (limit := settings.get("max-length-bytes")) or limits.refuses_when_full(settings):
            return None
        if not self._hops.ready(self._key):
            return WithinBytes(copy, limit)
        self._hops.wait(QUIET_SECONDS, "for the size of what it holds already")
        return WithinBytes(copy, limit, held=ready_bytes(self._session, self._key) or limit)
