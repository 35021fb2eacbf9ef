"""Count what queues hold. Statistics lag, and a passive declare sees only ready messages: both are asked."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from rabbit_setup._generated.holding import Holding
from rabbit_setup._kinds.base import Row
from rabbit_setup._kinds.queue import CLASSIC, QUORUM, STREAM
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.session import Session
from rabbit_setup._model.counts import MISSING, Counts, Sureness
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, printable, quoted

QUIET_SECONDS = 10.5
"""A quorum queue's statistics can be 10 s old."""
POLL_COUNTERS = ("get", "get_no_ack", "get_empty")
_POLL_MEMORY_SECONDS = 60
_PATIENCE_SECONDS = 25
_LIVE_STATES = ("running", "idle", "flow", "live")  # 3.10 says "live" when asked without statistics
_STATISTICS = (
    "columns=name,type,state,arguments,effective_policy_definition,message_stats,"
    "messages,messages_ready,messages_unacknowledged,messages_dlx,messages_delayed,consumers,message_bytes"
)
_WORK_DONE = ",reductions_details.samples&data_rates_age=5&data_rates_incr=5"
_TOTALS = "disable_stats=true&enable_queue_totals=true&columns=name,messages,messages_unacknowledged"

Purpose = Literal["change", "alert", "display"]
"""A change needs proof. An alert must not take a crashed queue for an empty one. A display should not lag."""


class VhostQueues:
    """The queues of one vhost, from one listing."""

    def __init__(self, session: Session, vhost: str, purpose: Purpose) -> None:
        self._session = session
        self._vhost = Key(session.connection, "vhost", vhost, vhost)
        self._purpose = purpose
        self._rows = self._list(_STATISTICS + (_WORK_DONE if purpose == "display" else ""))

    @property
    def names(self) -> Collection[str]:
        return self._rows.keys()

    def is_too_new_for_rates(self, name: str) -> bool:
        """For a display. The broker gives a rate of 0 until it has two samples.

        The work that a queue's process has done reads 0 for the time before it began. A stream reports none.
        """
        row = self._rows.get(name, {})
        samples = [entry["sample"] for entry in (row.get("reductions_details") or {}).get("samples", ())]
        return 0 in samples if samples else row.get("type") == QUORUM

    def count(self, names: Collection[str], *, over_amqp: bool = True) -> dict[str, Counts]:
        """A queue that is being replaced counts together with its holding queues."""
        is_any_held = any(name.startswith(MOVE_PREFIX) for name in self._rows)
        held = {name: self._holding_queues(name) for name in names} if is_any_held else {}
        apart = self.count_apart({*names}.union(*held.values()), over_amqp=over_amqp)
        return {
            name: together(apart[name], [apart[part] for part in held[name]])
            if held.get(name)
            else apart[name]
            for name in names
        }

    def count_apart(self, names: Collection[str], *, over_amqp: bool = True) -> dict[str, Counts]:
        rows = [self._rows[name] for name in names if name in self._rows]
        answers, no_amqp = self._ask([row["name"] for row in rows if over_amqp and self._may_ask(row)])
        needs_totals = self._purpose == "change" and any(row.get("type") == CLASSIC for row in rows)
        totals = self._list(_TOTALS) if needs_totals else {}
        found = dict.fromkeys(names, MISSING)
        has_rates = not rows or self._session.cluster.has_rates
        for row in rows:
            name = row["name"]
            # A holding queue is often too young to have statistics, and a move looks again before it acts.
            purpose = "display" if name.startswith(MOVE_PREFIX) else self._purpose
            counts = combined(row, answers.get(name), totals.get(name, {}), purpose, has_rates=has_rates)
            found[name] = replace(counts, no_amqp=no_amqp) if no_amqp else counts
        return found

    def _list(self, query: str) -> dict[str, Row]:
        try:
            return {row["name"]: row for row in self._session.rows("queues", self._vhost.name, query=query)}
        except NotFoundError:
            return {}

    def _holding_queues(self, name: str) -> list[str]:
        return [
            key.name for key in Holding(self._vhost.sibling("queue", name)).queues if key.name in self._rows
        ]

    def _may_ask(self, row: Row) -> bool:
        """Asking renews the lease of a queue that expires, so what only watches leaves those alone."""
        settings = {*row.get("arguments", ()), *(row.get("effective_policy_definition") or ())}
        is_pointless = row.get("type") == STREAM or settings & {"x-expires", "expires"}
        return not stopped_state(row) and (self._purpose == "change" or not is_pointless)

    def _ask(self, names: Sequence[str]) -> tuple[dict[str, tuple[int, int]], str | None]:
        """The ready messages and the consumers of those that answer; or else why AMQP is out of reach."""
        if not names:
            return {}, None
        from rabbit_setup._amqp.counts import PARALLEL_COUNTS, prompt_counts, sure_counts
        from rabbit_setup._amqp.errors import DeniedError

        try:
            connection = self._session.amqp(self._vhost.name)
        except BrokerError as error:
            return {}, str(error).rstrip(".")
        holding = [self._vhost.sibling("queue", name) for name in names if name.startswith(MOVE_PREFIX)]
        # What only watches must answer in time, so it waits for no election.
        leaderless = self._session.leaderless if self._purpose == "change" else self._session.leaderless_now
        silent = {key.name for key in leaderless(holding)}
        asked = [name for name in names if name not in silent]
        answers: dict[str, tuple[int, int]] = {}
        passed_over = DeniedError if self._purpose == "change" else BrokerError
        with suppress(passed_over):
            answers.update(prompt_counts(connection, asked))

        def ask_again(name: str) -> None:
            with suppress(passed_over):
                answers[name] = sure_counts(connection, name)

        in_parallel(ask_again, [name for name in asked if name not in answers], PARALLEL_COUNTS)
        return answers, None


def combined(
    row: Row, answer: tuple[int, int] | None, totals: Row, purpose: Purpose, *, has_rates: bool = True
) -> Counts:
    """From a queue's statistics, its answer to a passive declare, and the totals that classic queues give."""
    listed = _from_statistics(row, has_rates)
    ready, consumers = answer or (0, listed.consumers)
    if row.get("type") == CLASSIC and isinstance(totals.get("messages"), int):
        unacknowledged = totals.get("messages_unacknowledged", 0)
        ready = max(ready, totals["messages"] - unacknowledged)
        exact = {"messages": ready + unacknowledged, "ready": ready, "unacknowledged": unacknowledged}
        return replace(listed, **exact, consumers=consumers, kept_dead_letters=0, sureness=Sureness.EXACT)
    if answer is None:
        return listed
    if row.get("type") == STREAM:  # it answers 0 whatever it holds
        return replace(listed, consumers=max(listed.consumers or 0, consumers or 0))
    if row.get("type") == QUORUM and purpose != "display" and not any(answer) and listed.messages != 0:
        return replace(listed, consumers=0, sureness=Sureness.DOUBTED_ZERO)
    if not consumers:
        messages: int | None = ready + (listed.kept_dead_letters or 0) + listed.delayed
    else:
        # A consumer, such as a listing of an error queue, may hold every message for the moment.
        messages = max(ready, listed.messages or 0) if ready else listed.messages
    return replace(listed, messages=messages, ready=ready, consumers=consumers, sureness=Sureness.READY)


def sum_if_known(numbers: Sequence[int | None]) -> int | None:
    return None if None in numbers else sum(filter(None, numbers))


def together(own: Counts, holding: Sequence[Counts]) -> Counts:
    """It is never exact: a holding queue goes on collecting until the replacement is finished."""
    parts = holding if own is MISSING else [own, *holding]

    return replace(
        parts[0],
        messages=sum_if_known([part.messages for part in parts]),
        kept_dead_letters=None,
        ready=sum_if_known([part.ready for part in parts]),
        consumers=0 if own is MISSING else own.consumers,
        sureness=min(Sureness.READY, *(part.sureness for part in parts)),
    )


def _from_statistics(row: Row, has_rates: bool) -> Counts:
    if state := stopped_state(row):
        return Counts(why_unknown=f"its state is {state}, so its statistics are stale", is_stopped=True)
    if row.get("messages") is None:
        return Counts()
    held = Counts(
        messages=row["messages"],
        ready=row.get("messages_ready"),
        unacknowledged=row.get("messages_unacknowledged"),
        consumers=row.get("consumers"),
        delayed=row.get("messages_delayed") or 0,
        kept_dead_letters=row.get("messages_dlx") or 0,
        size=row.get("message_bytes"),
        is_held_by_poller=bool(row.get("messages_unacknowledged")) and row.get("consumers") == 0,
    )
    # With statistics off, `enable_queue_totals` still lists the messages, but nothing else.
    if not has_rates or not row.keys() & {"consumers", "message_stats"}:
        return replace(held, why_unknown="the broker counts no publishes, deliveries or polls")
    rates = row.get("message_stats") or {}
    return replace(
        held,
        published=rates.get("publish", 0),
        publish_rate=rates.get("publish_details", {}).get("rate", 0.0),
        is_polled=is_polled(rates),
        was_polled=was_polled(rates),
        deliver_rate=rates.get("deliver_get_details", {}).get("rate", 0.0),
    )


def is_polled(message_stats: Row) -> bool:
    return any(message_stats.get(f"{name}_details", {}).get("rate") for name in POLL_COUNTERS)


def was_polled(message_stats: Row) -> bool:
    return any(message_stats.get(name) for name in POLL_COUNTERS)


def was_polled_lately(session: Session, queue: Key) -> bool:
    """A rate covers only 5 s, and a worker may pause for longer between two polls."""
    query = f"columns=name,message_stats&msg_rates_age={_POLL_MEMORY_SECONDS}&msg_rates_incr=5"
    rates = session.client.get("queues", queue.vhost, queue.name, query=query).get("message_stats") or {}
    histories = (rates.get(f"{name}_details", {}).get("samples", ()) for name in POLL_COUNTERS)
    return any(len({entry["sample"] for entry in history}) > 1 for history in histories)


def stopped_state(row: Row) -> str | None:
    """Such as `down` or `minority`. The queue then has stale statistics, and answers 0 when it is counted."""
    state = row.get("state", "running")
    return None if state in _LIVE_STATES else printable(str(state))


def require_running(session: Session, queue: Key) -> None:
    with suppress(NotFoundError):
        row = session.client.get("queues", queue.vhost, queue.name, query="columns=name,state")
        if state := stopped_state(row):
            raise BrokerError(f"{quoted(queue.name)} cannot be counted: its state is {state}.")


def listed_total(session: Session, queue: Key) -> int | None:
    """A classic queue's messages, ready or not, from the list of its vhost. Exact."""
    rows = session.rows("queues", queue.vhost, query=_TOTALS)
    total = next((row.get("messages") for row in rows if row["name"] == queue.name), None)
    return total if isinstance(total, int) else None


def ready_bytes(session: Session, queue: Key) -> int | None:
    """From the statistics, which lag."""
    row = session.client.get("queues", queue.vhost, queue.name, query="columns=name,message_bytes_ready")
    size = row.get("message_bytes_ready")
    return size if isinstance(size, int) else None


def count_queues(
    session: Session, queues: Iterable[Key], *, without_amqp: Collection[str] = (), with_holding: bool = True
) -> dict[Key, Counts]:
    """For a change. `without_amqp` are the vhosts that the login cannot enter yet."""
    by_vhost: dict[str, list[Key]] = defaultdict(list)
    for key in queues:
        by_vhost[key.vhost].append(key)
    found: dict[Key, Counts] = {}
    for vhost, keys in by_vhost.items():
        names = [key.name for key in keys]
        listing = VhostQueues(session, vhost, "change")
        counts = (listing.count if with_holding else listing.count_apart)(
            names, over_amqp=vhost not in without_amqp
        )
        found |= {key: counts[key.name] for key in keys}
    return found


def prove_empty(
    session: Session,
    queues: Iterable[Key],
    count: Callable[[Session, Iterable[Key]], dict[Key, Counts]] = count_queues,
    on_wait: Callable[[str], None] = lambda _: None,
) -> dict[Key, Counts]:
    """The counts, after watching together all the quorum queues that may turn out to be empty.

    One is proved empty once it has shown nothing, and no publish, for longer than statistics can lag.
    Where publishes are not counted it must also have no consumer, who could take them between two looks.
    """
    clock, pending = session.clock, list(dict.fromkeys(queues))
    found: dict[Key, Counts] = {}
    quiet_since: dict[Key, float] = {}
    started = clock.now()
    while pending:
        now, earlier = clock.now(), dict(found)
        found |= count(session, pending)
        watched = []
        for key in pending:
            counts = found[key]
            has_none_ready = (counts.sureness, counts.ready) == (Sureness.READY, 0)
            if not has_none_ready and counts.sureness is not Sureness.DOUBTED_ZERO:
                continue
            if counts.shows_nothing and counts.published is None and counts.takers:
                continue
            if not counts.shows_nothing or counts.published != earlier.get(key, counts).published:
                quiet_since.pop(key, None)
                if now - started > _PATIENCE_SECONDS:
                    continue
            elif now - quiet_since.setdefault(key, clock.now()) > QUIET_SECONDS:
                found[key] = replace(counts, sureness=Sureness.EXACT)
                continue
            watched.append(key)
        if pending := watched:
            on_wait(f"Proving {counted(len(pending), 'queue')} empty")
            clock.wait(0.75, "for the statistics of quorum queues")
    return found


def prove_quiet(
    session: Session, queues: Iterable[Key], on_wait: Callable[[str], None] = lambda _: None
) -> dict[Key, Counts]:
    """As `prove_empty`, but a classic queue is watched too: for where being empty now is not enough."""

    def count(session: Session, queues: Iterable[Key]) -> dict[Key, Counts]:
        found = count_queues(session, queues, with_holding=False)
        return {
            key: replace(held, sureness=min(held.sureness, Sureness.READY)) for key, held in found.items()
        }

    return prove_empty(session, queues, count, on_wait)
