"""A change to queues under load on a real broker, chosen by a seed, and what became of each message.

Nothing may be lost, since no run is allowed to. After the run under test, an operator mends what went wrong:
sound consumers start, the publishers stop, and the files are applied until that succeeds.
"""

import random
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from tests.support.brokers import eventually
from tests.support.commands import COMMAND
from tests.support.ladders import (
    DispatchingConsumer,
    LiveConsumer,
    LivePublisher,
    PollingConsumer,
    TransactionalPublisher,
    preload,
)
from tests.support.project import Project, allow
from tests.support.proxy import Proxy

FLAGS = [*allow("moves-messages", "interrupts-consumers", "breaks-redeclare"), "--wait", "10s"]
DROPS = {
    "nothing": {},
    "length": {"x-max-length": 100},
    "bytes": {"x-max-length-bytes": 1000},
    "ttl": {"x-message-ttl": 15_000},
    "expires": {"x-expires": 15_000},
    "deliveries": {"x-delivery-limit": 10},
}
CONSUMER_PAUSES = {"quick": 0, "slow": 0.05, "polling": 0, "single active": 0}
_MENDING_RUNS = 5


@dataclass(frozen=True)
class Scenario:
    change: str = "replace"
    queues: int = 1
    has_ladder: bool = False
    drops_by: str = "nothing"
    drops_when: str = "after"
    consumers: str = "quick"
    they: str = "return"
    publishers: str = "steady"
    through: str = "exchange"
    fault: str = "none"
    fault_at: int = 10
    """The write over HTTP that it strikes.

    A migration makes none, and is killed after as many tenths of 1 s.
    """
    then: str = "same"
    """The files of the runs that follow."""

    @classmethod
    def of(cls, seed):
        pick = random.Random(seed).choice
        change = pick(["replace", "replace", "replace", "rename", "both", "migrate"])
        consumers = pick(["none", *CONSUMER_PAUSES])
        they = pick(["return", "return", "return late", "never return", "fail on copies", "declare the old"])
        they = they if consumers in ("quick", "slow") else "return"
        # A queue that could drop before must keep its consumers, or it drops with no help from us.
        stay = consumers != "none" and they == "return"
        return cls(
            change=change,
            queues=pick([1, 1, 1, 3]),
            has_ladder=pick([False, False, True]),
            drops_by=pick(list(DROPS)),
            drops_when=pick(["before", "after", "both"]) if stay else "after",
            consumers=consumers,
            they=they,
            publishers=pick(["none", "steady", "steady", "rare"]),
            through=pick(["exchange", "exchange", "name", "dead-lettering", "transaction"]),
            fault=pick(["none", "none", "kill", "kill", "refused write", "dead node"]),
            fault_at=pick(range(1, 30 if change == "replace" else 14)),
            then=pick(["same", "same", "old", "further"]),
        )


@dataclass
class Outcome:
    sent: int = 0
    lost: int = 0
    doubled: int = 0
    stranded: int = 0
    """After a success, in a queue that the files do not name."""
    codes: list = field(default_factory=list)
    """Of the run under test, and then of those that mend."""
    log: str = ""

    @property
    def is_sound(self):
        return not (self.lost or self.stranded) and self.codes[-1] == 0 and "Traceback" not in self.log


class Trial:
    """`spare` is a node that the fault `dead node` may kill. With none, that fault does not strike."""

    def __init__(self, scenario, broker, vhost, folder, spare=None):
        self.scenario, self.spare, self.outcome = scenario, spare, Outcome()
        self.old = self.new = Project(folder, broker, vhost)
        if scenario.change == "migrate":
            (folder / "new").mkdir()
            self.new = Project(folder / "new", broker, f"{vhost}-new")
        self.numbers = range(scenario.queues)
        self.new_name = "r" if scenario.change in ("rename", "both") else "q"
        self.sent = {number: [] for number in self.numbers}
        self.consumers = {number: [] for number in self.numbers}

    def run(self):
        scenario = self.scenario
        self._write(self.old, "before").set_up()
        self._write(self.new, "after")
        if self.new is not self.old:
            self.new.set_up()
        with ExitStack() as sound_consumers:
            with ExitStack() as first_consumers, ExitStack() as publishing:
                publishers = {
                    number: self._load(number, first_consumers, publishing) for number in self.numbers
                }
                self._run(scenario.fault)
                publishing.close()
                for number, publisher in publishers.items():
                    self.sent[number] += publisher.confirmed if publisher else ()
                    for project, name in {(self.old, "q"), (self.new, self.new_name)}:
                        self._start(LiveConsumer(project, f"{name}{number}"), number, sound_consumers)
            self._mend()
        return self._count()

    def _queue(self, when):
        scenario = self.scenario
        is_limited = scenario.drops_when in (when, "both")
        arguments = dict(DROPS[scenario.drops_by]) if is_limited else {}
        types = ["classic", "quorum"]
        if scenario.drops_by == "deliveries" and scenario.drops_when == "before":
            types.reverse()
        elif scenario.drops_by == "deliveries" and scenario.drops_when == "both":
            types = ["quorum", "quorum"]
        is_same_type = scenario.change == "rename" and scenario.drops_by != "deliveries"
        arguments |= {"x-single-active-consumer": True} if scenario.consumers == "single active" else {}
        arguments |= {"x-team": when} if types[0] == types[1] else {}
        # A ladder allows no queue that expires, and must be told what a full one does.
        has_ladder = scenario.has_ladder and scenario.drops_by != "expires"
        if has_ladder and is_limited and scenario.drops_by in ("length", "bytes"):
            arguments["x-overflow"] = "drop-head"
        queue_type = types[when == "after" and not is_same_type]
        return {"type": queue_type, "arguments": arguments, **({"retry": ["1s"]} if has_ladder else {})}

    def _write(self, project, when, *, is_undoing=False, **more_arguments):
        name, other = ("q", self.new_name) if when == "before" else (self.new_name, "q")
        queue, queues = self._queue(when), {}
        queue["arguments"] |= more_arguments
        for number in self.numbers:
            is_renamed = name != other and (when == "after" or is_undoing)
            queues[f"{name}{number}"] = {
                **queue,
                **({"renamed_from": f"{other}{number}"} if is_renamed else {}),
                "bindings": [{"exchange": "x", "routing_key": f"k{number}"}],
            }
            if self.scenario.through == "dead-lettering":
                onward = {"x-dead-letter-exchange": "x", "x-dead-letter-routing-key": f"k{number}"}
                queues[f"wait{number}"] = {"type": "classic", "arguments": {"x-message-ttl": 200, **onward}}
        self.named = name
        return project.write(exchanges={"x": {"type": "direct"}}, queues=queues)

    def _start(self, consumer, number, stack):
        self.consumers[number].append(stack.enter_context(consumer.trying()))
        return consumer

    def _consumer(self, project, queue, *, is_new):
        scenario = self.scenario
        kinds = {"polling": PollingConsumer, "fail on copies": DispatchingConsumer}
        kind = kinds.get(scenario.consumers) or kinds.get(scenario.they) or LiveConsumer
        consumer = kind(project, queue, CONSUMER_PAUSES[scenario.consumers])
        before = project.queue(queue)

        def setup(channel):
            if scenario.they == "return late" and (is_new or consumer.subscriptions):
                consumer.stopping.wait(6)
            elif scenario.they == "declare the old" and not is_new:
                channel.queue_declare(
                    queue, durable=True, arguments={"x-queue-type": before["type"], **before["arguments"]}
                )

        consumer.setup, consumer.only_once = setup, scenario.they == "never return"
        return consumer

    def _load(self, number, consuming, publishing):
        """Start one queue's applications, and give it a backlog. Returns its publisher, if it has one."""
        scenario, old = self.scenario, self.old
        if scenario.consumers != "none":
            first = self._start(self._consumer(old, f"q{number}", is_new=False), number, consuming)
            eventually(lambda: first.subscriptions)
            if scenario.change != "replace" and scenario.they != "never return":
                self._start(
                    self._consumer(self.new, f"{self.new_name}{number}", is_new=True), number, consuming
                )
        self.sent[number] += preload(old, "x", f"k{number}", 300 if scenario.drops_when == "after" else 40)
        if scenario.publishers == "none":
            return None
        by_name = {"name": f"q{number}", "dead-lettering": f"wait{number}"}.get(scenario.through)
        route = ("", by_name) if by_name else ("x", f"k{number}")
        kind = TransactionalPublisher if scenario.through == "transaction" else LivePublisher
        return publishing.enter_context(
            kind(old, *route, pause=0.1 if scenario.publishers == "steady" else 2)
        )

    def _run(self, fault="none"):
        """Returns the exit code."""
        old, new, at, has_struck = self.old, self.new, self.scenario.fault_at, []

        def interfere(request):
            if has_struck or request.command == "GET" or len(proxy.writes) < at:
                return False
            has_struck.append(True)
            if fault == "kill":
                process.kill()
                return request.drop()
            if fault == "dead node" and self.spare:
                self.spare.kill()
            return fault == "refused write" and request.answer(
                400, b'{"error": "bad_request", "reason": "no"}'
            )

        words = ["apply", *FLAGS] if new is old else ["migrate", "--from", old.url, "--from-vhost", old.vhost]
        with Proxy(new.broker.node.http_port, interfere) as proxy:
            address = ["--url", proxy.url, "--amqp-url", new.broker.node.amqp_url]
            process = subprocess.Popen(
                [*COMMAND, *words, new.path, *address, "--yes"],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            seconds = 1 + at / 10 if fault == "kill" and new is not old else 400
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=seconds)
            process.kill()
            self.outcome.log += f"\n$ {words[0]}\n{process.communicate()[0]}"
        if self.spare and not self.spare.node.is_running():
            self.spare.start()
        self.outcome.codes.append(process.returncode)
        return process.returncode

    def _mend(self):
        scenario, project = self.scenario, self.new
        if scenario.then == "old" and project is self.old:
            self._write(project, "before", is_undoing=True)
        elif scenario.then == "further" and scenario.change == "replace":
            self._write(project, "after", **{"x-owner": "b"})
        time.sleep(1)  # for dead letters, and for the sound consumers to subscribe
        for _ in range(_MENDING_RUNS):
            if self._run() == 0:
                break
            if "the broker counts no deliveries" in self.outcome.log:
                # The plan refuses a delivery limit that it cannot watch, so the operator does without.
                self._write(project, "after", **{"x-delivery-limit": 10**9})
            time.sleep(5)  # the statistics may still show a client that has left

    def _count(self):
        outcome = self.outcome
        found = {number: Counter() for number in self.numbers}
        for number, consumers in self.consumers.items():
            found[number].update(body for consumer in consumers for body in consumer.bodies)
        held = Counter()
        for project in {self.old, self.new}:
            for queue in project.names("queues"):
                if queue.endswith(".lock"):
                    continue
                bodies = project.bodies(queue)
                work_queue = queue.partition(".")[0]
                is_named = project is self.new and work_queue[:-1] == self.named
                outcome.stranded += 0 if is_named or outcome.codes[-1] else len(bodies)
                # The name of a holding queue does not say whose it is.
                (found[int(work_queue[-1])] if work_queue[-1].isdigit() else held).update(bodies)
        missing = Counter(
            body for number, sent in self.sent.items() for body in sent if not found[number][body]
        )
        outcome.sent = sum(map(len, self.sent.values()))
        outcome.lost = (missing - held).total()
        outcome.doubled = sum(counts.total() - len(counts) for counts in found.values())
        return outcome
