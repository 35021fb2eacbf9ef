"""What `status` reads: each declared queue with its wait queues and error queue, and the clients."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module

from rabbit_setup._generated.ladder import wait_queues_among
from rabbit_setup._management.client import in_background, in_parallel
from rabbit_setup._management.clients import read_clients, uncounted_protocols
from rabbit_setup._management.counts import VhostQueues, sum_if_known
from rabbit_setup._management.reader import list_vhosts
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import VhostClients
from rabbit_setup._model.counts import MISSING, Counts
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.links import Link
from rabbit_setup._model.names import UNROUTABLE, ChainNames, LadderNames, delayed_for
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._monitoring.links import declared_links
from rabbit_setup._monitoring.renames import RenameStatus, unfinished_renames


def clients_by_vhost(sessions: Mapping[str, Session], vhosts: Iterable[Key]) -> dict[Key, VhostClients]:
    keys = list(vhosts)
    found = in_parallel(lambda key: read_clients(sessions[key.connection], key.name), keys, PARALLEL_VHOSTS)
    return dict(zip(keys, found, strict=True))


def live_vhosts(session: Session, only: str | None) -> list[Key]:
    """Those that the broker lists for this login."""
    session.cluster  # noqa: B018 - the first contact explains a wrong address or login
    names = [name for name in list_vhosts(session.client) if only in (None, name)]
    if only is not None and not names:
        raise BrokerError(f"The broker has no vhost {quoted(only)}, or none that this login may see.")
    return [Key(session.connection, "vhost", name, name) for name in sorted(names)]


PARALLEL_VHOSTS = 8


@dataclass(frozen=True)
class QueueStatus:
    key: Key
    counts: Counts
    has_ladder: bool
    waiting: int | None = None
    parked: int | None = None
    names_error_queue: bool = False

    @property
    def exists(self) -> bool:
        return self.counts is not MISSING


@dataclass(frozen=True)
class VhostStatus:
    key: Key
    queues: list[QueueStatus]
    catches_unroutable: bool
    unroutable: int | None
    links: Sequence[Link] = ()
    renames: Sequence[RenameStatus] = ()
    delayed: Mapping[str, int | None] = field(default_factory=dict)
    """By exchange, how many messages wait for their time."""


def own_queues(declared: Declared) -> dict[Key, list[Key]]:
    """By vhost: the queues that the files name, without those that shorthands generate."""
    queues: dict[Key, list[Key]] = {vhost.key: [] for vhost in declared.of_kind("vhost")}
    for queue in declared.of_kind("queue"):
        if not queue.generated_by:
            queues[queue.key.vhost_key].append(queue.key)
    return queues


def catches_unroutable(declared: Declared, vhost: Key) -> bool:
    return declared.setting(vhost, UNROUTABLE, False) is not False


def list_queues(session: Session, vhosts: Collection[str]) -> dict[str, VhostQueues]:
    """The part of `read_status` that can be begun."""
    names = [key.name for key in live_vhosts(session, None) if key.name in vhosts]
    found = in_parallel(lambda name: VhostQueues(session, name, "display"), names, PARALLEL_VHOSTS)
    return dict(zip(names, found, strict=True))


def read_status(sessions: Mapping[str, Session], declared: Declared) -> list[VhostStatus]:
    # It loads while the broker lists the queues, and not once they are to be counted.
    import_module("rabbit_setup._amqp.counts")
    queues = own_queues(declared)
    listings = {
        name: session.finish(list_queues, {key.name for key in queues if key.connection == name})
        for name, session in sessions.items()
    }

    def read(vhost: Key) -> VhostStatus:
        session = sessions[vhost.connection]
        # Asking for one that is not listed tells an absent vhost from a closed one.
        listing = listings[vhost.connection].get(vhost.name) or VhostQueues(session, vhost.name, "display")
        return _read_vhost(session, declared, vhost, queues[vhost], listing)

    vhosts = in_parallel(read, queues, PARALLEL_VHOSTS)
    links = [link for session in sessions.values() for link in declared_links(session, declared)]
    return [replace(v, links=[link for link in links if link.key.vhost_key == v.key]) for v in vhosts]


def _without_zero_rates(counts: Counts, why: str) -> Counts:
    if not counts.has_counters:
        return counts
    return replace(
        counts,
        publish_rate=counts.publish_rate or None,
        deliver_rate=counts.deliver_rate or None,
        why_unknown=why,
    )


def _read_vhost(
    session: Session, declared: Declared, vhost: Key, queues: list[Key], listing: VhostQueues
) -> VhostStatus:
    renaming = in_background(lambda: unfinished_renames(session, vhost, listing))
    # The broker's names, since a wait queue that the files have retired may still hold messages.
    waits = wait_queues_among(listing.names)
    ladders = {key.name: declared.ladders[key] for key in queues if key in declared.ladders}
    for name, ladder in ladders.items():
        waits[name].update(LadderNames(name).wait_queue(*step) for step in enumerate(ladder.delays, 1))
    generated = [queue for name in ladders for queue in (LadderNames(name).error, *waits[name])]
    named = [key.name for key in declared.named_error_queues if key.vhost_key == vhost]
    chains = _chains(declared, vhost, listing.names)
    in_chains = [name for names in chains.values() for name in names]
    counts = listing.count([*(key.name for key in queues), *generated, *named, *in_chains, UNROUTABLE])
    if protocols := uncounted_protocols(session, vhost.name):
        why = f"the broker does not count {listed(protocols)}"
        counts = {name: _without_zero_rates(own, why) for name, own in counts.items()}
    for name in filter(listing.is_too_new_for_rates, counts):
        counts[name] = _without_zero_rates(counts[name], "it is too new to have rates")
    renames = renaming.result()
    session.close_amqp(vhost.name)

    def status(key: Key) -> QueueStatus:
        delayed = counts[key.name].delayed
        if key.name not in ladders:
            failed = declared.error_queue(key)
            parked = counts[failed.name].messages if failed else None
            return QueueStatus(key, counts[key.name], False, delayed or None, parked, bool(failed))
        waiting = sum_if_known([delayed, *(counts[name].messages for name in waits[key.name])])
        return QueueStatus(key, counts[key.name], True, waiting, counts[LadderNames(key.name).error].messages)

    catches = catches_unroutable(declared, vhost)
    return VhostStatus(
        vhost,
        list(map(status, queues)),
        catches,
        counts[UNROUTABLE].messages if catches else None,
        renames=renames,
        delayed={key: sum_if_known([counts[name].messages for name in own]) for key, own in chains.items()},
    )


def _chains(declared: Declared, vhost: Key, live: Iterable[str]) -> dict[str, list[str]]:
    """By declared exchange, the queues in which its delayed messages wait. Retired ones are among them."""
    names = {*live, *(ChainNames(key.name).due for key in declared.chains if key.vhost_key == vhost)}
    found = defaultdict(list)
    for name in sorted(names):
        exchange = delayed_for(name)
        if (
            exchange
            and vhost.sibling("exchange", exchange) in declared.resources
            and ChainNames(exchange).due in names
        ):
            found[exchange].append(name)
    return found
