"""Replay or discard parked messages. An original goes only after its copy is confirmed."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from rabbit_setup._amqp.alterations import require_whole_copy
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.messages import Delivery, Outgoing
from rabbit_setup._amqp.mover import Tally, Verdict, move
from rabbit_setup._amqp.subscription import MAX_PREFETCH
from rabbit_setup._errors.browse import Coverage, connected, count_undisturbed, look
from rabbit_setup._errors.destinations import (
    ReplayCopier,
    can_return,
    redirected,
    require_other_queue,
    rotated_copy,
)
from rabbit_setup._errors.message_filter import MessageFilter
from rabbit_setup._errors.parked import Parked, examine
from rabbit_setup._errors.room import Rooms
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._management.alterations import why_copies_differ
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import ALTERS_MESSAGES, LOSES_MESSAGES
from rabbit_setup._model.resource import Key

_log = logging.getLogger(__name__)

# To hold a queue is to be sent all of it, and the broker drops a reader that takes nothing for 30 s.
# So a slow replay goes in short passes.
_PASS_SECONDS = 15


@dataclass(frozen=True)
class SettleRequest:
    action: Literal["replay", "discard"]
    selection: MessageFilter
    limit: int | None = None
    """The most to take, from all queues together."""
    rate: float | None = None
    to: str | None = None
    """The queue for every message, wherever it failed."""
    any_queue: bool = False
    """The user's word that all in the queue may go."""
    allowed: Collection[str] = ()
    """The names of hazards."""
    previewed: Mapping[Key, int] = field(default_factory=dict)
    """What each queue held when the user agreed. Messages that came since are left alone."""
    on_progress: Callable[[str, int, int], None] = lambda *_: None

    @property
    def may_lose(self) -> bool:
        return LOSES_MESSAGES in self.allowed

    def needs_sign_of_failure(self, source: ParkingQueue) -> bool:
        """A queue that we did not generate may also hold work."""
        return self.action == "discard" and source.role == "dead-letter" and not self.any_queue


@dataclass
class QueueOutcome:
    """What became of one queue, or would."""

    source: ParkingQueue
    total: int | None = None
    taken: int = 0
    """Replayed or discarded. After a failure, only those that are certain."""
    stranded: int = 0
    """Selected for a replay, but with no place to return to."""
    obstacles: Counter[str] = field(default_factory=Counter)
    """Those of `stranded` that could not be given new attempts, by reason."""
    caveats: Counter[str] = field(default_factory=Counter)
    """Those of `taken` that keep a count of attempts, by reason."""
    spared: int = 0
    """Selected for a discard, but with no sign of failure."""
    redirected: int = 0
    """Those of `taken` that went to the queue of `--to`."""
    rotated: int = 0
    is_partial: bool = False
    """Of a preview: it could not see every message."""
    may_spare: bool = False
    """Of a preview: it could only count, so `taken` is the most that would go."""
    failure: str | None = None

    def takes(self, message: Parked, request: SettleRequest) -> bool:
        """Count a selected message."""
        if request.needs_sign_of_failure(self.source) and not message.has_failed_outside(self.source):
            self.spared += 1
            return False
        if request.action == "replay" and message.failure and message.failure.obstacle:
            self.stranded += 1
            self.obstacles[message.failure.obstacle] += 1
            return False
        if redirected(message, self.source, request.to) is not message:
            self.redirected += 1
        elif request.action == "replay" and not can_return(message, self.source):
            self.stranded += 1
            return False
        if request.action == "replay" and message.failure and message.failure.caveat:
            self.caveats[message.failure.caveat] += 1
        self.taken += 1
        return True


def settle(
    sources: Iterable[ParkingQueue], request: SettleRequest, *, is_preview: bool = False
) -> Iterator[QueueOutcome]:
    """An outcome for each queue. A queue that fails does not stop the others."""
    allowance = request.limit
    for connection, source in connected(sources):
        outcome = QueueOutcome(source)
        try:
            require_other_queue(source, request.to)
            (_preview if is_preview else _carry_out)(connection, outcome, request, allowance)
        except BrokerError as error:
            outcome.failure = str(error)
        yield outcome
        if allowance is not None and not (allowance := allowance - outcome.taken):
            return


def _takes_all(source: ParkingQueue, request: SettleRequest) -> bool:
    """Whether it is known, without a look, that no message will be left."""
    has_way_back = source.work_queue is not None and source.has("queue", source.work_queue)
    takes_any = not request.needs_sign_of_failure(source) if request.action == "discard" else has_way_back
    return request.selection.is_everything and takes_any


def _can_hold(source: ParkingQueue, total: int) -> bool:
    return total <= MAX_PREFETCH and source.delivery_limit is None


def _require_no_other_protocol(source: ParkingQueue, request: SettleRequest, total: int) -> None:
    makes_copies = request.action == "replay" or not (_can_hold(source, total) or _takes_all(source, request))
    is_guarded = total and makes_copies and ALTERS_MESSAGES not in request.allowed
    if is_guarded and (why := why_copies_differ(source.session, source.key.vhost)):
        raise BrokerError(f"{why}. To accept that for {source}, add --allow {ALTERS_MESSAGES}.")


def _preview(
    connection: Connection, outcome: QueueOutcome, request: SettleRequest, allowance: int | None
) -> None:
    total = outcome.total = count_undisturbed(connection, outcome.source)
    _require_no_other_protocol(outcome.source, request, total)
    is_only_counted = outcome.source.delivery_limit is not None and request.selection.is_everything
    outcome.may_spare = is_only_counted and request.needs_sign_of_failure(outcome.source)
    if outcome.may_spare or _takes_all(outcome.source, request):
        outcome.taken = min(total, allowance or total)
        return
    coverage = Coverage(outcome.source)
    for message in look(connection, coverage, request.selection, None):
        if outcome.takes(message, request) and outcome.taken == allowance:
            return
    outcome.is_partial = coverage.is_partial


def _carry_out(
    connection: Connection, outcome: QueueOutcome, request: SettleRequest, allowance: int | None
) -> None:
    outcome.total = count_undisturbed(connection, outcome.source)
    _require_no_other_protocol(outcome.source, request, outcome.total)
    if outcome.total:
        if not request.may_lose:
            outcome.source.require_safe_to_move()
        with ReplayCopier(connection, outcome.source) as copier:
            _Sorter(connection, copier, outcome, request, allowance).run()


class _Sorter:
    """Takes the selected messages out of one queue. The others are held and given back, or else rotated.

    It reaches only those that were there at the start, so messages that fail again cannot keep it going.
    """

    def __init__(
        self,
        connection: Connection,
        copier: ReplayCopier,
        outcome: QueueOutcome,
        request: SettleRequest,
        allowance: int | None,
    ) -> None:
        self._connection = connection
        self._copier = copier
        self._outcome = outcome
        self._request = request
        self._source = source = outcome.source
        self._rooms = Rooms(connection, source, copier.ends_of, may_lose=request.may_lose)
        self._total = total = outcome.total or 0
        self._reach = min(total, request.previewed.get(source.key, total))
        self._allowance = min(self._reach, allowance or total)
        self._takes_all = _takes_all(source, request)
        self._holds = not self._takes_all and _can_hold(source, total)
        self._rate_in_passes = request.rate if self._holds else None
        self._quota = self._position = self._settled = 0
        # Fingerprints of the messages in reach: those that this pass keeps, and those that the last one kept.
        self._kept: Counter[int] = Counter()
        self._awaited: Counter[int] | None = None

    def run(self) -> None:
        if not self._rate_in_passes:
            # The order survives only if all are held or all go round, so a pass ends at the last of them.
            self._pass(self._allowance if self._takes_all else self._total, self._allowance)
            return
        step = math.ceil(self._rate_in_passes * _PASS_SECONDS)
        while True:
            quota = min(self._allowance, self._outcome.taken + step)
            next_start = time.monotonic() + step / self._rate_in_passes
            self._pass(count_undisturbed(self._connection, self._source), quota)
            if self._outcome.taken < quota or quota == self._allowance:
                return
            self._awaited, self._kept = self._kept, Counter()
            _log.debug("Waiting for the next pass, to keep to the rate")
            time.sleep(max(0, next_start - time.monotonic()))

    def _pass(self, length: int, quota: int) -> None:
        """Go through `length` messages from the head, until `quota` have been taken in all."""
        outcome = self._outcome
        earlier = self._settled = outcome.taken
        self._quota, outcome.stranded = quota, 0
        outcome.obstacles.clear()

        def note(tally: Tally) -> None:
            self._settled = earlier + tally.moved + tally.discarded
            self._request.on_progress(self._source.key.name, earlier + tally.seen, earlier + length)

        name, rate = self._source.key.name, self._request.rate
        try:
            tally = move(
                self._connection,
                name,
                self._decide,
                limit=length,
                keeps=self._holds,
                rate=rate,
                gate=self._rooms,
                on_progress=note,
            )
        except BrokerError:
            outcome.taken = max(0, min(outcome.taken, self._settled - outcome.rotated))
            raise
        if tally.seen < length and outcome.taken < quota:
            raise BrokerError(
                f"{self._source} delivered {tally.seen:,} of {length:,} messages. "
                "The others have expired, or the broker is too busy. Run the command again."
            )

    def _is_in_reach(self, delivery: Delivery) -> bool:
        """After the first pass a position tells nothing: priority or a race can put a newcomer ahead."""
        if self._awaited is None:
            self._position += 1
            return self._position <= self._reach
        fingerprint = delivery.fingerprint()
        self._awaited[fingerprint] -= 1
        return self._awaited[fingerprint] >= 0

    def _require_whole_copy(self, delivery: Delivery) -> None:
        if ALTERS_MESSAGES not in self._request.allowed:
            require_whole_copy(self._connection, self._source.key.name, delivery)

    def _decide(self, delivery: Delivery) -> Outgoing | Verdict:
        is_in_reach = self._is_in_reach(delivery)
        message = examine(delivery, self._source)
        may_take = is_in_reach and self._outcome.taken < self._quota
        if (
            may_take
            and self._request.selection.takes(message)
            and self._outcome.takes(message, self._request)
        ):
            if self._request.action == "discard":
                return Verdict.DISCARD
            self._require_whole_copy(delivery)
            return self._copier.copy(redirected(message, self._source, self._request.to))
        if is_in_reach and self._rate_in_passes:
            self._kept[delivery.fingerprint()] += 1
        if self._holds:
            return Verdict.KEEP
        self._require_whole_copy(delivery)
        self._outcome.rotated += 1
        return rotated_copy(message, self._source)
