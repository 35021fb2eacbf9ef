"""Send a spool's entries to a broker, oldest first. An entry is deleted only after its confirm."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from rabbit_setup._amqp.errors import NackedError, UnavailableError
from rabbit_setup._amqp.sender import Outcome
from rabbit_setup._runtime.errors import PublishError
from rabbit_setup._runtime.options import log
from rabbit_setup._runtime.publishing.link import Link
from rabbit_setup._runtime.publishing.spool import Entry, Spool

# Each resend also reaches the queues that did take the message, so there is an end to them.
MAX_NACKS = 10
_TURN_POLL_SECONDS = 0.2


class Drainer:
    """Each link drains its own vhost. One process drains at a time, which keeps the order."""

    def __init__(self, spool: Spool, links: list[Link], timeout: float) -> None:
        self._spool = spool
        self._links = links
        self._turn_seconds = timeout + 5
        self._holder = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._unreported = 0

    def drain_what_is_due(self, keep_going: Callable[[], bool]) -> None:
        """To the brokers that are up, unless someone else is at it."""
        with self._lock:
            for link in self._links:
                if not link.failure and keep_going():
                    with suppress(UnavailableError):
                        self._drain(link, keep_going, insist=False)

    def drain_all(self) -> int:
        """Wait for our turn, and try every broker and entry. Counts all drained since the last call."""
        failures: dict[str, UnavailableError | None] = {}  # by vhost
        with self._lock:
            for link in self._links:
                vhost = link.endpoint.vhost
                if vhost not in failures or failures[vhost]:
                    try:
                        self._drain(link, lambda: True, insist=True)
                        failures[vhost] = None
                    except UnavailableError as error:
                        failures[vhost] = error
            if failure := next(filter(None, failures.values()), None):
                raise PublishError(f"Messages are still in the spool. {failure}", "unavailable")
            count, self._unreported = self._unreported, 0
        return count

    def _drain(self, link: Link, keep_going: Callable[[], bool], *, insist: bool) -> None:
        spool, vhost = self._spool, link.endpoint.vhost
        due_by = math.inf if insist else time.time()
        if not spool.has_waiting(vhost, due_by=due_by):
            return
        after = 0
        try:
            while self._take_turn(vhost, wait=insist) and (
                entries := spool.waiting(vhost, after=after, due_by=due_by)
            ):
                after = entries[-1].id
                outcomes = link.send([entry.message for entry in entries], insist=insist)()
                _record(spool, entries, outcomes)
                self._unreported += outcomes.count(None)
                for outcome in outcomes:
                    if isinstance(outcome, UnavailableError):
                        raise outcome
                if not keep_going():
                    return
        finally:
            spool.release(self._holder)

    def _take_turn(self, vhost: str, *, wait: bool) -> bool:
        while not self._spool.claim(vhost, self._holder, self._turn_seconds):
            if not wait:
                return False
            time.sleep(_TURN_POLL_SECONDS)
        return True


def _record(spool: Spool, entries: list[Entry], outcomes: list[Outcome]) -> None:
    sent, postponed, refused = [], {}, {}
    for entry, outcome in zip(entries, outcomes, strict=True):
        if outcome is None:
            sent.append(entry.id)
        elif isinstance(outcome, NackedError) and entry.nacks + 1 < MAX_NACKS:
            postponed[entry.id] = time.time() + 2**entry.nacks
        elif not isinstance(outcome, UnavailableError):
            refused[entry.id] = str(outcome)
            fields = {"spool": str(spool.folder), "message_id": entry.message.properties.message_id}
            log.error(
                "Set aside entry %d of the spool in %s. %s", entry.id, spool.folder, outcome, extra=fields
            )
    spool.record(sent=sent, postponed=postponed, refused=refused)
