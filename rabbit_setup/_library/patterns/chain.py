"""A job that runs through ordered steps."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise

from rabbit_setup._library.message import Message
from rabbit_setup._library.working.handlers import CompositeHandler, Handler, policy_for, require_parameters
from rabbit_setup._library.working.outcomes import FailurePolicy
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import listed, quoted


class Chain(CompositeHandler):
    """A worker's handler, made of a handler for each step's queue, first step first.

    When a step is done, the worker sends the same body to the next step's queue, and then acks. That comes
    after every processor has ended, so the next step sees what this one committed.
    """

    def __init__(self, steps: Mapping[str, Handler]) -> None:
        if not (isinstance(steps, Mapping) and steps and all(map(callable, steps.values()))):
            raise UsageError("A chain takes a dict from each step's queue to its handler, in order.")
        for step in steps.values():
            require_parameters(step, "message")
        self._steps = dict(steps)
        self._following = dict(pairwise(steps))

    @property
    def queues(self) -> list[str]:
        """For the worker: last step first, so that jobs that have begun finish before others start."""
        return list(reversed(self._steps))

    def __call__(self, message: Message) -> object:
        return self._step(message.queue)(message)

    def _step(self, queue: str) -> Handler:
        if queue not in self._steps:
            raise UsageError(f"{quoted(queue)} is no step of the chain: {listed(map(quoted, self._steps))}.")
        return self._steps[queue]

    def _handlers(self) -> Iterable[Callable[..., object]]:
        return self._steps.values()

    def _handler_for(self, message: Message) -> Handler:
        return self._step(message.queue)

    def _policy(self, message: Message, default: FailurePolicy) -> FailurePolicy:
        return policy_for(self._step(message.queue), message, default)

    def _next_queue(self, queue: str) -> str | None:
        self._step(queue)
        return self._following.get(queue)
