"""A whole story: applications run, a change is applied, perhaps again, and then all is counted."""

from collections import Counter
from random import Random

from tests.transfers.simulation.applications import Publisher, Worker
from tests.transfers.simulation.applying import Run
from tests.transfers.simulation.broker import KEYS, Broker
from tests.transfers.simulation.losses import check_losses
from tests.transfers.simulation.scenarios import Shape, definition, pick

_FEEDERS = [Shape("feeder", "classic", "waiting", edition) for edition in (1, 2)]
_AFTERMATH_SECONDS = 17
"""Long enough for each limit to bite, if a run has left it unattended."""
_MOST_DOUBLED = 4
_LONGEST_PAUSE = 2
_DEPLOY_SECONDS = {"late": 2, "too late": 8, "never": None}


def simulate(seed, scenario=None):
    """Raises AssertionError, with the seed and the steps."""
    story = Story(scenario or pick(seed), Random(seed))
    try:
        story.play()
    except AssertionError as error:
        steps = "\n".join(f"{time:8.2f} {' '.join(map(str, what))}" for time, what in story.broker.log)
        raise type(error)(f"Seed {seed}: {error}\n{story.scenario}\n{steps}") from None
    return story


class Story:
    def __init__(self, scenario, random):
        self.scenario, self.random = scenario, random
        self.broker = Broker(scenario.version, scenario.statistics)
        self.shapes = [scenario.old, scenario.new, scenario.further, *_FEEDERS]
        self.has_feeder = scenario.way == "dead letter"
        self.workers, self.outcomes, self.may_lose = [], [], False
        self.applied, self.spans = [scenario.old], []
        name = "feeder" if self.has_feeder else "q"
        self.publisher = Publisher(self.broker, random, scenario.way, scenario.pace, name)

    def play(self):
        scenario, broker = self.scenario, self.broker
        self._set_up()
        began = broker.now
        self._deploy(files := scenario.new)
        outcome = self._apply(files, scenario.fault)
        if scenario.fault == "none" and outcome == "done":
            self._check_smoothness(began)
        if outcome in ("killed", "stuck", "paused"):
            broker.pass_time(self.random.uniform(2, 6))
            self._deploy(files := self._next_files())
            outcome = self._apply(files)
        if outcome == "rolled back":
            files = next(s for s in self.shapes if definition(s) is broker.queues["q"].definition)
        broker.pass_time(_AFTERMATH_SECONDS)
        self.publisher.is_running = False
        check_losses(self)
        self._recover(files, is_finished=outcome in ("done", "rolled back"))

    def _set_up(self):
        scenario, broker = self.scenario, self.broker
        broker.declare("q", definition(scenario.old))
        if self.has_feeder:
            broker.declare("feeder", definition(_FEEDERS[0]))
        for queue in broker.queues.values():
            queue.born_at = 0  # long ago
        queue = broker.queues["q"]
        for key in KEYS:
            broker.bind(key, "q")
        for _ in range(scenario.workers * (scenario.consumers != "none")):
            habit = scenario.habit if scenario.change == "replace" else "prompt"
            declares = definition(scenario.old) if habit == "declares the old" else None
            self._hire("q", scenario.consumers, habit, declares=declares, binds=scenario.workers_bind).start()
        broker.pass_time(self.random.uniform(10, 15))
        room = scenario.backlog - len(queue.ready)
        for message in [self.publisher.message("exchange") for _ in range(room)]:
            if queue.put(message):
                broker.confirmed[message.number] = broker.now

    def _hire(self, *arguments, **more):
        self.workers.append(worker := Worker(self.broker, *arguments, **more))
        return worker

    def _deploy(self, shape):
        """Under a new name, new workers start. The old ones go on."""
        scenario = self.scenario
        delay = _DEPLOY_SECONDS.get(scenario.habit, 0)
        if scenario.consumers == "none" or delay is None or any(w.name == shape.name for w in self.workers):
            return
        self.broker.after(delay, self._hire(shape.name, scenario.consumers, scenario.habit).start)

    def _next_files(self):
        scenario = self.scenario
        then = "same" if scenario.change == "migrate" else scenario.then
        return {"same": scenario.new, "old": scenario.old, "further": scenario.further}[then]

    def _apply(self, shape, fault="none"):
        scenario, broker, run, began = self.scenario, self.broker, Run(self, fault), self.broker.now
        self.applied.append(shape)
        if scenario.change == "replace":
            feeder = _FEEDERS[scenario.replaces_feeder and shape != scenario.old]
            outcome = run.replace((shape, *[feeder] * self.has_feeder))
        else:
            self._delete_leaderless()
            others = [s for s in dict.fromkeys(self.applied) if s != shape and s.name in broker.queues]
            outcome = run.carry(others, shape)
        broker.say("OUTCOME:", outcome)
        self.may_lose |= run.may_lose
        self.outcomes.append(outcome)
        self.spans.append((began, broker.now))
        if not self.may_lose:
            self._check_state(outcome, shape, run)
        return outcome

    def _delete_leaderless(self):
        """As an operator must, where apply cannot tell that the queue holds nothing."""
        for name in [name for name, queue in self.broker.queues.items() if queue.has_no_leader]:
            self.broker.delete(name)

    def _recover(self, shape, *, is_finished):
        """With workers that work, and with statistics, a last run must deliver all that is left."""
        broker = self.broker
        broker.statistics = "fresh" if broker.statistics == "absent" else broker.statistics
        self._delete_leaderless()
        if self.scenario.change != "replace":
            broker.declare(shape.name, definition(shape))
        for worker in self.workers:
            worker.habit, worker.declares, worker.binds = "prompt", None, False
            worker.start()
        if not self.workers or self.scenario.change != "replace":
            self._hire(shape.name, "quick").start()
        broker.pass_time(11)
        if self.scenario.change != "replace" or not is_finished:
            was_absent = shape.name not in broker.queues
            outcome = self._apply(shape)
            if outcome == "stuck" and was_absent:
                broker.pass_time(11)  # only now can its workers join
                outcome = self._apply(shape)
            assert outcome in ("done", "rolled back"), f"The last run ended as {outcome}."
        for _ in range(200):
            if not any(queue.messages for queue in broker.queues.values()):
                break
            broker.pass_time(1)
        else:
            raise AssertionError("Messages are left that no worker gets.")
        check_losses(self)

    # The checks.

    def _check_state(self, outcome, shape, run):
        broker, change = self.broker, self.scenario.change
        if outcome in ("done", "rolled back") and change == "replace":
            ours = [name for name in broker.queues if "." in name]
            assert not (ours or broker.marks or broker.catches), "Something of ours is left."
            assert not broker.tracers, "The vhost is still traced."
            expected = run.transfers["q"].goal.queue if "q" in run.transfers else definition(shape)
            assert "q" in broker.queues and broker.queues["q"].definition is expected, "The queue is wrong."
        if outcome in ("done", "rolled back") and change != "migrate":
            assert all(broker.bindings[key] == [shape.name] for key in KEYS), "The bindings are wrong."

    def _check_smoothness(self, began):
        """For a replacement that nothing has disturbed."""
        scenario, broker = self.scenario, self.broker
        is_plain = (
            scenario.habit == "prompt" and not scenario.old.has_one_active and not scenario.workers_bind
        )
        if scenario.change != "replace" or not is_plain:
            return
        if scenario.way == "name":
            copies = Counter([*broker.handled, *(m.number for m in broker.queues["q"].messages)])
            doubled = copies.total() - len(copies)
            assert doubled <= _MOST_DOUBLED, f"{doubled} messages came twice."
        is_prompt = scenario.consumers == "quick" and scenario.old.type == "classic" and scenario.can_catch
        if is_prompt and scenario.way == "exchange" and not self.may_lose:
            diverted = next(time for time, what in broker.log if str(what[-1]) == "Do.DIVERT")
            given = [time for time, what in broker.log if str(what[-1]).startswith("Carry")]
            first = min(
                (t for worker in self.workers for t in worker.got_at if given and t >= given[0]), default=0
            )
            if scenario.pace == "steady" and given and given[0] - began < 60:
                assert first - diverted <= _LONGEST_PAUSE, f"The pause was {first - diverted:.1f} s."
