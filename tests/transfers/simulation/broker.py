"""A model of a broker. It reads a queue's arguments itself, so that it shares no mistake with the product."""

import heapq
import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

KEYS = ("red", "blue")
"""The routing keys of the one exchange. Each has a binding."""
FRAGILE_SECONDS = 1.9
UNSEEN_SECONDS = 0.05
"""How long some node may not know of a new queue."""
TICK_SECONDS = 5


@dataclass(slots=True)
class Message:
    number: int
    size: int
    way: str
    """How it came to its queue: by `exchange`, by `name`, as a `dead letter`, or as our `copy`."""
    queued_at: float = 0
    returns: int = 0
    found_consumer: bool = False

    def coming_as(self, way):
        return Message(self.number, self.size, way)


class Drop(NamedTuple):
    message: Message
    cause: str
    queue: str
    time: float


class Statistics(NamedTuple):
    messages: int
    with_consumers: int
    consumers: int
    size: int
    acknowledged: int
    redelivered: int
    polls: int
    is_receiving: bool
    is_polled: bool


@dataclass(eq=False)
class Hand:
    """A channel that holds messages. With a prefetch, it is a consumer."""

    queue: "Queue"
    prefetch: int = 0
    worker: object = None
    """None for ours, which goes first."""
    held: deque = field(default_factory=deque)

    def __post_init__(self):
        self.queue.hands.insert(len(self.queue.hands) if self.worker else 0, self)

    def close(self):
        queue = self.queue
        if self in queue.hands:
            queue.hands.remove(self)
            queue.used_at = queue.broker.now if self.prefetch else queue.used_at
            queue.take_back(self.held)
        self.held = deque()


class Queue:
    def __init__(self, broker, name, definition):
        self.broker, self.name, self.definition = broker, name, definition
        self.is_quorum = not definition or definition["type"] == "quorum"
        self.arguments = arguments = definition["arguments"] if definition else {}
        self.ttl = arguments.get("x-message-ttl", float("inf")) / 1000
        default = 20 if definition and self.is_quorum and broker.version >= 4 else None
        self.delivery_limit = arguments.get("x-delivery-limit", default)
        self.ready, self.hands = deque(), []
        self.born_at = self.used_at = broker.now
        self.received_at = self.polled_at = -99
        self.acknowledged = self.redelivered = self.polls = 0
        self.is_deleted = self.is_down = self.has_no_leader = False
        self.samples = deque([None, None], maxlen=2)
        if "x-expires" in arguments:
            self._expire_if_unused()

    @property
    def answers(self):
        return not (self.is_deleted or self.is_down or self.has_no_leader)

    @property
    def consumers(self):
        """Without ours. A quorum queue also counts whoever holds a message that it has polled."""
        return sum(1 for h in self.hands if h.worker and (h.prefetch or (self.is_quorum and h.held)))

    @property
    def messages(self):
        return [*self.ready, *(message for hand in self.hands for message in hand.held)]

    def put(self, message):
        """Whether the broker confirms it. One that it refuses still counts as published."""
        self.received_at = self.broker.now
        refuses = self.arguments.get("x-overflow") == "reject-publish"
        if not self.answers or (refuses and self._excess(message)):
            return False
        message.queued_at = self.broker.now
        message.found_consumer = any(hand.worker for hand in self.hands)
        self.ready.append(message)
        self.dispatch()
        if self.ready and "x-message-ttl" in self.arguments:
            self.broker.after(self.ttl, self.dispatch)
        while not refuses and (cause := self._excess()):
            self._drop(self.ready.popleft(), cause)
        return True

    def _excess(self, *more):
        length, size = self.arguments.get("x-max-length"), self.arguments.get("x-max-length-bytes")
        if length is not None and len(self.ready) + len(more) > length:
            return "max-length"
        if size is not None and sum(message.size for message in (*self.ready, *more)) > size:
            return "max-length-bytes"
        return None

    def dispatch(self):
        ready = self.ready
        while ready and self.answers:
            if ready[0].queued_at + self.ttl <= self.broker.now:
                self._drop(ready.popleft(), "message-ttl")
                continue
            takers = [hand for hand in self.hands if hand.prefetch]
            if "x-single-active-consumer" in self.arguments:
                takers = [hand for hand in takers if hand.worker][:1] or takers
            hand = next((hand for hand in takers if len(hand.held) < hand.prefetch), None)
            if not hand:
                return
            self.give(hand)
            if hand.worker:
                hand.worker.got(hand)

    def give(self, hand):
        hand.held.append(message := self.ready.popleft())
        self.redelivered += message.returns > 0
        return message

    def take_back(self, messages):
        for message in reversed(messages):
            message.returns += 1
            if self.delivery_limit is not None and message.returns > self.delivery_limit:
                self._drop(message, "delivery-limit")
            else:
                self.ready.appendleft(message)
        self.dispatch()

    def _drop(self, message, cause):
        if name := self.arguments.get("x-dead-letter-routing-key"):
            target = self.broker.queues.get(name)
            if target and (target.put(message.coming_as("dead letter")) or target.is_down):
                target.ready.extend([message.coming_as("dead letter")] * target.is_down)
                return
            why = "absent" if not target else "crash" if target.has_no_leader else "refused"
            self.broker.drop(message.coming_as("dead letter"), why, name)
        else:
            self.broker.drop(message, cause, self.name)

    def _expire_if_unused(self):
        if self.is_deleted:
            return
        if any(hand.prefetch for hand in self.hands):
            self.used_at = self.broker.now
        left = self.used_at + self.arguments["x-expires"] / 1000 - self.broker.now
        if left > 0.001:
            self.broker.after(left, self._expire_if_unused)
        else:
            self.broker.delete(self.name, "expires")

    def sample(self):
        since = self.broker.now - TICK_SECONDS
        return Statistics(
            len(self.ready) + sum(len(hand.held) for hand in self.hands),
            sum(len(hand.held) for hand in self.hands if hand.worker and hand.prefetch),
            sum(1 for hand in self.hands if hand.worker and hand.prefetch),
            sum(message.size for message in self.ready),
            self.acknowledged,
            self.redelivered,
            self.polls,
            self.received_at > since,
            self.polled_at > since,
        )

    @property
    def statistics(self):
        """Late ones are 5 to 10 s old, and a new queue has none."""
        kind = self.broker.statistics
        return self.sample() if kind == "fresh" else self.samples[0] if kind == "late" else None


class Broker:
    def __init__(self, version, statistics):
        self.version, self.statistics, self.now = version, statistics, 100.0
        self.queues = {}
        self.bindings = {key: [] for key in KEYS}
        self.tracers = set()
        """The queues for whose sake the firehose is on."""
        self.catches = {}
        """By name, the queue that gets the firehose's copies."""
        self.marks = {}
        """What a run has written down, by queue."""
        self.confirmed = {}
        """When, by the number of the message."""
        self.handled, self.drops, self.log = [], [], []
        self._events, self._order = [], itertools.count()
        if statistics == "late":
            self._tick()

    def say(self, *what):
        self.log.append((self.now, what))

    def after(self, seconds, event, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), event, arguments))

    def pass_time(self, seconds):
        events, end = self._events, self.now + seconds
        while events and events[0][0] <= end:
            self.now, _, event, arguments = heapq.heappop(events)
            event(*arguments)
        self.now = end

    @property
    def quiet_seconds(self):
        return self._events[0][0] - self.now if self._events else float("inf")

    def _tick(self):
        for queue in self.queues.values():
            queue.samples.append(queue.sample())
        self.after(TICK_SECONDS, self._tick)

    def declare(self, name, definition=None):
        """With no definition, it is one of our holding queues. One that stands is left as it is."""
        if name not in self.queues:
            self.queues[name] = Queue(self, name, definition)
        return self.queues[name]

    def delete(self, name, cause="deleted"):
        if not (queue := self.queues.pop(name, None)):
            return
        self.say(name, cause)
        for message in queue.messages:
            self.drop(message, cause, name)
        for key in KEYS:
            self.unbind(key, name)
        hands, queue.hands, queue.is_deleted = queue.hands, [], True
        queue.ready.clear()
        for hand in hands:
            if hand.worker:
                hand.worker.cancelled(hand)

    def bind(self, key, name):
        if name in self.queues and name not in self.bindings[key]:
            self.bindings[key].append(name)

    def unbind(self, key, name):
        if name in self.bindings[key]:
            self.bindings[key].remove(name)

    def keys_of(self, name):
        return [key for key in KEYS if name in self.bindings[key]]

    def drop(self, message, cause, name):
        self.drops.append(Drop(message, cause, name, self.now))
        self.say("drops", message.number, cause, name)

    def publish(self, message, key, flight, *, is_transaction=False):
        """It is routed now, and arrives after its flight."""
        self.after(
            flight, self._arrive, message, [self.queues[n] for n in self.bindings[key]], is_transaction
        )

    def publish_by_name(self, message, name, flight):
        queue = self.queues.get(name)
        if self.tracers and name in self.catches:
            self.queues[self.catches[name]].put(message.coming_as("copy"))
        is_seen = queue and self.now - queue.born_at > UNSEEN_SECONDS
        self.after(flight, self._arrive, message, [queue] if is_seen else [], False)

    def _arrive(self, message, queues, is_transaction):
        standing = [queue for queue in queues if not queue.is_deleted]
        if is_transaction and self.version >= 4 and standing != queues:
            return  # the commit fails
        are_taken = [queue.put(message.coming_as(message.way)) for queue in standing]
        # A queue with no leader confirms nothing, and to delete it does not change that.
        if all(are_taken) and not any(queue.has_no_leader for queue in queues):
            self.confirmed[message.number] = self.now
            if not standing:
                self.drop(message, "absent", "")

    def crash(self):
        """A quorum queue that is still young loses what it holds, and never gets a leader."""
        for queue in self.queues.values():
            if queue.is_quorum and self.now - queue.born_at < FRAGILE_SECONDS:
                for message in queue.messages:
                    self.drop(message, "crash", queue.name)
                hands, queue.hands, queue.has_no_leader = queue.hands, [], True
                queue.ready.clear()
                for hand in hands:
                    if hand.worker:
                        hand.worker.cancelled(hand)
