"""One run of `scale`: count, start what is lacking, see it start, and say what was done."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.counts import sure_counts
from rabbit_setup._amqp.errors import AccessRefusedError, LockedError, NoSuchObjectError
from rabbit_setup._amqp.requests import take_lock
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.counts import VhostQueues, require_running
from rabbit_setup._management.session import Session
from rabbit_setup._model.counts import MISSING, Counts
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, printable, quoted
from rabbit_setup._model.workers import Budget, Workers
from rabbit_setup._monitoring.takers import may_have_poller, takers_of
from rabbit_setup._monitoring.worker_locks import Slots, exclusively
from rabbit_setup._terminal.state_folder import digest

_log = logging.getLogger(__name__)

LOCK_PREFIX = "rabbit-setup.scale."


@dataclass
class Scaling:
    """What a run found and did."""

    ready: int
    running: int
    wanted: int
    """By the backlog, between `min` and `max`."""
    to_start: int = 0
    limited_by: str | None = None
    """The budget that keeps it from reaching `wanted`."""
    is_busy: bool = False
    """Another run is at work on the queue, so this one starts nothing."""
    pids: list[int] = field(default_factory=list)
    failures: list[int] = field(default_factory=list)
    """The exit codes of workers that failed while we waited."""
    log: Path | None = None


class Scaler:
    def __init__(
        self, session: Session, queue: Key, workers: Workers, budgets: Mapping[str, Budget], state: Path
    ) -> None:
        self._session = session
        self._queue = queue
        self._workers = workers
        self._budgets = [budget for budget in budgets.values() if queue in budget.users]
        self._folder = state / "workers"
        self._statistics: dict[str, dict[str, Counts]] = {}

    def preview(self) -> Scaling:
        with self._session.open_amqp(self._queue.vhost, "scale") as connection, exclusively(self._folder):
            return self._decide(connection)

    def run(self, command: Sequence[str], wait: float, log: Path | None) -> Scaling:
        slots = self._slots(self._queue)
        with self._session.open_amqp(self._queue.vhost, "scale") as connection:
            is_ours = _lock_on_broker(connection, self._queue.name)
            with exclusively(self._folder):
                scaling = self._decide(connection)
                if not is_ours:
                    scaling.to_start, scaling.is_busy = 0, True
                if not scaling.to_start:
                    return scaling
                scaling.log = log or slots.folder.with_suffix(".log")
                with scaling.log.open("ab") as output:
                    processes = slots.start(command, scaling.to_start, scaling.running, output)
            scaling.pids = [process.pid for process in processes]
            # Runs on other machines cannot see our slots, so the broker's lock is held until they consume.
            self._await_start(connection, processes, scaling.running, time.monotonic() + wait)
        scaling.failures = [code for process in processes if (code := process.poll())]
        return scaling

    def _slots(self, queue: Key) -> Slots:
        return Slots(self._folder / digest(self._session.client.target.url, queue.vhost, queue.name))

    def _decide(self, connection: Connection) -> Scaling:
        require_running(self._session, self._queue)
        ready, consumers = sure_counts(connection, self._queue.name)
        running = self._slots(self._queue).running(self._with_pollers(self._queue, consumers))
        scaling = Scaling(ready, running, self._workers.wanted(ready))
        scaling.to_start = max(0, scaling.wanted - running)
        for budget in self._budgets if scaling.to_start else ():
            used = sum(
                workers.uses[budget.name]
                * (running if queue == self._queue else self._running_on(queue, workers, connection))
                for queue, workers in budget.users.items()
            )
            room = max(0, budget.limit - budget.reserved - used) // self._workers.uses[budget.name]
            if room < scaling.to_start:
                scaling.to_start, scaling.limited_by = room, budget.name
        return scaling

    def _running_on(self, queue: Key, workers: Workers, connection: Connection) -> int:
        """The workers of another queue. Where they cannot be counted, their `max` is assumed."""
        if queue.connection != self._queue.connection:
            return workers.max
        try:
            require_running(self._session, queue)
            if queue.vhost == self._queue.vhost:
                consumers = sure_counts(connection, queue.name).consumers
            else:
                with self._session.open_amqp(queue.vhost, "scale") as other:
                    consumers = sure_counts(other, queue.name).consumers
            consumers = self._with_pollers(queue, consumers)
        except NoSuchObjectError:
            consumers = 0
        except BrokerError:
            consumers = workers.max
        return self._slots(queue).running(consumers)

    def _with_pollers(self, queue: Key, consumers: int) -> int:
        """Only those that are sure, or the pollers of one queue would keep another from getting any."""
        if queue.vhost not in self._statistics:
            listing = VhostQueues(self._session, queue.vhost, "display")
            self._statistics[queue.vhost] = listing.count_apart(listing.names, over_amqp=False)
        queues = self._statistics[queue.vhost]
        if not may_have_poller(queues.get(queue.name, MISSING)):
            return consumers
        return takers_of(queue.name, consumers, queues, read_clients(self._session, queue.vhost)).least

    def _await_start(
        self, connection: Connection, processes: "list[Popen[bytes]]", running: int, deadline: float
    ) -> None:
        with suppress(BrokerError):
            while time.monotonic() < deadline:
                ready, consumers = sure_counts(connection, self._queue.name)
                codes = [process.poll() for process in processes]
                # A command that exits 0 with work left may have started a worker elsewhere, as docker does.
                expected = sum(code is None or (code == 0 and ready > 0) for code in codes)
                if not expected or consumers >= running + expected:
                    return
                _log.debug("Waiting for workers to consume: %d of %d do", consumers, running + expected)
                time.sleep(0.2)


def _lock_on_broker(connection: Connection, queue: str) -> bool:
    """False if another run holds it. A login that may not take it has only this machine's lock."""
    try:
        take_lock(connection, LOCK_PREFIX + digest(queue))
    except LockedError:
        return False
    except AccessRefusedError:
        pass
    return True


def scaling_text(queue: Key, scaling: Scaling, dry_run: bool) -> str:
    running = counted(scaling.running, "worker")
    sentences = [
        f"{quoted(queue.name)}: {scaling.ready:,} ready, {running} running, {scaling.wanted:,} wanted."
    ]
    if scaling.is_busy:
        sentences.append("Another run is starting workers.")
    elif scaling.limited_by:
        sentences.append(f"The budget {quoted(scaling.limited_by)} has room for {scaling.to_start:,} more.")
    sentences.append(f"{'Would start' if dry_run else 'Started'} {scaling.to_start or 'none'}.")
    if scaling.failures:
        sentences.append(f"{len(scaling.failures)} failed at once, with exit code {scaling.failures[0]}.")
    if scaling.log:
        sentences.append(f"Output: {printable(str(scaling.log))}")
    return " ".join(sentences)


def scaling_json(queue: Key, scaling: Scaling, dry_run: bool) -> dict[str, object]:
    return {
        "connection": queue.connection,
        "vhost": queue.vhost,
        "queue": queue.name,
        "dry_run": dry_run,
        **{name: getattr(scaling, name) for name in ("ready", "running", "wanted", "limited_by", "pids")},
        "started": scaling.to_start,
        "failed": len(scaling.failures),
        "busy": scaling.is_busy,
        "log": scaling.log and str(scaling.log),
    }
