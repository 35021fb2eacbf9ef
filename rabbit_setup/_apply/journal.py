"""What an apply has done so far, and the writes that it makes."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.base import Request
from rabbit_setup._management.client import Client
from rabbit_setup._management.failures import UnreachableError
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key, Resource

Progress = Callable[[str, int, int], None]
"""Takes what is being done, how much of it is, and how much there is."""


class UndoneError(BrokerError):
    """A change was given up, and the broker is as it was before it."""


@dataclass
class Journal:
    total: int
    progress: Progress
    done: dict[Key, None] = field(default_factory=dict)
    failed: dict[Key, str] = field(default_factory=dict)
    cleaned: list[Key] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_written: bool = False
    """Also true if a write may have been made."""
    stopping: threading.Event = field(default_factory=threading.Event)

    def succeed(self, key: Key) -> None:
        self.has_written = True
        self.done[key] = None
        self.progress("Applying", len(self.done), self.total)

    def fail(self, key: Key, reason: str) -> None:
        self.done.pop(key, None)
        self.failed[key] = reason

    def send(self, client: Client, requests: Iterable[Request]) -> None:
        for request in requests:
            try:
                client.send(request)
            except UnreachableError:
                self.has_written = True
                raise
            self.has_written = True


def create(client: Client, resources: Iterable[Resource]) -> None:
    """Write objects in the order of their kinds."""
    levels = list(KINDS)
    for resource in sorted(resources, key=lambda resource: levels.index(resource.key.kind)):
        for request in KINDS[resource.key.kind].write(resource, None):
            client.send(request)


def delete(client: Client, resources: Iterable[Resource]) -> None:
    for resource in resources:
        for request in KINDS[resource.key.kind].delete(resource):
            client.send(request)
