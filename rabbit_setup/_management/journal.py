"""What an apply has done so far, and the writes that it makes."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rabbit_setup._generated.holding import stored_bindings
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import has_void_value
from rabbit_setup._management.client import ApiClient
from rabbit_setup._management.failures import NotFoundError, RejectedError
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Progress
from rabbit_setup._model.resource import Key, Resource

PARALLEL_WRITES = 8

_log = logging.getLogger(__name__)


class RolledBackError(BrokerError):
    """A change was given up. Every object, binding and message is as it was before it."""


class Journal:
    """Any thread may write in it."""

    def __init__(self, total: int, progress: Progress) -> None:
        self.progress = progress
        self.done: dict[Key, None] = {}
        self.failed: dict[Key, str] = {}
        self.cleaned: list[Key] = []
        self.notes: list[str] = []
        self.written = threading.Event()
        """Set once a write has been made, or may have been. Nothing clears it."""
        self.stopping = threading.Event()
        self._total = total

    def succeed(self, key: Key) -> None:
        _log.debug("Done: %s", key.address())
        self.done[key] = None
        self.progress("Applying", len(self.done), self._total)

    def fail(self, key: Key, reason: str) -> None:
        _log.debug("Failed: %s", key.address())
        self.done.pop(key, None)
        self.failed[key] = reason

    def waiting(self, label: str) -> None:
        self.progress(label, 0, 0)

    @contextmanager
    def writing(self, *harmless: type[Exception]) -> Iterator[None]:
        """What happens inside counts as a write, unless it ends in an RolledBackError or one of these."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, (RolledBackError, *harmless)):
                self.written.set()
            raise
        self.written.set()


def create(session: Session, resources: Iterable[Resource]) -> None:
    """Write objects in the order of their kinds."""
    levels = list(KINDS)
    for resource in sorted(resources, key=lambda resource: levels.index(resource.key.kind)):
        if has_void_value(resource):
            _bind_over_amqp(session, resource)
            continue
        for request in KINDS[resource.key.kind].write(resource, None):
            session.client.send(request)


def _bind_over_amqp(session: Session, binding: Resource) -> None:
    """It fails as a request to the management API would."""
    from rabbit_setup._amqp.channel import Channel
    from rabbit_setup._amqp.errors import DeniedError, NoSuchObjectError
    from rabbit_setup._amqp.requests import request_binding

    try:
        with Channel(session.amqp(binding.key.vhost)) as channel:
            channel.connection.wait(request_binding(channel, binding.attributes))
    except DeniedError as error:
        raise (NotFoundError if isinstance(error, NoSuchObjectError) else RejectedError)(str(error)) from None


def delete(client: ApiClient, resources: Iterable[Resource]) -> None:
    for resource in resources:
        for stored in stored_bindings(resource) if resource.key.kind == "binding" else [resource]:
            for request in KINDS[stored.key.kind].delete(stored):
                client.send(request)
