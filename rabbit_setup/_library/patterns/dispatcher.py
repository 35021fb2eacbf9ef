"""A handler for each type of message."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

from rabbit_setup._library.errors import Park
from rabbit_setup._library.events import E, Event, declaration_of
from rabbit_setup._library.message import Message, event_in
from rabbit_setup._library.options import require_positive
from rabbit_setup._library.working.handlers import CompositeHandler, require_parameters
from rabbit_setup._library.working.outcomes import Errors, FailurePolicy, checked_errors
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import listed, quoted

R = TypeVar("R")


class _Decorator(Protocol[E]):
    def __call__(self, handler: Callable[[E, Message], R], /) -> Callable[[E, Message], R]: ...


class _Registration(NamedTuple):
    kind: type[Event]
    handler: Callable[[Any, Message], object]
    overrides: dict[str, Any]


class Dispatcher(CompositeHandler):
    """A worker's handler that picks a function by the message's type, and gives it the `Event`."""

    def __init__(self) -> None:
        self._routes: dict[str | None, _Registration] = {}

    def on(
        self,
        kind: type[E],
        *,
        retry_on: Errors | None = None,
        stop_on: Errors | None = None,
        max_attempts: int | None = None,
    ) -> _Decorator[E]:
        """A decorator for `function(event, message)`. An option replaces the worker's, for this type."""
        name = declaration_of(kind).type
        require_positive(max_attempts=max_attempts)
        overrides: dict[str, Any] = {"max_attempts": max_attempts} if max_attempts else {}
        for option, errors in {"retry_on": retry_on, "stop_on": stop_on}.items():
            if errors is not None:
                overrides[option] = checked_errors(option, errors)

        def register(handler: Callable[[E, Message], R]) -> Callable[[E, Message], R]:
            if name in self._routes:
                raise UsageError(f"The type {quoted(name)} already has a handler.")
            require_parameters(handler, "event", "message")
            self._routes[name] = _Registration(kind, handler, overrides)
            return handler

        return register

    def __call__(self, message: Message) -> object:
        route = self._routes.get(message.type)
        if route is None:
            found = "has no type" if message.type is None else f"has the type {quoted(message.type)}"
            raise Park(f"The message {found}, and there are handlers for: {listed(map(str, self._routes))}.")
        return route.handler(event_in(message, route.kind), message)

    def _handlers(self) -> Iterable[Callable[..., object]]:
        return [route.handler for route in self._routes.values()]

    def _handler_for(self, message: Message) -> Callable[..., object] | None:
        route = self._routes.get(message.type)
        return route.handler if route else None

    def _policy(self, message: Message, default: FailurePolicy) -> FailurePolicy:
        route = self._routes.get(message.type)
        return replace(default, **route.overrides) if route else default
