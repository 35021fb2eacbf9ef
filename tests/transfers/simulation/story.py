"""A whole story: applications run, a change is applied, perhaps again, and then all is counted."""

from collections import Counter
from random import Random

from rabbit_setup._routing.limits import tightened
from tests.transfers.simulation.applications import Publisher, Worker
from tests.transfers.simulation.applying import Run, settings
from tests.transfers.simulation.broker import KEYS, Broker
from tests.transfers.simulation.scenarios import Shape, definition, pick

_FEEDERS = [Shape("feeder", "classic", "waiting", edition) for edition in (1, 2)]
_MOST_DOUBLED = 4
_LONGEST_PAUSE = 2
_DEPLOY_SECONDS = {"late": 2, "too late": 8, "never": None}


class LossError(AssertionError):
    pass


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
        self._applied, self._spans = [scenario.old], []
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
        self.publisher.is_running = False
        if outcome == "rolled back":
            files = next(s for s in self.shapes if definition(s) is broker.queues["q"].definition)
        self._check_losses()
        self._recover(files, is_finished=outcome in ("done", "rolled back"))

    def _set_up(self):
        scenario, broker = self.scenario, self.broker
        broker.declare("q", definition(scenario.old))
        if self.has_feeder:
            broker.declare("feeder", definition(_FEEDERS[0]))
        for queue in broker.queues.values():
            queue.born_at = 0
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
                broker.confirmed.add(message.number)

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
        self._applied.append(shape)
        if scenario.change == "replace":
            feeder = _FEEDERS[scenario.replaces_feeder and shape != scenario.old]
            outcome = run.replace((shape, *[feeder] * self.has_feeder))
        else:
            for name in [name for name, queue in broker.queues.items() if queue.has_no_leader]:
                broker.delete(name)  # as its operator must
            others = [s for s in dict.fromkeys(self._applied) if s != shape and s.name in broker.queues]
            outcome = run.carry(others, shape)
        broker.say("OUTCOME:", outcome)
        self.may_lose |= run.may_lose
        self.outcomes.append(outcome)
        self._spans.append((began, broker.now))
        if not self.may_lose:
            self._check_state(outcome, shape, run)
        return outcome

    def _recover(self, shape, *, is_finished):
        """With workers that work, a last run must deliver all that is left."""
        broker = self.broker
        for worker in self.workers:
            worker.habit, worker.declares, worker.binds = "prompt", None, False
            worker.start()
        if not self.workers or self.scenario.change != "replace":
            self._hire(shape.name, "quick").start()
        broker.pass_time(11)
        if self.scenario.change != "replace" or not is_finished:
            broker.statistics = "fresh" if broker.statistics == "absent" else broker.statistics
            self.scenario = type(self.scenario)(**{**vars(self.scenario), "statistics": broker.statistics})
            self.is_recovering = True
            outcome = self._apply(shape)
            assert outcome in ("done", "rolled back"), f"The last run ended as {outcome}."
        for _ in range(60):
            if not any(queue.messages for queue in broker.queues.values()):
                break
            broker.pass_time(1)
        else:
            raise AssertionError("Messages are left that no worker gets.")
        self._check_losses()

    is_recovering = False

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
        is_plain = scenario.habit == "prompt" and not scenario.old.has_one_active and not scenario.workers_bind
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
            first = min((t for worker in self.workers for t in worker.got_at if given and t >= given[0]), default=0)
            if scenario.pace == "steady" and given and given[0] - began < 60:
                assert first - diverted <= _LONGEST_PAUSE, f"The pause was {first - diverted:.1f} s."

    def _check_losses(self):
        broker = self.broker
        present = {message.number for queue in broker.queues.values() for message in queue.messages}
        missing = broker.confirmed - present - set(broker.handled)
        last_drops = {drop.message.number: drop for drop in broker.drops}
        assert missing <= last_drops.keys(), "The model has mislaid a message."
        ours = [last_drops[number] for number in sorted(missing) if not self._is_excused(last_drops[number])]
        if ours and not self.may_lose:
            raise LossError(f"Lost by {ours[0].cause}: {[drop.message.number for drop in ours]}")

    def _is_excused(self, drop):
        """The only losses that are not counted as ours."""
        scenario, came_by_name = self.scenario, drop.message.way in ("name", "dead letter")
        # 1. The queue never had a consumer, and the setting is no tighter than it was.
        if scenario.consumers == "none" and self._was_in_force(drop):
            return True
        # 2. The broker crashes, and loses what a young quorum queue has just been sent by name.
        if drop.cause == "crash" and came_by_name:
            return True
        # 3. Between an unfinished run and the next, nobody can guard a queue from what is sent by name.
        is_between = any(
            outcome in ("killed", "stuck") and ended - 0.1 <= drop.time <= next_began + 0.1
            for outcome, (_, ended), (next_began, _) in zip(
                self.outcomes, self._spans, [*self._spans[1:], (float("inf"), 0)], strict=True
            )
        )
        is_caught = drop.cause in ("absent", "deleted") and drop.message.way == "name"
        return is_between and scenario.way in ("name", "dead letter") and not is_caught

    def _was_in_force(self, drop):
        old, cause = settings(self.scenario.old), drop.cause.replace("refused", "max-length")
        shapes = [shape for shape in self._applied if shape.name == drop.queue and cause in settings(shape)]
        return bool(shapes) and not any(cause in tightened(old, settings(shape)) for shape in shapes)
