"""Observe, decide, act. Only this module and the worlds behind it touch the clock or the broker."""

import logging
from dataclasses import replace
from typing import Protocol

from rabbit_setup._model.clock import Clock
from rabbit_setup._transfers.engine.actions import Carried, Carry, Do, End, GoBack, RefusalError, Wait
from rabbit_setup._transfers.engine.decision import decide
from rabbit_setup._transfers.engine.facts import Facts, Goal, Permit
from rabbit_setup._transfers.engine.history import History

_log = logging.getLogger(__name__)


class World(Protocol):
    """One transfer's part of a broker, real or simulated."""

    def observe(self, goal: Goal) -> Facts: ...

    def act(self, action: Do | Carry, goal: Goal) -> Carried | bool:
        """What moves messages says how many. The others say whether they came about. Raises RefusalError."""


class Transfer:
    def __init__(self, world: World, clock: Clock, goal: Goal, permit: Permit) -> None:
        self.goal = goal
        self.past = History(clock.now())
        self.facts = Facts(clock.now())
        """The latest."""
        self._world, self._clock, self._permit = world, clock, permit

    def run(self) -> End:
        while isinstance(pause := self.advance(), Wait):
            self._clock.wait(pause.seconds, f"{pause.reason} ({self.goal.name})")
        return pause

    def advance(self) -> Wait | End:
        """Go on until there is something to wait for. The caller may run other transfers meanwhile."""
        while True:
            facts = self.facts = self._world.observe(self.goal)
            self.past.saw(facts, self.goal)
            action = decide(facts, self.goal, self._permit, self.past)
            if isinstance(action, Do | Carry):
                try:
                    result = self._act(action, facts)
                except RefusalError as refusal:
                    action = GoBack(str(refusal))
                else:
                    if action is Do.REMOVE and result:
                        return End("done")
                    continue
            if not isinstance(action, GoBack):
                self.past.last = action
                return action
            if not self.goal.back:
                return End("stuck", action.reason)
            _log.debug("Going back: %s", action.reason)
            self.goal = replace(self.goal.back, why_back=action.reason)
            self.past.turn_back(self._clock.now())

    def _act(self, action: Do | Carry, facts: Facts) -> Carried | bool:
        _log.debug(
            "%s %s", action.value if isinstance(action, Do) else "Carrying messages to", self.goal.name
        )
        result = self._world.act(action, self.goal)
        self.past.did(action, facts, result, self._clock.now())
        return result
