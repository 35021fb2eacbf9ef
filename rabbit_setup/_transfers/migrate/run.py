"""One migration: its preview, its rounds of carrying, and its result."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.counts import QUIET_SECONDS, VhostQueues, count_queues, prove_empty
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import Client, named
from rabbit_setup._model.counts import MISSING, Counts
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import LOSES_MESSAGES
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._transfers.carry.forwarder import Forwarder, GivenUpError
from rabbit_setup._transfers.carry.ways_in import fanout_to
from rabbit_setup._transfers.migrate.ends import check_ends
from rabbit_setup._transfers.migrate.report import MigrationReport, QueueReport
from rabbit_setup._transfers.migrate.survey import MigrationScope, obstacles, survey

_ROUNDS = 3
"""The later ones are for messages that left a wait queue, or arrived, during the first."""
_PAUSE_SECONDS = 0.5
_RETRY_SECONDS = 5
_SURVEY_SECONDS = 30
_CLIENTS_SECONDS = 2
_RECONNECT_SECONDS = 60
"""How long clients get to come back to an old broker that was out of reach."""


class Migration:
    """`tell` gets a line whenever there is news. Constructing it checks the two ends, and moves nothing."""

    def __init__(
        self,
        old: Session,
        new: Session,
        selection: MigrationScope,
        forwarder: Forwarder,
        tell: Callable[[str], None],
        *,
        may_lose: bool = False,
    ) -> None:
        self._old, self._new, self._selection = old, new, selection
        self._forwarder = forwarder
        self._tell = tell
        self._may_lose = may_lose
        self._clock = old.clock
        self._problems: dict[Key, BrokerError] = {}
        self._retry_at: dict[Key, float] = {}
        self._news: dict[object, str] = {}
        self._proved: Mapping[Key, Counts] | None = None
        self._look()

    def preview(self, *, follows: bool) -> tuple[MigrationReport, list[str]]:
        """What the old side holds, and the reasons not to begin."""
        found = self._survey
        counts = self._glance([*found.sources, *found.left])
        reasons = list(obstacles(self._old, self._new, found, counts, follows=follows))
        at_stake = (leg for leg in found.legs if follows or counts[leg.source].ready != 0)
        reasons += filter(None, (self._unaccepted(leg.risk) for leg in at_stake))
        return self._report(counts), reasons

    def move(self) -> None:
        """Carry what is there now."""
        self._adopt_fanouts()
        for _ in range(_ROUNDS):
            if not self._round(retries=False):
                break
        self._proved = self._prove()

    def follow(self) -> None:
        """Carry until nobody is connected to the old side, and nothing is left that could be carried."""
        self._adopt_fanouts()
        next_survey, earliest_end, is_cut_off = self._clock.now() + _SURVEY_SECONDS, 0.0, False
        quiet_since: float | None = None
        next_clients = 0.0
        while True:
            try:
                if is_cut_off or self._clock.now() > next_survey:
                    self._look()
                    next_survey = self._clock.now() + _SURVEY_SECONDS
                if is_cut_off:
                    is_cut_off = False
                    self._say("outage", "Both sides answer again.")
                moved = self._round(retries=True)
                if (now := self._clock.now()) > next_clients:
                    next_clients = now + _CLIENTS_SECONDS
                    quiet_since = (quiet_since or now) if self._is_deserted() else None
                # The list of clients lags, as the statistics do.
                if not moved and quiet_since and now > max(earliest_end, quiet_since + QUIET_SECONDS):
                    if self._is_finished():
                        return
                    quiet_since = None
            except BrokerError as error:
                self._say("outage", f"{_sentence(error)} Trying again.")
                self._old.close_amqp()
                self._new.close_amqp()
                is_cut_off, earliest_end = True, self._clock.now() + _RECONNECT_SECONDS
            self._clock.wait(_PAUSE_SECONDS, "for more messages")

    def result(self) -> MigrationReport:
        """After an interruption, it does not wait for proof. A broker that has gone leaves counts unknown."""
        queues = [*self._survey.sources, *self._survey.left]
        try:
            return self._report(self._proved or count_queues(self._old, queues))
        except BrokerError:
            return self._report(dict.fromkeys(queues, Counts(why_unknown="the broker does not answer")))

    def _look(self) -> None:
        found = survey(self._old, self._new, self._selection)
        for old_vhost, new_vhost in found.vhosts.items():
            if new_vhost in found.new.snapshot.vhosts:
                check_ends(self._old, old_vhost, self._new, new_vhost)
        self._survey = found

    def _adopt_fanouts(self) -> None:
        """Those that a killed run left behind."""
        targets = (leg.target for leg in self._survey.legs)
        self._forwarder.fanouts.update(key for key in targets if fanout_to(key) in self._survey.new.resources)

    def _unaccepted(self, risk: str | None) -> str | None:
        return (
            f"{risk} To accept that, add --allow {LOSES_MESSAGES}." if risk and not self._may_lose else None
        )

    def _glance(self, queues: Iterable[Key]) -> dict[Key, Counts]:
        by_vhost = defaultdict(list)
        for key in queues:
            by_vhost[key.vhost].append(key)
        found: dict[Key, Counts] = {}
        for vhost, keys in by_vhost.items():
            counts = VhostQueues(self._old, vhost, "display").count([key.name for key in keys])
            found |= {key: counts[key.name] for key in keys}
        return found

    def _round(self, *, retries: bool) -> int:
        """A queue that cannot be carried does not hold up the others."""
        for leg in self._survey.legs:
            for connection in (self._old.amqp(leg.source.vhost), self._new.amqp(leg.target.vhost)):
                if not connection.is_open:
                    raise connection.error()
        counts, before = self._glance(self._survey.sources), self._forwarder.moved.total()
        for leg in self._survey.legs:
            source, held = leg.source, counts[leg.source]
            if held.exactly_ready == 0 or held is MISSING:
                self._problems.pop(source, None)
                continue
            if source in self._problems and (not retries or self._clock.now() < self._retry_at[source]):
                continue
            earlier = self._forwarder.moved[source]
            try:
                if risk := self._unaccepted(leg.risk):
                    raise DeniedError(risk)
                self._forwarder.carry(leg)
                self._problems.pop(source, None)
            except DeniedError as error:
                has_moved = self._forwarder.moved[source] > earlier
                self._problems[source] = error
                self._retry_at[source] = self._clock.now() + (0 if has_moved else _RETRY_SECONDS)
                if retries:
                    self._say(source, f"Cannot move {quoted(source.name)} for now. {_sentence(error)}")
        return self._forwarder.moved.total() - before

    def _clients(self) -> list[Client] | None:
        if not self._old.cluster.tags & {"monitoring", "administrator"}:
            return None
        found = [read_clients(self._old, vhost) for vhost in self._survey.vhosts]
        if any(clients.consumers is None for clients in found):
            return None
        return [client for clients in found for client in clients.connected]

    def _is_deserted(self) -> bool:
        clients = self._clients()
        if clients is None:
            news = "The old broker does not tell this login who is connected, so end this with Ctrl-C."
        elif clients:
            news = f"Still connected to the old side: {named(clients)}."
        else:
            news = "Nobody is connected to the old side."
        self._say("clients", news)
        return clients == []

    def _is_finished(self) -> bool:
        self._look()
        given_up = {key for key, error in self._problems.items() if isinstance(error, GivenUpError)}
        counts = self._prove()
        queues = [queue for queue in self._report(counts).queues if queue.target]
        if waiting := [quoted(q.source.name) for q in queues if not q.is_done and q.source not in given_up]:
            self._say("waiting", f"Not proved empty yet: {listed(waiting)}.")
        elif self._is_deserted():
            self._proved = counts
        return self._proved is not None

    def _prove(self) -> dict[Key, Counts]:
        moved = counted(self._forwarder.moved.total(), "message")
        self._say("moved", f"Moved {moved}. Checking what the old queues hold.")
        return prove_empty(self._old, [*self._survey.sources, *self._survey.left])

    def _report(self, counts: Mapping[Key, Counts]) -> MigrationReport:
        targets = {leg.source: leg.target for leg in self._survey.legs}
        reasons = {key: _sentence(error) for key, error in self._problems.items()} | dict(self._survey.left)
        moved, clients = self._forwarder.moved, None
        with suppress(BrokerError):
            clients = self._clients()
        # One that an application has deleted meanwhile still shows what was moved.
        keys = sorted({*counts, *moved})
        queues = [
            QueueReport(
                k, targets.get(k), moved[k], counts.get(k, MISSING), reasons.get(k), k in self._survey.streams
            )
            for k in keys
        ]
        return MigrationReport(queues, clients)

    def _say(self, subject: object, news: str) -> None:
        if self._news.get(subject) != news:
            self._news[subject] = news
            self._tell(news)


def _sentence(error: BrokerError) -> str:
    return f"{str(error).rstrip('.')}."
