"""The planner's questions, answered by a running broker."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rabbit_setup._generated.holding import Holding
from rabbit_setup._kinds.queue import is_quorum
from rabbit_setup._management.alterations import why_copies_differ
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.clients import (
    await_clients,
    await_newcomers,
    clients_of_user,
    consumers_of,
    read_by_name,
    read_clients,
)
from rabbit_setup._management.counts import count_queues, prove_empty
from rabbit_setup._management.firehose import why_no_catch
from rabbit_setup._management.reader import keeps_statistics, read_alarms, read_free_disk, read_plugins
from rabbit_setup._management.relaxed_checks import has_relaxed_checks
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import Client, VhostClients, named
from rabbit_setup._model.counts import Counts, Sureness
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import PlannedStep, Rename, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.version import Since
from rabbit_setup._plan import renames
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.facts import Applications, Facts
from rabbit_setup._plan.obstacles import broker_obstacles, login_obstacles, plugin_for, why_firehose_is_closed
from rabbit_setup._plan.redeclare import becomes_quorum
from rabbit_setup._plan.rights import vhosts_granted_soon
from rabbit_setup._plan.transition import Transition

_BYTES_BESIDE_A_BODY = 300


class BrokerFacts(Facts):
    def __init__(self, session: Session, on_wait: Callable[[str], None] | None = None) -> None:
        """Without `on_wait` the plan is about to be applied.

        No proof is waited for then: the earlier plan had one, and each delete makes its own.
        """
        self._session = session
        self._on_wait = on_wait

    def counts(
        self, transition: Transition, queues: Sequence[Key], to_prove: Sequence[Key]
    ) -> Mapping[Key, Counts]:
        replaced = {s.key.vhost for s in transition.steps if (s.key.kind, s.action) == ("queue", "replace")}
        if replaced and self._on_wait and transition.version < Since.COMMIT_FAILS_FOR_A_DELETED_QUEUE:
            await_newcomers(self._session, replaced)  # one of them may use transactions
        count = partial(count_queues, without_amqp=vhosts_granted_soon(transition.steps, transition.snapshot))
        counts = count(self._session, queues)
        if self._on_wait:
            return counts | prove_empty(self._session, to_prove, count, self._on_wait)
        return counts | {k: replace(c, sureness=Sureness.EXACT) for k, c in counts.items() if c.shows_nothing}

    def applications(
        self, transition: Transition, counts: Mapping[Key, Counts], declared_by_apps: Sequence[Step]
    ) -> Applications:
        replaced = [step for step in transition.steps if step.action == "replace"]
        consumed = {s.key: n for s in replaced if s.key in counts and (n := counts[s.key].consumers)}

        def read(vhost: str) -> VhostClients:
            here = {key.name: number for key, number in consumed.items() if key.vhost == vhost}
            # A quorum queue counts whoever holds a message from basic.get, which no list does.
            return await_clients(
                self._session,
                vhost,
                lambda c: all(len(c.of(q)) + len(c.holders) >= n for q, n in here.items()),
            )

        session, snapshot = self._session, transition.snapshot
        leaving = [
            s.key for s in transition.steps if s.key.kind == "queue" and s.action in ("replace", "delete")
        ]
        vhosts = list(dict.fromkeys(key.vhost for key in (*(step.key for step in replaced), *leaving)))
        clients = dict(zip(vhosts, in_parallel(read, vhosts), strict=True))
        by_name = in_parallel(
            lambda vhost: read_by_name(
                session, vhost, clients[vhost], [k.name for k in leaving if k.vhost == vhost]
            ),
            vhosts,
        )
        swapping = list({step.key.vhost_key for step in replaced if step.key.kind == "queue"})
        reasons = in_parallel(
            lambda vhost: why_firehose_is_closed(vhost, transition) or why_no_catch(session, vhost, snapshot),
            swapping,
        )
        at_stake = [*declared_by_apps, *(step for step in replaced if step.key in consumed)]
        moving = {s.key.vhost for s in transition.steps if s.renames} | {key.vhost for key in swapping}
        return Applications(
            clients,
            any(map(becomes_quorum, at_stake)) and has_relaxed_checks(session, snapshot),
            dict(zip(vhosts, by_name, strict=True)),
            {vhost.name: why for vhost, why in zip(swapping, reasons, strict=True)},
            why_copies_differ={vhost: why_copies_differ(session, vhost) for vhost in moving},
        )

    def clients_of(self, user: str) -> list[Client] | None:
        return clients_of_user(self._session, user)

    def with_users(self, renames: Sequence[Rename], transition: Transition) -> list[Rename]:
        return _with_users(self._session, renames, transition) if self._on_wait else list(renames)

    def obstacles(self, transition: Transition, steps: Sequence[PlannedStep]) -> list[Diagnostic]:
        session, moves = self._session, [step for step in steps if step.method == "move"]
        if _names_a_slash(transition):
            session.client.require_intact_slashes()
        plugins = read_plugins(session.client) if any(map(plugin_for, steps)) else None
        lasting = [
            *broker_obstacles(transition, moves, plugins),
            *renames.obstacles(transition, steps),
            *_unprovable(session, moves),
        ]
        present = _present_obstacles(session, transition, moves)
        return lasting + [replace(found, severity="warning") if self._on_wait else found for found in present]


def _with_users(session: Session, renames: Sequence[Rename], transition: Transition) -> list[Rename]:
    """Each with who still uses its old queue."""
    olds = {rename.old for rename in renames}
    parts = transition.parts.items() if olds else ()
    ladders = {key: part.owner for key, part in parts if key.kind == "queue" and part.owner in olds}
    counts = count_queues(session, [*olds, *ladders])

    def users(old: Key) -> Iterator[str]:
        held = counts[old]
        if held.messages:
            yield f"it {held.in_words()}"
        for key in (key for key, queue in ladders.items() if queue == old and counts[key].messages):
            yield f"{quoted(key.name)} {counts[key].in_words()}"
        if held.consumers:
            yield f"consumed by {consumers_of(session, old)}"
        elif held.is_polled:
            yield "a worker polls it"
        if any(binding.key not in transition.parts for binding in transition.reaches.of(old).bindings):
            yield "it still has its bindings"
        if held.publish_rate:
            publishers = read_clients(session, old.vhost).publishers
            yield f"it still receives, and these publish here: {named(publishers)}"

    return [
        rename._replace(used_by="; ".join(users(rename.old)) or "nobody is seen to use it")
        for rename in renames
    ]


def _names_a_slash(transition: Transition) -> bool:
    replaced = (step.key for step in transition.steps if step.action == "replace")
    restored = (resource.key for key in replaced for resource in transition.dependents.of(key))
    return any("/" in key.vhost + key.name for key in (*transition.by_key, *restored))


def _unprovable(session: Session, moves: Sequence[Step]) -> list[Diagnostic]:
    """A move proves the old queue empty, and only statistics show what a quorum queue has handed out."""
    emptied = [
        step.key for step in moves if step.before and is_quorum(step.before) and must_delete_first(step)
    ]
    if not emptied or keeps_statistics(session.client):
        return []
    message = "The broker keeps no statistics, so the quorum queue {} cannot be proved empty and replaced."
    cure = (
        "Give the new queue another name, or set management_agent.disable_metrics_collector "
        "and management.disable_stats to false."
    )
    return [diagnose("no-statistics", None, message.format(key.address()), cure) for key in emptied]


def _present_obstacles(
    session: Session, transition: Transition, moves: Sequence[PlannedStep]
) -> list[Diagnostic]:
    """Those of this login and this moment. They stop an apply, but not a plan."""
    found = login_obstacles(transition, moves)
    if moves and (alarms := read_alarms(session.client)):
        message = f"The broker blocks publishers ({listed(alarms)}), so no message can be moved."
        found.append(diagnose("broker-alarm", None, message, "Clear the alarm, and apply again."))
    if shortage := _disk_shortage(session, moves):
        found.append(
            diagnose("low-disk", None, shortage, "Free some disk, or let consumers drain the queues.")
        )
    # Holding queues that no message has entered yet are simply made again.
    live, holding = transition.snapshot.resources, [Holding(step.key) for step in moves]
    needed = [key for names in holding if names.backlog_binding.key in live for key in names.queues]
    needed += [step.key for step in moves if must_delete_first(step) and is_quorum(live[step.key])]
    for key in session.leaderless(needed):
        message = f"The replacement needs the messages of {quoted(key.name)}, which has no leader."
        cure = "Bring its nodes back. If they are lost for good, so are its messages: delete it, then apply."
        found.append(diagnose("queue-without-leader", None, message, cure))
    return found


def _disk_shortage(session: Session, moves: Sequence[PlannedStep]) -> str | None:
    """The broker frees the space of the originals only some time after they are copied."""
    held = [step.counts for step in moves if step.counts and step.counts.size and must_delete_first(step)]
    needed = sum((counts.size or 0) + _BYTES_BESIDE_A_BODY * (counts.messages or 0) for counts in held)
    free = read_free_disk(session.client) if needed else None
    if free is None or free >= needed:
        return None
    return (
        f"A second copy of the messages takes about {needed / 1e6:,.0f} MB, "
        f"and a node has {max(free, 0) / 1e6:,.0f} MB left before its disk alarm."
    )
