"""What a worker calls."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sized
from contextlib import AbstractAsyncContextManager, AbstractContextManager

from rabbit_setup._library.message import Message
from rabbit_setup._library.reports import Receipt
from rabbit_setup._library.working.outcomes import FailurePolicy
from rabbit_setup._model.errors import UsageError

Handler = Callable[[Message], object]
Processor = Callable[[Message], AbstractContextManager[object] | AbstractAsyncContextManager[object]]


class CompositeHandler(ABC):
    """A handler that passes each message to one of several, and has a say in how it is settled."""

    @abstractmethod
    def __call__(self, message: Message) -> object: ...

    @abstractmethod
    def _handlers(self) -> Iterable[Callable[..., object]]: ...

    @abstractmethod
    def _handler_for(self, message: Message) -> Callable[..., object] | None: ...

    @abstractmethod
    def _policy(self, message: Message, default: FailurePolicy) -> FailurePolicy: ...

    def _next_queue(self, queue: str) -> str | None:
        """Where a message goes once it is done in `queue`. Raises UsageError for a queue it cannot serve."""
        return None


# A type cannot say "anything but an awaitable", so this lists what plain handlers return.
PlainHandler = Callable[[Message], float | Sized | Receipt | None] | CompositeHandler


def require_parameters(function: Callable[..., object], *names: str) -> None:
    """A function that cannot be called so would fail on every message, and park its whole queue."""
    try:
        # Check the decorator's own signature: it may supply some arguments of the function that it wraps.
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # some built-in functions have none
        return
    try:
        signature.bind(*names)
    except TypeError as error:
        name = getattr(function, "__qualname__", type(function).__qualname__)
        raise UsageError(f"{name} must take ({', '.join(names)}): {error}.") from None


def policy_for(handler: Handler, message: Message, default: FailurePolicy) -> FailurePolicy:
    return handler._policy(message, default) if isinstance(handler, CompositeHandler) else default


def next_queue(handler: Handler, queue: str) -> str | None:
    return handler._next_queue(queue) if isinstance(handler, CompositeHandler) else None


def routes_to_plain(handler: Callable[..., object], message: Message) -> bool:
    """Whether a composite handler would pass the message to a function that is not async."""
    if not isinstance(handler, CompositeHandler) or (chosen := handler._handler_for(message)) is None:
        return False
    if isinstance(chosen, CompositeHandler):
        return routes_to_plain(chosen, message)
    return not (is_async(chosen) or is_async(inspect.unwrap(chosen)))


def is_async(handler: Callable[..., object]) -> bool:
    if isinstance(handler, CompositeHandler):
        return any(map(is_async, handler._handlers()))
    return inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)
