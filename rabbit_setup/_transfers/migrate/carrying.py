"""The transfers of a migration, one for each pair of queues. They take turns on one thread."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Progress, no_progress
from rabbit_setup._model.resource import Key
from rabbit_setup._transfers.carry.pairs import QueuePair
from rabbit_setup._transfers.carry.republisher import remove_way_in
from rabbit_setup._transfers.carry.world import HandBacks, PairWorld
from rabbit_setup._transfers.engine.actions import End, Wait
from rabbit_setup._transfers.engine.facts import Permit
from rabbit_setup._transfers.engine.runner import Transfer

_PATIENCE_SECONDS = 20


class Carrying:
    def __init__(
        self,
        old: Session,
        new: Session,
        progress: Progress = no_progress,
        *,
        may_lose: bool = False,
        may_alter: bool = False,
    ) -> None:
        self.may_lose, self.may_alter = may_lose, may_alter
        self.given_up: set[Key] = set()
        """The sources for which another try could lose messages."""
        self._old, self._new, self._progress = old, new, progress
        self._started = new.clock.now()
        self._under_way: dict[Key, tuple[PairWorld, Transfer]] = {}
        self._moved: Counter[Key] = Counter()
        self._hand_backs: dict[Key, HandBacks] = defaultdict(HandBacks)
        self._proven: set[Key] = set()
        """The targets whose consumers have been seen to handle copies."""
        self._ways_in: set[Key] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop()
        with suppress(BrokerError):
            for target in self._ways_in:
                remove_way_in(self._new.amqp(target.vhost), target)

    def adopt(self, targets: Iterable[Key]) -> None:
        """Their ways in, which a killed run has left, go at the end."""
        self._ways_in.update(targets)

    @property
    def moved(self) -> Counter[Key]:
        """By source."""
        return self._moved + Counter(
            {key: world.carrier.moved for key, (world, _) in self._under_way.items()}
        )

    def is_under_way(self, source: Key) -> bool:
        return source in self._under_way

    def advance(self, pair: QueuePair) -> Wait | End:
        """A BrokerError is about a broker, and not about this pair."""
        if pair.source not in self._under_way:
            world = PairWorld(self._old, self._new, pair, self._progress, may_alter=self.may_alter)
            world.hand_backs = self._hand_backs[pair.source]
            transfer = Transfer(
                world, self._new.clock, pair.goal, Permit(self.may_lose, patience=_PATIENCE_SECONDS)
            )
            transfer.past.serving.are_copies_handled = pair.target in self._proven
            # The target may have been declared just before this run.
            transfer.past.declared_at = self._started
            self._under_way[pair.source] = world, transfer
            self._ways_in.add(pair.target)
        world, transfer = self._under_way[pair.source]
        if isinstance(result := transfer.advance(), End):
            serving = transfer.past.serving
            self._proven |= {pair.target} if serving.are_copies_handled else set()
            if serving.do_copies_fail or world.would_alter or world.hand_backs.is_spent(pair.delivery_limit):
                self.given_up.add(pair.source)
            self._end(pair.source)
            if result.state == "done" and world.left_to_consumer:
                return End(
                    "paused",
                    "It has a TTL or a single active consumer, so it is moved once its consumers have left.",
                )
        return result

    def drop(self) -> None:
        """End them all. What has no confirmed copy that is safe stays where it was."""
        for source in list(self._under_way):
            self._end(source)

    def _end(self, source: Key) -> None:
        world, _ = self._under_way.pop(source)
        world.carrier.close()
        self._moved[source] += world.carrier.moved
