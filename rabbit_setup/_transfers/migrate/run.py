"""One migration: its preview, its rounds of carrying, and its result."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from rabbit_setup._generated.holding import Holding
from rabbit_setup._management.alterations import why_copies_differ
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.counts import QUIET_SECONDS, VhostQueues, count_queues, prove_empty
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import Client, named
from rabbit_setup._model.counts import MISSING, Counts
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import ALTERS_MESSAGES, LOSES_MESSAGES
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._routing.limits import LENGTH_LIMITS
from rabbit_setup._transfers.carry.pairs import QueuePair
from rabbit_setup._transfers.engine.actions import End
from rabbit_setup._transfers.migrate.carrying import Carrying
from rabbit_setup._transfers.migrate.ends import check_ends
from rabbit_setup._transfers.migrate.output import feeding_text
from rabbit_setup._transfers.migrate.report import MigrationReport, QueueReport
from rabbit_setup._transfers.migrate.survey import MigrationScope, obstacles, survey

_ROUNDS = 3
"""The later ones are for messages that left a wait queue, or arrived, during the first."""
_PAUSE_SECONDS = 0.5
_BUSY_SECONDS = 0.05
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
        carrying: Carrying,
        tell: Callable[[str], None],
    ) -> None:
        self._old, self._new, self._selection = old, new, selection
        self._carrying = carrying
        self._tell = tell
        self._clock = old.clock
        self._problems: dict[Key, str] = {}
        self._retry_at: dict[Key, float] = {}
        self._news: dict[object, str] = {}
        self._proved: Mapping[Key, Counts] | None = None
        self._look()

    def preview(self, *, follows: bool) -> tuple[MigrationReport, list[str]]:
        """What the old side holds, and the reasons not to begin."""
        found = self._survey
        counts = self._glance([*found.sources, *found.left])
        reasons = list(obstacles(self._old, self._new, found, counts, follows=follows))
        at_stake = (pair for pair in found.pairs if follows or counts[pair.source].ready != 0)
        reasons += filter(None, (self._unaccepted(_risk(pair)) for pair in at_stake))
        for vhost in () if self._carrying.may_alter else found.vhosts:
            if why := why_copies_differ(self._old, vhost):
                reasons.append(f"{why}. To accept that, add --allow {ALTERS_MESSAGES}.")
        return self._report(counts), reasons

    def move(self) -> None:
        """Carry what is there now."""
        self._adopt_fanouts()
        for _ in range(_ROUNDS):
            moved = self._round(retries=False)
            while under_way := [
                pair for pair in self._survey.pairs if self._carrying.is_under_way(pair.source)
            ]:
                self._clock.wait(_BUSY_SECONDS, "for consumers to make room")
                moved += sum(self._advance(pair, retries=False) for pair in under_way)
            if not moved:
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
                self._carrying.drop()
                self._old.close_amqp()
                self._new.close_amqp()
                is_cut_off, earliest_end = True, self._clock.now() + _RECONNECT_SECONDS
            is_busy = any(map(self._carrying.is_under_way, self._survey.sources))
            self._clock.wait(_BUSY_SECONDS if is_busy else _PAUSE_SECONDS, "for more messages")

    def result(self) -> MigrationReport:
        """After an interruption, it does not wait for proof. A broker that has gone leaves counts unknown."""
        queues = [*self._survey.sources, *self._survey.left]
        self._carrying.drop()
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
        targets = (pair.target for pair in self._survey.pairs)
        self._carrying.adopt(key for key in targets if Holding(key).way_in in self._survey.new.resources)

    def _unaccepted(self, risk: str | None) -> str | None:
        return (
            f"{risk} To accept that, add --allow {LOSES_MESSAGES}."
            if risk and not self._carrying.may_lose
            else None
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
        for pair in self._survey.pairs:
            for connection in (self._old.amqp(pair.source.vhost), self._new.amqp(pair.target.vhost)):
                if not connection.is_open:
                    raise connection.error()
        counts, moved = self._glance(self._survey.sources), 0
        for pair in self._survey.pairs:
            source, held = pair.source, counts[pair.source]
            if self._carrying.is_under_way(source):
                moved += self._advance(pair, retries=retries)
            elif held.exactly_ready == 0 or held is MISSING:
                self._problems.pop(source, None)
            elif source not in self._problems or (retries and self._clock.now() >= self._retry_at[source]):
                moved += self._advance(pair, retries=retries)
        return moved

    def _advance(self, pair: QueuePair, *, retries: bool) -> int:
        source, earlier = pair.source, self._carrying.moved[pair.source]
        risk = self._unaccepted(_risk(pair))
        result = End("paused", risk) if risk else self._carrying.advance(pair)
        moved = self._carrying.moved[source] - earlier
        if isinstance(result, End) and result.state == "done":
            self._problems.pop(source, None)
        elif isinstance(result, End):
            self._problems[source] = result.reason
            pause = math.inf if source in self._carrying.given_up else 0 if moved else _RETRY_SECONDS
            self._retry_at[source] = self._clock.now() + pause
            if retries:
                self._say(source, f"Cannot move {quoted(source.name)} for now. {result.reason}")
        return moved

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
        given_up = self._carrying.given_up
        counts = self._prove()
        queues = [queue for queue in self._report(counts).queues if queue.target]
        if waiting := [quoted(q.source.name) for q in queues if not q.is_empty and q.source not in given_up]:
            self._say("waiting", f"Not proved empty yet: {listed(waiting)}.")
        elif news := feeding_text(queues):
            self._say("waiting", news)
        elif self._is_deserted():
            self._proved = counts
        return self._proved is not None

    def _prove(self) -> dict[Key, Counts]:
        moved = counted(self._carrying.moved.total(), "message")
        self._say("moved", f"Moved {moved}. Checking what the old queues hold.")
        return prove_empty(self._old, [*self._survey.sources, *self._survey.left])

    def _report(self, counts: Mapping[Key, Counts]) -> MigrationReport:
        targets = {pair.source: pair.target for pair in self._survey.pairs}
        reasons = {**self._problems, **self._survey.left}
        moved, clients = self._carrying.moved, None
        with suppress(BrokerError):
            clients = self._clients()
        fed_by = self._fed_by()
        # One that an application has deleted meanwhile still shows what was moved.
        keys = sorted({*counts, *moved})
        queues = [
            QueueReport(
                k,
                targets.get(k),
                moved[k],
                counts.get(k, MISSING),
                reasons.get(k),
                k in self._survey.streams,
                fed_by.get(k, ()),
            )
            for k in keys
        ]
        return MigrationReport(queues, clients)

    def _fed_by(self) -> dict[Key, list[str]]:
        feeders, idle = self._survey.feeders, set()
        with suppress(BrokerError):
            counts = self._glance({key for found in feeders.values() for key in found.dead_letters})
            idle = {key for key, held in counts.items() if held.messages == 0 or held is MISSING}
        return {
            queue: found.links
            + [f"the dead letters of {quoted(key.name)}" for key in found.dead_letters if key not in idle]
            for queue, found in feeders.items()
        }

    def _say(self, subject: object, news: str) -> None:
        if self._news.get(subject) != news:
            self._news[subject] = news
            self._tell(news)


def _risk(pair: QueuePair) -> str | None:
    """How carrying could lose messages. It keeps within any limit of length."""
    shortened = [key for key in pair.goal.tighter if key not in LENGTH_LIMITS]
    if shortened and not pair.interruption_risk:
        return f"The new {pair.goal.name} may discard messages: its {shortened[0]} is new or lower."
    return pair.interruption_risk


def _sentence(error: BrokerError) -> str:
    return f"{str(error).rstrip('.')}."
