"""The publishers and the workers. Left alone, a worker keeps up with the publisher, so nothing is dropped."""

from tests.transfers.simulation.broker import KEYS, Hand, Message

_PAUSES = {"steady": 0.8, "rare": 9}
_WORK_SECONDS = {"quick": 0.01, "slow": 0.25, "polling": 0.05}
_STALL_SECONDS = 10
_AWAY_SECONDS = {"late": 7, "too late": 25}


class Publisher:
    def __init__(self, broker, random, way, pace, name):
        self.broker, self.random, self.way, self.pace, self.name = broker, random, way, pace, name
        self.is_running, self.sent = pace != "none", 0
        if self.is_running:
            broker.after(random.uniform(0, _PAUSES[pace]), self._go_on)

    def _go_on(self):
        if self.is_running:
            self.send()
            self.broker.after(_PAUSES[self.pace] * self.random.uniform(0.6, 1.4), self._go_on)

    def message(self, way):
        self.sent += 1
        return Message(self.sent, self.random.randint(60, 100), way)

    def send(self):
        broker, random = self.broker, self.random
        if self.way in ("name", "dead letter"):
            broker.publish_by_name(self.message("name"), self.name, random.uniform(0, 0.08))
        elif self.way == "transaction":
            flight = random.uniform(2, 8)
            broker.publish(self.message("exchange"), random.choice(KEYS), flight, is_transaction=True)
        else:
            broker.publish(self.message("exchange"), random.choice(KEYS), random.choice([0.005, 0.3, 0.9]))

    def perhaps_send(self, *, is_in_gap):
        """Called between our writes. A low rate alone would seldom hit those moments."""
        odds = 0.7 if is_in_gap else 0.2 if self.pace == "steady" else 0
        if self.is_running and self.random.random() < odds:
            self.send()


class Worker:
    """`habit` is what it does about a queue that is deleted under it, and about copies."""

    def __init__(self, broker, name, kind, habit="prompt", *, declares=None, binds=False):
        self.broker, self.name, self.kind, self.habit = broker, name, kind, habit
        self.declares, self.binds = declares, binds
        self.hand, self.is_stopped, self.is_silent = None, False, False
        self.got_at = []

    def start(self):
        broker = self.broker
        if self.is_stopped or self.hand:
            return
        queue = broker.declare(self.name, self.declares) if self.declares else broker.queues.get(self.name)
        if not (queue and queue.answers) or (self.declares and queue.definition != self.declares):
            broker.after(0.7, self.start)
            return
        for key in KEYS if self.binds else ():
            broker.bind(key, self.name)
        broker.say("a worker joins", self.name)
        self.hand = Hand(queue, 0 if self.kind == "polling" else 3, self)
        if self.kind == "polling":
            self._poll(self.hand)
        queue.dispatch()

    def stop(self):
        self.is_stopped = True
        self._leave()

    def _leave(self):
        hand, self.hand = self.hand, None
        if hand:
            hand.close()

    def _poll(self, hand):
        if hand is not self.hand:
            return
        queue = hand.queue
        queue.dispatch()
        queue.polls += 1
        queue.used_at = queue.polled_at = self.broker.now
        if queue.ready and queue.answers:
            queue.give(hand)
            self.got(hand)
        else:
            self.broker.after(0.7, self._poll, hand)

    def got(self, hand):
        self.got_at.append(self.broker.now)
        if len(hand.held) == 1:
            self._begin(hand)

    def _begin(self, hand):
        fails = hand.held[0].way == "copy" and self.habit in ("crashes on copies", "requeues copies")
        seconds = 0.3 if fails else _WORK_SECONDS[self.kind]
        if hand.held[0].way == "copy" and self.habit == "stalls on copies":
            seconds, self.habit = _STALL_SECONDS, "prompt"
        self.broker.after(seconds, self._finish, hand, fails)

    def _finish(self, hand, fails):
        if hand is not self.hand:
            return
        if fails and self.habit == "crashes on copies":
            self._leave()
            self.broker.after(0.6, self.start)
            return
        message = hand.held.popleft()
        if hand.held:
            self._begin(hand)
        if fails:
            hand.queue.take_back([message])
        else:
            self.broker.handled.append(message.number)
            hand.queue.acknowledged += 1
            hand.queue.dispatch()
        if self.kind == "polling":
            self._poll(hand)

    def cancelled(self, _):
        self.hand, self.is_silent = None, self.habit == "silent"
        if self.habit not in ("never", "silent"):
            # One that declares its queue is quick enough to do so in the gap, at times.
            soon = 0.02 if self.declares else 0.2
            self.broker.after(_AWAY_SECONDS.get(self.habit, soon), self.start)

    def nudge(self):
        """Its connection is closed."""
        if self.is_silent:
            self.is_silent = False
            self.broker.after(1, self.start)
