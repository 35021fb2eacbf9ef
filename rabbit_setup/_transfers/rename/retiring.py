"""The end of a rename: delete the old queue with its ladder, and take the rights to it away."""

from rabbit_setup._generated.ladder import recognise
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.permission import PERMISSION
from rabbit_setup._management.clients import read_by_name, read_clients
from rabbit_setup._management.counts import count_queues
from rabbit_setup._management.journal import Journal, create
from rabbit_setup._management.session import Session
from rabbit_setup._model.plan import LOSES_MESSAGES, Rename
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._plan.renames import without_old_rights
from rabbit_setup._routing.drops import Drops
from rabbit_setup._routing.reach import Reaches
from rabbit_setup._transfers.carry.pairs import BrokerView
from rabbit_setup._transfers.engine.actions import Carry, Do
from rabbit_setup._transfers.engine.facts import Facts, Goal, Permit
from rabbit_setup._transfers.engine.runner import Transfer
from rabbit_setup._transfers.ladders import remove_if_idle


def retire(session: Session, rename: Rename, view: BrokerView, journal: Journal, *, may_lose: bool) -> None:
    """If the queue stays, a note says why."""
    old = rename.old
    goal = Goal("retire", quoted(old.name), Resource(old, {}), Drops())
    transfer = Transfer(RetireWorld(session, old, view, journal), session.clock, goal, Permit(may_lose))
    end = transfer.run()
    if end.state != "done":
        flag = f" Once nothing uses it, delete it with --allow {LOSES_MESSAGES}={old.address()}."
        cure = flag if transfer.facts.reached_by and not may_lose else ""
        journal.notes.append(f"{goal.name} stays: {end.reason}.{cure}")
        return
    for user in dict.fromkeys(user for user, *_ in rename.rights):
        row = session.client.get(*PERMISSION.path(old.sibling(PERMISSION.name, user)))
        create(session, [without_old_rights(PERMISSION.from_wire(old.connection, row), rename)])


class RetireWorld:
    """The old queue of a rename, with its ladder."""

    def __init__(self, session: Session, old: Key, view: BrokerView, journal: Journal) -> None:
        self._session, self._old, self._view, self._journal = session, old, view, journal
        self._ladders = recognise(view.resources)
        self._queues = [key for key in (old, *view.ladder_queues.get(old, ())) if key in view.resources]

    def observe(self, goal: Goal) -> Facts:
        session, old = self._session, self._old
        counts = count_queues(session, self._queues).values()
        by_name = read_by_name(session, old.vhost, read_clients(session, old.vhost)).to(old.name)
        reaches = [Reaches(self._view).of(key) for key in self._queues]
        feeding = [
            r for reach in reaches for r in (*reach.bindings, *reach.links) if r.key not in self._ladders
        ]
        users = [f"the {KINDS[resource.key.kind].describe(resource)}" for resource in feeding]
        users += [
            f"the dead letters of {quoted(key.name)}" for reach in reaches for key in reach.dead_letters
        ]
        users += (
            ["a replacement that is under way"]
            if self._view.snapshot.replacements.keys() & set(self._queues)
            else []
        )
        may_be_named = by_name.is_used is not False and old in self._view.resources
        return Facts(
            session.clock.now(),
            backlog=sum(held.ready or 0 for held in counts),
            old_consumers=sum(held.takers or 0 for held in counts),
            fed_by=f"it is still reached by {listed(users, 3)}" if users else None,
            reached_by=f"a publisher may still use its name, since {by_name.why}" if may_be_named else None,
        )

    def act(self, action: Do | Carry, goal: Goal) -> bool:
        view = self._view
        parts = [key for key, part in self._ladders.items() if part.owner == self._old]
        doomed = [view.resources[key] for key in dict.fromkeys([*self._queues, *parts])]
        gone = remove_if_idle(self._session, doomed, view, self._journal)
        self._journal.cleaned += gone or ()
        return gone is not None
