"""Find the queues that hold parked messages."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from rabbit_setup._generated.ladder import recognise
from rabbit_setup._generated.roles import Role
from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._management.counts import require_running
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError, UsageError
from rabbit_setup._model.names import BROWSABLE_DELIVERY_LIMIT, UNROUTABLE, LadderNames
from rabbit_setup._model.plan import LOSES_MESSAGES
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE, delivery_limit
from rabbit_setup._routing.limits import interruption_risk
from rabbit_setup._routing.router import Router


@dataclass(frozen=True)
class ParkingQueue:
    """A queue of parked messages, as it is on the broker."""

    key: Key
    role: Literal["error", "unroutable", "dead-letter", "work"]
    """`work` is a queue that the user has agreed to have looked at, whatever it holds."""
    session: Session = field(repr=False, compare=False)
    snapshot: Snapshot = field(repr=False, compare=False)
    named_by: tuple[str, ...] = field(default=(), compare=False)
    """The queues that name it under `error_queue`."""

    def __str__(self) -> str:
        return f"{quoted(self.key.name)} in vhost {quoted(self.key.vhost)}"

    @property
    def work_queue(self) -> str | None:
        """The queue whose generated error queue this is."""
        return self.key.name.removesuffix(LadderNames("").error) if self.role == "error" else None

    @cached_property
    def router(self) -> Router:
        return Router(self.snapshot.resources, self.snapshot.cluster.version)

    def has(self, kind: str, name: str) -> bool:
        """Whether its vhost has this queue or exchange."""
        return self.key.sibling(kind, name) in self.snapshot.resources

    def require_queue(self) -> None:
        if self.key not in self.snapshot.resources:
            raise BrokerError(f"{self} does not exist. Run `rabbit-setup apply`.")
        if self.snapshot.resources[self.key]["type"] == STREAM:
            raise BrokerError(f"{self} is a stream, from which no message can be taken.")
        if self.key in self.snapshot.replacements:
            raise BrokerError(f"{self} is being replaced. Run `rabbit-setup apply`, which finishes that.")
        require_running(self.session, self.key)

    @property
    def delivery_limit(self) -> int | None:
        """Its delivery limit, if that is low enough to matter: every look counts as a delivery."""
        return delivery_limit(self.router, self.key)

    def require_safe_to_browse(self) -> None:
        keeps_dead = self.role == "work" and DEAD_LETTER_EXCHANGE in self.router.settings(self.key)
        if (limit := self.delivery_limit) is not None and not keeps_dead:
            raise BrokerError(
                f"{self} has a delivery limit of {limit}, so looking at its messages could drop some. "
                f"Set its delivery-limit to {BROWSABLE_DELIVERY_LIMIT}."
            )

    def require_safe_to_move(self) -> None:
        if risk := interruption_risk(self.delivery_limit, self.router.settings(self.key)):
            raise BrokerError(
                f"{self} {risk}. Set its delivery-limit to {BROWSABLE_DELIVERY_LIMIT}, "
                f"or add --allow {LOSES_MESSAGES}."
            )


def declared_sources(declared: Declared) -> Iterator[Key]:
    """The error queues and `unroutable` queues that the files generate."""
    for queue in declared.ladders:
        yield queue.sibling("queue", LadderNames(queue.name).error)
    for resource in declared.of_kind("queue"):
        if resource.generated_by == resource.key.vhost_key:
            yield resource.key


def find_sources(
    sessions: Mapping[str, Session],
    declared: Declared | None,
    vhost: str | None,
    queue: str | None,
    *,
    is_work: bool = False,
) -> list[ParkingQueue]:
    """The one that `queue` stands for, or else all. Without files, the broker's own objects tell."""
    sources: list[ParkingQueue] = []
    for name, session in sessions.items():
        if declared is None:
            snapshot = session.snapshot([vhost or "/"])
            if not snapshot.vhosts:
                raise BrokerError(f"The broker has no vhost {quoted(vhost or '/')}.")
            keys = list(_live_sources(snapshot))
        else:
            snapshot = session.snapshot(
                [key.name for key in declared.resources if key[:2] == (name, "vhost")]
            )
            keys = [key for key in declared_sources(declared) if key.connection == name]
        generated = [generated_source(key, session, snapshot) for key in keys]
        named = [
            ParkingQueue(key, "dead-letter", session, snapshot, tuple(feeder.name for feeder in feeders))
            for key, feeders in (declared.named_error_queues.items() if declared else ())
            if key.connection == name and key not in keys
        ]
        if queue is None:
            sources += generated + named
        elif is_work:
            places = (Key(name, "queue", each, queue) for each in sorted(snapshot.vhosts))
            sources += [
                ParkingQueue(key, "work", session, snapshot) for key in places if key in snapshot.resources
            ]
        else:
            sources += _named(queue, generated, named, session, snapshot)
    if queue is not None and not sources:
        raise BrokerError(f"There is no queue {quoted(queue)}. Check the name, and --vhost.")
    if queue is not None and len(sources) > 1:
        raise UsageError(f"--queue could mean {listed(map(str, sources))}. Add --vhost or --connection.")
    return sources


def sources_at(session: Session, queues: Collection[Key]) -> dict[Key, ParkingQueue]:
    """For queues that messages were exported from, which may be gone by now."""
    snapshot = session.snapshot({key.vhost for key in queues})
    generated = {key for key in queues if key.name == UNROUTABLE}.union(_live_sources(snapshot))
    return {
        key: generated_source(key, session, snapshot)
        if key in generated
        else ParkingQueue(key, "dead-letter", session, snapshot)
        for key in queues
    }


def generated_source(key: Key, session: Session, snapshot: Snapshot) -> ParkingQueue:
    if key.name != UNROUTABLE and not key.name.endswith(LadderNames("").error):
        return ParkingQueue(key, "dead-letter", session, snapshot)  # `error_queue` names it
    return ParkingQueue(key, "unroutable" if key.name == UNROUTABLE else "error", session, snapshot)


def _live_sources(snapshot: Snapshot) -> Iterator[Key]:
    for part in recognise(snapshot.resources).values():
        if part.role is Role.RESEND_EXCHANGE and part.owner in snapshot.resources:
            yield part.owner.sibling("queue", LadderNames(part.owner.name).error)
    yield from (key for key in snapshot.resources if (key.kind, key.name) == ("queue", UNROUTABLE))


def _named(
    name: str, declared: list[ParkingQueue], by_name: list[ParkingQueue], session: Session, snapshot: Snapshot
) -> Iterator[ParkingQueue]:
    """In each vhost. A work queue's name stands for its error queue, never for the work queue itself."""
    generated = {source.key for source in declared}.union(_live_sources(snapshot))
    for vhost in sorted(snapshot.vhosts):
        here = [source for source in by_name if source.key.vhost == vhost]
        if found := [s for s in here if name == s.key.name] or [s for s in here if name in s.named_by]:
            if name != found[0].key.name and len(found[0].named_by) > 1:
                raise UsageError(
                    f"{quoted(name)} shares {found[0]} with other queues. Name that with --queue, "
                    "and add a filter."
                )
            yield found[0]
            continue
        for key in (Key(snapshot.connection, "queue", vhost, n) for n in (LadderNames(name).error, name)):
            if key in generated:
                yield generated_source(key, session, snapshot)
                break
            if key in snapshot.resources:
                _refuse_work_queue(snapshot.resources[key], snapshot)
                yield ParkingQueue(key, "dead-letter", session, snapshot)
                break


def _refuse_work_queue(queue: Resource, snapshot: Snapshot) -> None:
    """Taking it for its dead-letter queue would discard work that has not failed."""
    router = Router(snapshot.resources, snapshot.cluster.version)
    settings = router.settings(queue.key)
    exchange = settings.get("dead-letter-exchange")
    if exchange is None or "message-ttl" in settings:
        return
    # A policy for every queue also takes in the dead-letter queue, which then points at itself.
    points_at_itself = (
        any(binding["source"] == exchange for binding in router.bindings_to(queue.key))
        if exchange
        else settings.get("dead-letter-routing-key") == queue.key.name
    )
    if "x-dead-letter-exchange" in queue["arguments"] or not points_at_itself:
        raise UsageError(
            f"{quoted(queue.key.name)} is a work queue that dead-letters to {quoted(str(exchange))}. "
            "Name the queue that holds its dead letters. To look at the work itself, add --work-queue."
        )
