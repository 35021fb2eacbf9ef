"""Replace a queue and keep its messages. docs/changes.md describes the steps and what they guarantee.

Every step can be repeated, and each run works out where to begin from the broker alone.
"""

import threading
import time
from collections.abc import Callable

from rabbit_setup._amqp import history
from rabbit_setup._amqp.copies import moved_copy
from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.errors import DeniedError, NackedError
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._amqp.mover import move
from rabbit_setup._apply import clients, vacancy
from rabbit_setup._apply.access import Access
from rabbit_setup._apply.census import Census
from rabbit_setup._apply.journal import Progress, UndoneError, create, delete
from rabbit_setup._apply.removal import delete_queue
from rabbit_setup._kinds.binding import BINDING, make_binding, redirected
from rabbit_setup._kinds.queue import CLASSIC, QUEUE
from rabbit_setup._management.failures import RejectedError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import MOVE_PREFIX, parse_step_exchange
from rabbit_setup._model.plan import LOSES_MESSAGES, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, quoted
from rabbit_setup._plan import limits
from rabbit_setup._plan.diff import is_current
from rabbit_setup._plan.holding import Holding, Marker, unfinished
from rabbit_setup._routing.policies import Policies
from rabbit_setup._routing.shorthands import keeping_queue, plain_exchange

_NEW_QUEUE_SECONDS = 2
"""A quorum queue that is younger than this may not survive a crash of the broker."""
_IN_FLIGHT_SECONDS = 1
"""How long a message that was routed before an unbind may take to arrive."""
_NEARLY_EMPTY = 100
_ROUNDS = 5
_LAST_ROUNDS = 30

# A queue that is declared while a policy is being written can miss its own policy.
_DECLARING = threading.Lock()


class QueueMove:
    def __init__(
        self, access: Access, step: Step, progress: Progress, *, may_lose: bool, deadline: float
    ) -> None:
        self._access = access
        self._client = access.client
        self._progress = progress
        self._may_lose = may_lose
        self._deadline = deadline
        self._key = step.key
        self._name = quoted(step.key.name)
        self._holding = Holding(step.key)
        self._work_queue = (step.part_of if step.part_of and step.part_of.kind == "queue" else step.key).name
        self._bytes_moved = 0

        vacancy.lock(access, step.key)
        self._amqp = access.amqp(step.key.vhost)
        snapshot = access.session.snapshot([step.key.vhost])
        self._live = snapshot.resources.get(step.key)
        marker = unfinished(snapshot.resources).get(step.key)
        was = marker.was if marker else self._live
        if was is None:
            raise UndoneError(f"{self._name} was deleted meanwhile. Plan again.")
        self._is_resumed = marker is not None
        self._marker = marker or Marker(was)
        self._wanted = Resource(step.key, {"type": was["type"], **step.resource.attributes})
        policies = Policies(snapshot.resources.values(), snapshot.cluster.version)
        self._settings = policies.effective(self._wanted)
        self._tightened = limits.tightened(policies.effective(was), self._settings)
        earlier = [r for key, r in snapshot.resources.items() if key.name == self._holding.shield_name]
        self._shields = list({r.key: r for r in [*earlier, *self._holding.shields(policies)]}.values())

    def run(self) -> None:
        old = self._live if self._live and not is_current(self._wanted, self._live) else None
        if old:
            vacancy.await_vacancy(self._access, old, self._deadline, self._progress)
        elif not self._is_resumed:
            return
        self._make_holding()
        if old:
            try:
                self._divert()
                self._drain(old)
                self._delete(old)
            except (UndoneError, RejectedError) as error:
                self._give_back(bindings_first=True)
                raise UndoneError(str(error)) from None
        if old or self._live is None:
            try:
                self._declare(self._wanted)
            except RejectedError as error:
                self._declare(self._marker.was)
                self._give_back(bindings_first=True)
                raise UndoneError(f"{error} {self._name} is back as it was.") from None
        self._give_back(bindings_first=False)

    def _declare(self, queue: Resource) -> None:
        with _DECLARING:
            create(self._client, [queue])
        time.sleep(_NEW_QUEUE_SECONDS)

    def _make_holding(self) -> None:
        holding, marked = self._holding, self._marker.arguments()
        with _DECLARING:
            create(self._client, [keeping_queue(holding.inbox, None, marked)])
            create(self._client, self._shields)
            create(self._client, [keeping_queue(holding.backlog, None, marked)])
        fanouts = [plain_exchange(key, "fanout") for key in (holding.to_backlog, holding.to_queue)]
        create(self._client, [*fanouts, make_binding(holding.to_backlog.name, holding.backlog)])
        time.sleep(_NEW_QUEUE_SECONDS)

    def _rebind(
        self, source: Key, target: Key, is_wanted: Callable[[Resource], bool] = lambda _: True
    ) -> list[str]:
        """Bind before unbinding, so that nothing is ever unroutable. Returns the exchanges."""
        rows = self._client.rows(*QUEUE.path(source), "bindings")
        found = filter(None, (BINDING.from_wire(source.connection, row) for row in rows))
        bindings = [b for b in found if not b["source"].startswith(MOVE_PREFIX) and is_wanted(b)]
        for binding in bindings:
            create(self._client, [redirected(binding, target)])
            delete(self._client, [binding])
        return [binding["source"] for binding in bindings]

    def _ready(self, key: Key) -> int:
        return sure_counts(self._amqp, key.name).ready

    def _divert(self) -> None:
        self._rebind(self._key, self._holding.inbox)
        counts = []
        for _ in range(3):
            time.sleep(_IN_FLIGHT_SECONDS / 2)
            counts.append(self._ready(self._key))
        if counts[0] < counts[1] < counts[2]:
            raise self._still_receives()

    def _still_receives(self) -> UndoneError:
        who = clients.publishers_in(self._client, self._key.vhost)
        return UndoneError(
            f"{self._name} still receives with no bindings, so something publishes or dead-letters to it "
            f"through the default exchange. Stop that, or give it a named exchange. Publishing here: {who}."
        )

    def _drain(self, old: Resource) -> None:
        """Move what the queue holds to the backlog, and prove that nothing is left or arriving."""
        census = Census(self._access)

        def copy(delivery: Delivery) -> Outgoing:
            self._bytes_moved += len(delivery.body)
            return moved_copy(delivery, self._holding.to_backlog.name, queue=self._work_queue)

        # A second round is for a message that was on its way; a third means that more keep coming.
        for _ in range(2):
            self._move(self._key, copy, f"Emptying {self._name}")
            if old["type"] == CLASSIC:
                time.sleep(_IN_FLIGHT_SECONDS)
            load = census.prove([old], lambda _: self._progress(f"Proving {self._name} empty", 0, 0))[
                self._key
            ]
            if load.consumers:
                who = clients.consumers_of(self._client, self._key)
                raise UndoneError(f"{self._name} got a consumer meanwhile: {who}.")
            if load.is_proved_empty:
                return
            if not load.ready:
                break
        if load.ready:
            raise self._still_receives()
        if load.unacknowledged:
            raise vacancy.unacknowledged_refusal(self._access, self._key, load.unacknowledged)
        if load.kept_dead_letters:
            kept = counted(load.kept_dead_letters, "dead letter")
            raise UndoneError(f"{self._name} keeps {kept} that it cannot forward. Give them a route first.")
        raise UndoneError(f"The broker's statistics do not prove {self._name} empty. Are they switched off?")

    def _delete(self, old: Resource) -> None:
        held = self._ready(self._holding.backlog) + self._ready(self._holding.inbox)
        if fault := self._lack_of_room(held, self._bytes_moved):
            raise UndoneError(fault)
        timed = [key for key in self._tightened if key not in limits.LENGTH_LIMITS]
        if timed and held and not self._may_lose:
            reason = (
                f"{self._name} now holds {counted(held, 'message')}, which its new {timed[0]} may discard."
            )
            raise UndoneError(f"{reason} To accept that, add --allow {LOSES_MESSAGES}.")
        # An application may have bound it since.
        self._rebind(self._key, self._holding.inbox)
        delete_queue(self._access, old, may_lose=False, may_drop=False)

    def _lack_of_room(self, messages: int, size: int) -> str | None:
        refuses = limits.refuses_when_full(self._settings)
        for key, amount in (("max-length", messages), ("max-length-bytes", size)):
            is_guarded = key in self._tightened and (refuses or not self._may_lose)
            if is_guarded and amount > self._settings[key]:
                cure = "Raise it" if refuses else "Raise it, or allow loses-messages"
                limit = f"{key} {self._settings[key]:,}"
                return f"The new {self._name} has {limit}, but its backlog comes to {amount:,}. {cure}."
        return None

    def _give_back(self, *, bindings_first: bool) -> None:
        """Move everything into the queue, new or old, and take the holding objects away."""
        holding = self._holding
        create(self._client, [make_binding(holding.to_queue.name, self._key)])
        self._rebind(
            holding.inbox, self._key, lambda binding: bindings_first or self._is_step(binding["source"])
        )
        rows = self._client.rows(*QUEUE.path(self._key), "bindings")
        steps = {row["source"] for row in rows if self._is_step(row["source"])}

        bytes_returned = 0

        def check_room(messages: int) -> None:
            if not bindings_first and (fault := self._lack_of_room(messages, bytes_returned)):
                raise BrokerError(f"{fault} The messages wait in holding queues for the next apply.")

        def copy(delivery: Delivery) -> Outgoing:
            nonlocal bytes_returned
            bytes_returned += len(delivery.body)
            check_room(0)
            # The exchange that a message comes through is what tells the ladder its step.
            step = history.step_exchange(delivery, self._work_queue)
            exchange = step if step and step in steps else holding.to_queue.name
            return moved_copy(delivery, exchange, queue=self._work_queue, last_hop=True)

        def refill(source: Key) -> int:
            check_room(self._ready(self._key) + self._ready(source))
            return self._move(source, copy, f"Refilling {self._name}")

        refill(holding.backlog)
        for _ in range(_ROUNDS):
            if refill(holding.inbox) < _NEARLY_EMPTY:
                break
        self._rebind(holding.inbox, self._key)
        for _ in range(_LAST_ROUNDS):
            time.sleep(_IN_FLIGHT_SECONDS)
            moved = refill(holding.backlog) + refill(holding.inbox)
            # A quorum queue that is slow to answer reports a count of 0. Asking for a message is exact.
            if not moved and not any(
                self._client.peek(k.vhost, k.name) for k in (holding.backlog, holding.inbox)
            ):
                self._remove_holding()
                return
        raise BrokerError(f"The holding queues of {self._name} are not empty yet. Apply again to finish.")

    def _is_step(self, exchange: str) -> bool:
        step = parse_step_exchange(exchange)
        return step is not None and step[0] == self._key.name

    def _move(self, source: Key, copy: Callable[[Delivery], Outgoing], label: str) -> int:
        total = self._ready(source)
        try:
            tally = move(
                self._amqp,
                source.name,
                copy,
                limit=total,
                on_progress=lambda t: self._progress(label, t.seen, total),
            )
        except NackedError:
            cure = "Let consumers drain it, and apply again."
            raise BrokerError(f"{self._name} is full, so the rest wait in holding queues. {cure}") from None
        except DeniedError as error:
            failure = UndoneError if source == self._key else BrokerError
            raise failure(f"A message of {self._name} could not be moved. {error}") from None
        return tally.moved

    def _remove_holding(self) -> None:
        holding = self._holding
        try:
            delete_queue(self._access, keeping_queue(holding.backlog), may_lose=False, may_drop=False)
            delete(
                self._client,
                [plain_exchange(key, "fanout") for key in (holding.to_backlog, holding.to_queue)],
            )
            with _DECLARING:
                delete(self._client, self._shields)
            delete_queue(self._access, keeping_queue(holding.inbox), may_lose=False, may_drop=False)
        except UndoneError as error:
            raise BrokerError(f"{error} Apply again to finish the replacement of {self._name}.") from None
