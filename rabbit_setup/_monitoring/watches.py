"""The alerts that the files ask for."""

from typing import NamedTuple

from rabbit_setup._model.names import UNROUTABLE, LadderNames
from rabbit_setup._model.resource import Key
from rabbit_setup._model.topology import Declared
from rabbit_setup._monitoring.status import catches_unroutable, own_queues

_DURATIONS = ("max_silence", "max_error_age")
_ON_ERROR_QUEUE = ("max_errors", "max_error_age")


class Watch(NamedTuple):
    alert: str
    queue: Key
    limit: float
    """A count, or seconds."""
    error_queue: Key | None = None

    @property
    def counted_queue(self) -> str:
        if self.alert not in _ON_ERROR_QUEUE:
            return self.queue.name
        return self.error_queue.name if self.error_queue else LadderNames(self.queue.name).error


def watches(declared: Declared) -> dict[Key, list[Watch]]:
    """By vhost, leaving out those with none."""
    found = {}
    for vhost, queues in own_queues(declared).items():
        own = [
            Watch(alert, queue, limit / 1000 if alert in _DURATIONS else limit, declared.error_queue(queue))
            for queue in queues
            for alert, limit in declared.setting(queue, "alerts", {}).items()
        ]
        if catches_unroutable(declared, vhost):
            own.append(Watch(UNROUTABLE, vhost.sibling("queue", UNROUTABLE), 0))
        if own:
            found[vhost] = own
    return found
