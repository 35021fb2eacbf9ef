"""Send a spool's entries to a broker, oldest first. An entry is deleted only after its confirm."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from rabbit_setup._amqp.errors import (
    AccessRefusedError,
    DeniedError,
    LoginRefusedError,
    NackedError,
    NoSuchObjectError,
    UnavailableError,
    UnroutableError,
)
from rabbit_setup._amqp.sender import SendOutcome
from rabbit_setup._library.errors import PublishError
from rabbit_setup._library.options import log
from rabbit_setup._library.publishing.broker_link import BrokerLink
from rabbit_setup._library.publishing.spool import WRONG_VHOST_CURE, EntryKey, Spool, SpoolEntry, SpoolRefusal
from rabbit_setup._library.publishing.spool_file import UnwritableError

# Resends are limited, since each one also reaches the queues that did take the message.
MAX_NACKS = 10
REFUSAL_PAUSE_SECONDS = 5.0
_TURN_POLL_SECONDS = 0.2
_CURABLE_BY_TOPOLOGY = (UnroutableError, NoSuchObjectError, AccessRefusedError)


class Drainer:
    """Each link drains its own vhost. One process drains at a time, which keeps the order."""

    def __init__(self, spool: Spool, links: list[BrokerLink], timeout: float) -> None:
        self._spool = spool
        self._links = links
        self._firsts = {link.endpoint.vhost: link for link in reversed(links)}
        self._turn_seconds = timeout + 5
        self._holder = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._unreported = 0
        self._undeleted: set[EntryKey] = set()
        """Confirmed, and still in the file: deleting needs room on the disk too."""
        self._next_offer = dict.fromkeys(links, 0.0)
        """When each broker is offered again what it has refused."""

    def drain_what_is_due(self, keep_going: Callable[[], bool]) -> None:
        """To the brokers that are up, unless someone else is at it."""
        with self._lock:
            for link in self._links:
                if not link.failure and keep_going():
                    with suppress(UnavailableError):
                        self._drain(link, keep_going, insist=False)
            self._delete_confirmed()

    def drain_all(self) -> int:
        """Wait for our turn, and try every broker and entry. Counts all drained since the last call."""
        failures: dict[str, UnavailableError | None] = {}  # by vhost
        with self._lock:
            for link in self._links:
                vhost = link.endpoint.vhost
                if vhost not in failures or failures[vhost]:
                    try:
                        if self._drain(link, lambda: True, insist=True):
                            failures[vhost] = None
                    except UnavailableError as error:
                        failures[vhost] = error
            self._delete_confirmed()
            if failure := next(filter(None, failures.values()), None):
                cure = f" {WRONG_VHOST_CURE}" if isinstance(failure, LoginRefusedError) else ""
                raise PublishError(f"Messages are still in the spool. {failure}{cure}", "unavailable")
            count, self._unreported = self._unreported, 0
        return count

    def _drain(self, link: BrokerLink, keep_going: Callable[[], bool], *, insist: bool) -> bool:
        """False if it is a standby, and has left entries for the first broker."""
        spool, vhost, began = self._spool, link.endpoint.vhost, time.monotonic()
        is_first, is_offer_due = link is self._firsts[vhost], insist or began >= self._next_offer[link]
        if not (is_first or is_offer_due):
            return False
        due_by, with_curable = math.inf if insist else time.time(), is_first and is_offer_due
        after, has_refused = 0, False

        def next_batch() -> list[SpoolEntry]:
            return spool.to_send(vhost, after=after, due_by=due_by, with_curable=with_curable)

        has_work = bool(next_batch())
        try:
            while has_work and self._take_turn(vhost, wait=insist) and (batch := next_batch()):
                after = batch[-1].id
                if entries := [entry for entry in batch if entry.key not in self._undeleted]:
                    has_refused |= self._send(link, entries, insist=insist, may_set_aside=is_first)
                if not keep_going():
                    break
        finally:
            if has_work:
                with suppress(UnwritableError):
                    spool.release(self._holder)
        if with_curable or (has_refused and not is_first):
            # Pause ten times as long as this took, so that offering refused entries cannot keep us busy.
            now = time.monotonic()
            self._next_offer[link] = now + max(REFUSAL_PAUSE_SECONDS, 10 * (now - began) * has_refused)
        return is_first or not has_refused

    def _take_turn(self, vhost: str, *, wait: bool) -> bool:
        with suppress(UnwritableError):  # better that two processes send an entry than that none does
            while not self._spool.claim(vhost, self._holder, self._turn_seconds):
                if not wait:
                    return False
                time.sleep(_TURN_POLL_SECONDS)
        return True

    def _send(
        self, link: BrokerLink, entries: list[SpoolEntry], *, insist: bool, may_set_aside: bool
    ) -> bool:
        """Whether the broker refused any."""
        outcomes = link.send([entry.message for entry in entries], insist=insist)()
        sent = {entry.key for entry, outcome in zip(entries, outcomes, strict=True) if outcome is None}
        self._unreported += len(sent)
        self._undeleted |= sent
        with suppress(UnwritableError):
            self._record(entries, outcomes, sent, may_set_aside)
            self._undeleted -= sent
        for outcome in outcomes:
            if isinstance(outcome, UnavailableError):
                raise outcome
        return any(outcomes)

    def _record(
        self, entries: list[SpoolEntry], outcomes: list[SendOutcome], sent: set[EntryKey], may_set_aside: bool
    ) -> None:
        postponed, refused, folder = {}, {}, self._spool.folder
        for entry, outcome in zip(entries, outcomes, strict=True):
            is_nack = isinstance(outcome, NackedError)
            is_refused = is_nack or (may_set_aside and isinstance(outcome, DeniedError))
            if is_nack and entry.nacks + 1 < MAX_NACKS:
                postponed[entry.key] = time.time() + 2**entry.nacks
            elif is_refused:
                refusal = SpoolRefusal(str(outcome), isinstance(outcome, _CURABLE_BY_TOPOLOGY))
                if refusal != entry.refusal:
                    refused[entry.key] = refusal
        self._spool.record(sent, postponed, refused)
        for entry in entries:
            if why := refused.get(entry.key):
                fields = {"spool": str(folder), "message_id": entry.message.properties.message_id}
                log.error(
                    "Set aside entry %d of the spool in %s. %s", entry.id, folder, why.text, extra=fields
                )

    def _delete_confirmed(self) -> None:
        try:
            self._spool.record(self._undeleted, {}, {})
        except UnwritableError:
            if not self._spool.clear_without_room(self._undeleted):
                raise
        self._undeleted.clear()
