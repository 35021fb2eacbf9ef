"""A publisher's background thread: it drains the spool and reports outages, so no publish waits for that."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from queue import Empty, SimpleQueue

from rabbit_setup._amqp.errors import UnavailableError
from rabbit_setup._library.errors import SpoolError
from rabbit_setup._library.options import log
from rabbit_setup._library.publishing.broker_link import BrokerLink
from rabbit_setup._library.publishing.draining import Drainer
from rabbit_setup._library.publishing.settings import PublisherSettings
from rabbit_setup._library.publishing.spool_file import damaged_files
from rabbit_setup._library.reports import Outage
from rabbit_setup._model.text import counted

_ROUND_SECONDS = 1.0
_ROUND_SECONDS_IN_TROUBLE = 30.0  # each round logs an error, and resends what it could not record
_BRING_HOME = "To move them to the first broker, run `rabbit-setup migrate --from STANDBY_MANAGEMENT_URL`."


class BackgroundThread:
    def __init__(self, links: list[BrokerLink], settings: PublisherSettings) -> None:
        self._links = links
        self._settings = settings
        self.drainer = Drainer(settings.spool, links, settings.timeout) if settings.spool else None
        self._lock = threading.Lock()
        self._outage: Outage | None = None
        self._notices: SimpleQueue[Outage | None] = SimpleQueue()
        self._is_stopping = self._is_connection_wanted = False
        self._thread = threading.Thread(target=self._run, name="publisher background", daemon=True)
        self._thread.start()

    def count_missed(self, count: int, reason: UnavailableError) -> None:
        """The first broker did not take these messages. That begins an outage, unless one is under way."""
        with self._lock:
            if self._outage and not self._outage.set_aside:
                self._outage = replace(self._outage, count=self._outage.count + count)
            else:
                on_standby = self._outage.on_standby if self._outage else 0
                self._outage = Outage(str(reason), datetime.now(UTC), None, count, on_standby=on_standby)
                self._notices.put(self._outage)

    def count_on_standby(self, count: int, standby: BrokerLink) -> None:
        """Workers stay with the first broker, so somebody must be told."""
        with self._lock:
            if outage := self._outage:
                self._outage = replace(outage, on_standby=outage.on_standby + count)
        if not outage:
            log.warning(
                "The standby %s took %s. %s", standby.endpoint, counted(count, "message"), _BRING_HOME
            )

    def connect_soon(self) -> None:
        if not self._is_connection_wanted:
            self._is_connection_wanted = True
            self._notices.put(None)

    def stop_soon(self) -> None:
        """Takes no lock, so the garbage collector may call it."""
        self._is_stopping = True
        self._notices.put(None)

    def join(self) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        spool = self._settings.spool
        for path in damaged_files(spool.folder) if spool else ():
            log.error("The damaged spool %s holds messages. `rabbit-setup spool salvage` saves them.", path)
        while not self._is_stopping:
            if self._is_connection_wanted:
                any(link.connect() for link in self._links)
                self._is_connection_wanted = False
            is_well = self._attempt(self._drain) and self._attempt(self._end_outage)
            self._give_notices(_ROUND_SECONDS if is_well else _ROUND_SECONDS_IN_TROUBLE)
        self._attempt(self._end_outage)
        self._give_notices(0)
        for link in self._links:
            link.close()

    def _attempt(self, task: Callable[[], object]) -> bool:
        try:
            task()
        except Exception as error:
            log.error(
                "The publisher's background work failed. %s",
                error,
                exc_info=not isinstance(error, SpoolError),
            )
            return False
        return True

    def _drain(self) -> None:
        spool, metrics = self._settings.spool, self._settings.metrics
        if self.drainer:
            self.drainer.drain_what_is_due(lambda: not self._is_stopping)
        if spool and metrics:
            metrics.spool_depth(str(spool.folder), **spool.depth()._asdict())

    def _end_outage(self) -> None:
        """It is over when the first broker is back and has taken the backlog."""
        first, spool, outage = self._links[0], self._settings.spool, self._outage
        if not outage or first.failure or (spool and spool.has_waiting(first.endpoint.vhost, due_by=0)):
            return
        began = outage.began.timestamp()
        set_aside, curable = spool.refused_since(first.endpoint.vhost, began) if spool else (0, None)
        with self._lock:
            if self._outage is not outage:
                return
            if not curable:
                self._outage = None
                if outage.on_standby:
                    left = f"Standbys took {counted(outage.on_standby, 'message')}. {_BRING_HOME}"
                    log.warning("%s", left)
                    outage = replace(outage, reason=f"{outage.reason} {left}")
                self._notices.put(replace(outage, ended=datetime.now(UTC), set_aside=set_aside))
                log.info("%s is back. It missed %s.", first.endpoint, counted(outage.count, "message"))
            elif not outage.set_aside:
                refused = counted(set_aside, "spooled message")
                reason = f"{first.endpoint} is back, but has refused {refused}, now set aside. {curable}"
                self._outage = replace(outage, reason=reason, set_aside=set_aside)
                self._notices.put(self._outage)

    def _give_notices(self, wait: float) -> None:
        with suppress(Empty):
            while True:
                notice = self._notices.get(timeout=wait)
                wait = 0
                if notice and self._settings.on_fallback:
                    self._attempt(partial(self._settings.on_fallback, notice))
