"""What planning and applying both ask a broker about some steps: their hazards and their obstacles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rabbit_setup._generated.holding import Holding
from rabbit_setup._kinds.queue import is_quorum
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.clients import await_clients, consumers_of, read_clients
from rabbit_setup._management.counts import count_queues, prove_empty
from rabbit_setup._management.hosted import keeps_statistics
from rabbit_setup._management.reader import read_alarms, read_free_disk, read_plugins
from rabbit_setup._management.relaxed import has_relaxed_checks
from rabbit_setup._management.session import Session
from rabbit_setup._model.clients import VhostClients, named
from rabbit_setup._model.counts import Counts, Sureness
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.plan import Rename, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._plan.changes import vhosts_granted_soon
from rabbit_setup._plan.diff import must_delete_first
from rabbit_setup._plan.hazards import Assessment
from rabbit_setup._plan.obstacles import broker_obstacles, login_obstacles, plugin_for
from rabbit_setup._plan.redeclare import Applications, becomes_quorum
from rabbit_setup._plan.transition import Transition

_BYTES_BESIDE_A_BODY = 300


def assess(
    session: Session, snapshot: Snapshot, steps: Sequence[Step], on_wait: Callable[[str], None] | None
) -> Transition:
    """Without `on_wait`, no proof is waited for: the plan had one, and each delete makes its own."""
    assessment = Assessment(Transition(snapshot, steps))
    queues, to_prove = assessment.queues_to_count()
    count = partial(count_queues, without_amqp=vhosts_granted_soon(steps, snapshot))
    counts = count(session, queues)
    if on_wait:
        counts |= prove_empty(session, to_prove, count, on_wait)
    else:
        counts |= {key: replace(c, sureness=Sureness.EXACT) for key, c in counts.items() if c.shows_nothing}
    return Transition(snapshot, assessment.assessed(counts, _applications(session, snapshot, steps, counts)))


def _applications(
    session: Session, snapshot: Snapshot, steps: Sequence[Step], counts: Mapping[Key, Counts]
) -> Applications:
    replaced = [step for step in steps if step.action == "replace"]
    consumed = {s.key: n for s in replaced if s.key in counts and (n := counts[s.key].consumers)}

    def read(vhost: str) -> VhostClients:
        here = {key.name: number for key, number in consumed.items() if key.vhost == vhost}
        # A quorum queue counts whoever holds a message from basic.get, and no list of consumers ever will.
        return await_clients(
            session, vhost, lambda c: all(len(c.of(q)) + len(c.holders) >= n for q, n in here.items())
        )

    vhosts = list(dict.fromkeys(step.key.vhost for step in replaced))
    is_at_stake = any(becomes_quorum(s) and (s.app_declares or s.key in consumed) for s in replaced)
    by_vhost = dict(zip(vhosts, in_parallel(read, vhosts), strict=True))
    return Applications(by_vhost, is_at_stake and has_relaxed_checks(session, snapshot))


def with_users(session: Session, renames: Sequence[Rename], transition: Transition) -> list[Rename]:
    """Each with who still uses its old queue."""
    olds = {rename.old for rename in renames}
    parts = transition.ladders.items() if olds else ()
    ladders = {key: part.queue for key, part in parts if key.kind == "queue" and part.queue in olds}
    counts = count_queues(session, [*olds, *ladders])

    def users(old: Key) -> Iterator[str]:
        held = counts[old]
        if held.messages:
            yield f"it {held.in_words()}"
        for key in (key for key, queue in ladders.items() if queue == old and counts[key].messages):
            yield f"{quoted(key.name)} {counts[key].in_words()}"
        if held.consumers:
            yield f"consumed by {consumers_of(session, old)}"
        if held.publish_rate:
            publishers = read_clients(session, old.vhost).publishers
            yield f"it still receives, and these publish here: {named(publishers)}"

    return [
        rename._replace(used_by="; ".join(users(rename.old)) or "nobody is seen to use it")
        for rename in renames
    ]


def lasting_obstacles(session: Session, transition: Transition) -> list[Diagnostic]:
    """Those that stand whoever applies the plan, and whenever."""
    if _names_a_slash(transition):
        session.client.require_intact_slashes()
    plugins = read_plugins(session.client) if any(map(plugin_for, transition.steps)) else None
    return [*broker_obstacles(transition, plugins), *_unprovable(session, transition)]


def _names_a_slash(transition: Transition) -> bool:
    replaced = (step.key for step in transition.steps if step.action == "replace")
    restored = (resource.key for key in replaced for resource in transition.dependents.of(key))
    return any("/" in key.vhost + key.name for key in (*transition.by_key, *restored))


def _unprovable(session: Session, transition: Transition) -> list[Diagnostic]:
    """A move proves the old queue empty, and only statistics show what a quorum queue has handed out."""
    emptied = [
        step.key
        for step in transition.steps
        if step.method == "move" and step.before and is_quorum(step.before) and must_delete_first(step)
    ]
    if not emptied or keeps_statistics(session.client):
        return []
    message = "The broker keeps no statistics, so the quorum queue {} cannot be proved empty and replaced."
    cure = (
        "Give the new queue another name, or set management_agent.disable_metrics_collector "
        "and management.disable_stats to false."
    )
    return [diagnose("no-statistics", None, message.format(key.address()), cure) for key in emptied]


def present_obstacles(session: Session, transition: Transition) -> list[Diagnostic]:
    """Those of this login and this moment. They stop an apply, but not a plan."""
    found = login_obstacles(transition)
    moves = [step for step in transition.steps if step.method == "move"]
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


def _disk_shortage(session: Session, moves: Sequence[Step]) -> str | None:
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
