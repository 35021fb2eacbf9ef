"""Evaluate `alerts`. One that cannot be judged is UNKNOWN, never OK."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from rabbit_setup._errors.browse import Coverage, look
from rabbit_setup._errors.message_filter import MessageFilter
from rabbit_setup._errors.sources import generated_source
from rabbit_setup._generated.unroutable import gap_in_catch
from rabbit_setup._kinds.exchange import EXCHANGE
from rabbit_setup._kinds.policy import POLICY
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.clients import read_clients
from rabbit_setup._management.counts import VhostQueues, was_polled_lately
from rabbit_setup._management.failures import NotAllowedError
from rabbit_setup._management.leftovers import CURE, read_leftovers
from rabbit_setup._management.reader import read_alarms
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import VhostClients
from rabbit_setup._model.errors import RabbitSetupError
from rabbit_setup._model.resource import Key, Resources
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.units import format_age
from rabbit_setup._monitoring import silence
from rabbit_setup._monitoring.links import declared_links
from rabbit_setup._monitoring.results import AlertResult, State
from rabbit_setup._monitoring.status import PARALLEL_VHOSTS
from rabbit_setup._monitoring.takers import may_have_poller, takers_of
from rabbit_setup._monitoring.watches import Watch, watches

_LINK_STATES = {"up": State.OK, "unused": State.OK, "down": State.CRITICAL, "unknown": State.UNKNOWN}


class _UnknownError(RabbitSetupError):
    """The numbers that an alert needs are not to be had."""


class _Judgement(NamedTuple):
    state: State
    message: str
    value: float | None = None


def check_alerts(sessions: Mapping[str, Session], declared: Declared, state: Path) -> list[AlertResult]:
    findings, watched = [], watches(declared)
    for name, session in sessions.items():
        alarm = Watch("alarm", Key(name, "broker", "", ""), 0)
        try:
            session.cluster  # noqa: B018 - a broker that is away is one finding, not one for each alert
        except RabbitSetupError as error:
            findings.append(AlertResult(alarm.alert, alarm.queue, State.UNKNOWN, str(error)))
            continue
        findings.append(_finding(alarm, partial(_alarms, session)))
        findings += _links(session, declared, alarm.queue)
        vhosts = [
            _Vhost(session, vhost.key, watched.get(vhost.key, []), state)
            for vhost in declared.of_kind("vhost")
            if vhost.key.connection == name
        ]
        for found in in_parallel(_Vhost.check, vhosts, PARALLEL_VHOSTS):
            findings += found
    return findings


def _finding(watch: Watch, judge: Callable[[], _Judgement]) -> AlertResult:
    try:
        verdict = judge()
    except (RabbitSetupError, OSError) as error:
        verdict = _Judgement(State.UNKNOWN, str(error))
    return AlertResult(watch.alert, watch.queue, *verdict, watch.limit)


def _alarms(session: Session) -> _Judgement:
    alarms = read_alarms(session.client)
    if alarms is None:
        raise _UnknownError("the broker does not say whether it has an alarm")
    if not alarms:
        return _Judgement(State.OK, "no alarm", 0)
    return _Judgement(State.CRITICAL, f"publishers are blocked: {listed(alarms)}", len(alarms))


def _links(session: Session, declared: Declared, broker: Key) -> list[AlertResult]:
    try:
        links = declared_links(session, declared)
    except RabbitSetupError as error:
        return [AlertResult("links", broker, State.UNKNOWN, str(error))]
    return [
        AlertResult(
            link.kind,
            link.key.sibling(link.kind, link.name),
            _LINK_STATES[link.state],
            f"down: {link.detail}" if link.state == "down" else link.detail,
            is_checked=link.state != "unknown",
        )
        for link in links
    ]


def _at_most(value: float, limit: float, message: str, shown_limit: str) -> _Judgement:
    if value > limit:
        return _Judgement(State.CRITICAL, f"{message}, above {shown_limit}", value)
    return _Judgement(State.OK, message, value)


class _Vhost:
    """Each method that is named after an alert judges it."""

    def __init__(self, session: Session, key: Key, watched: list[Watch], state: Path) -> None:
        self._session = session
        self._key = key
        self._watched = watched
        self._state = state

    def check(self) -> list[AlertResult]:
        try:
            self._listing = VhostQueues(self._session, self._key.name, "alert")
        except RabbitSetupError as error:
            return [
                AlertResult(w.alert, w.queue, State.UNKNOWN, str(error), None, w.limit) for w in self._watched
            ] or [self._unseen_leftovers(error)]
        self._counts = self._listing.count({watch.counted_queue for watch in self._watched})
        self._session.close_amqp(self._key.name)
        findings = [_finding(watch, partial(getattr(self, watch.alert), watch)) for watch in self._watched]
        return findings + self._leftovers()

    def _leftovers(self) -> list[AlertResult]:
        try:
            found = read_leftovers(self._session, self._key.name, self._listing)
        except RabbitSetupError as error:
            return [self._unseen_leftovers(error)]
        return [
            AlertResult(
                left.id,
                left.subject,
                State.CRITICAL if left.is_urgent else State.WARNING,
                f"{left.message} {CURE}",
            )
            for left in found
        ]

    def _unseen_leftovers(self, error: RabbitSetupError) -> AlertResult:
        """A login for alerts may have been given only the vhosts that have some."""
        is_closed = isinstance(error, NotAllowedError)
        return AlertResult("leftovers", self._key, State.UNKNOWN, str(error), is_checked=not is_closed)

    def max_depth(self, watch: Watch) -> _Judgement:
        ready = self._count(watch, "ready")
        return _at_most(ready, watch.limit, f"{ready:,} ready", f"{watch.limit:,}")

    def min_consumers(self, watch: Watch) -> _Judgement:
        consumers = self._count(watch, "consumers")
        if consumers >= watch.limit:
            return _Judgement(State.OK, counted(consumers, "consumer"), consumers)
        name, below = watch.queue.name, f"below {watch.limit:,}"
        counts = self._counts[name]
        if counts.was_polled and not counts.has_poller:
            counts = replace(counts, is_polled=was_polled_lately(self._session, watch.queue))
        if counts.has_poller is False and not may_have_poller(counts):
            return _Judgement(State.CRITICAL, f"{counted(consumers, 'consumer')}, {below}", consumers)
        queues = self._listing.count_apart(self._listing.names, over_amqp=False) | {name: counts}
        least, most = takers_of(name, consumers, queues, self._clients)
        if least >= watch.limit:
            return _Judgement(State.OK, f"at least {counted(least, 'consumer')}, with those that poll", least)
        if most is not None and most < watch.limit:
            bound = "at most " if most > least else ""
            return _Judgement(State.CRITICAL, f"{bound}{counted(most, 'consumer')}, {below}", most)
        why = "the broker does not say how many poll it" if counts.has_counters else counts.why_unknown
        raise _UnknownError(f"{counted(least, 'consumer')} seen, {below}, but {why}")

    def max_errors(self, watch: Watch) -> _Judgement:
        parked = self._count(watch, "messages")
        return _at_most(parked, watch.limit, f"{parked:,} parked", f"{watch.limit:,}")

    def unroutable(self, watch: Watch) -> _Judgement:
        caught = self._count(watch, "messages")
        if gap := gap_in_catch(self._key, self._exchanges_and_policies(), self._session.cluster.version):
            return _Judgement(State.WARNING, f"{counted(caught, 'message')} caught. {' '.join(gap)}", caught)
        return _Judgement(
            State.WARNING if caught else State.OK, f"{counted(caught, 'message')} matched no binding", caught
        )

    def max_error_age(self, watch: Watch) -> _Judgement:
        if not self._count(watch, "messages"):
            return _Judgement(State.OK, "nothing parked", 0)
        coverage = Coverage(
            generated_source(self._key.sibling("queue", watch.counted_queue), self._session, self._snapshot)
        )
        now = datetime.now(UTC)
        # The head need not be the oldest: a peek from the management page is enough to change the order.
        with self._session.open_amqp(self._key.name, "check") as connection:
            ages = [message.age(now) for message in look(connection, coverage, MessageFilter(), None)]
        if not ages:
            raise _UnknownError("the statistics show parked messages, but none could be read")
        oldest = round(max(filter(None, ages), default=0))
        if oldest <= watch.limit and None in ages:
            raise _UnknownError(f"{counted(ages.count(None), 'parked message')} with no time of failure")
        if oldest <= watch.limit and coverage.is_partial:
            raise _UnknownError(
                f"only {coverage.examined:,} of {coverage.total:,} parked messages can be seen"
            )
        return _at_most(
            oldest, watch.limit, f"oldest parked {format_age(oldest)} ago", format_age(watch.limit)
        )

    def max_silence(self, watch: Watch) -> _Judgement:
        if not (counts := self._counts[watch.queue.name]).has_counters:
            raise _UnknownError(counts.why_unknown)
        now = time.time()
        record = silence.observe(self._session, watch.queue, self._state, now)
        quiet = now - record.silent_since
        if quiet > watch.limit:
            # For a login that cannot see the clients, a count shows that the queue's publishers are counted.
            if (why := self._clients.why_uncounted) and (self._clients.uncounted or not record.counter):
                raise _UnknownError(why)
            if not record.counter and silence.has_grown(self._session, watch.queue, watch.limit):
                raise _UnknownError("it has received messages that the broker did not count as published")
            message = f"nothing published for {format_age(quiet)}, above {format_age(watch.limit)}"
            return _Judgement(State.CRITICAL, message, round(quiet))
        if record.published_after is None:
            raise _UnknownError(f"no publish seen yet, after watching for {format_age(quiet)}")
        if (at_most := now - record.published_after) > watch.limit:
            raise _UnknownError(
                f"last published to between {format_age(quiet)} and {format_age(at_most)} ago"
            )
        return _Judgement(State.OK, f"last published to about {format_age(at_most)} ago", round(at_most))

    def _exchanges_and_policies(self) -> Resources:
        found = (
            kind.from_wire(self._key.connection, row)
            for kind in (EXCHANGE, POLICY)
            for row in self._session.rows(kind.endpoint, self._key.name, query=kind.list_query)
        )
        return {resource.key: resource for resource in found if resource}

    @cached_property
    def _clients(self) -> VhostClients:
        return read_clients(self._session, self._key.name)

    @cached_property
    def _snapshot(self) -> Snapshot:
        return self._session.snapshot([self._key.name])

    def _count(self, watch: Watch, field: str) -> int:
        counts = self._counts[watch.counted_queue]
        count: int | None = getattr(counts, field)
        if count is None:
            is_own = watch.counted_queue == watch.queue.name
            raise _UnknownError(
                counts.why_unknown if is_own else f"{quoted(watch.counted_queue)}: {counts.why_unknown}"
            )
        return count
