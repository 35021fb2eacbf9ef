"""Switch a vhost's tracing on for a moment, on every node, and leave it as it was found.

An exchange records the nodes that were not traced, and each replacement that needs the trace has an
exchange of its own. So a later run can end what a killed one began, and two runs never end it under each
other.
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from rabbit_setup._generated.holding import CATCH_SUFFIX, FIREHOSE, TRACE_RECORD, Holding
from rabbit_setup._generated.shorthands import plain_exchange
from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._kinds.exchange import EXCHANGE
from rabbit_setup._kinds.vhost import VHOST
from rabbit_setup._management.client import ApiClient, in_parallel
from rabbit_setup._management.failures import NotFoundError
from rabbit_setup._management.journal import create, delete
from rabbit_setup._management.nodes import Door, Nodes
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key, Resource, canonical
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import listed, printable, quoted
from rabbit_setup._routing.patterns import compiled, permits

_ARGUMENT = "x-rabbit-setup-trace"
_FORMAT = 1
_LOCK_SECONDS = 30
_RECHECK_SECONDS = 5


def why_no_catch(session: Session, vhost: Key, snapshot: Snapshot) -> str | None:
    """Completes "…, since", and names the cure. None if this login can trace the vhost on every node."""
    login = session.cluster.login
    if not session.cluster.grants("administrator"):
        return f"{quoted(login)} is no administrator; apply with one"
    permission = snapshot.resources.get(vhost.sibling("permission", login))
    if permission and compiled(permission["read"]) and not permits(permission["read"], FIREHOSE):
        return f"{quoted(login)} may not read {FIREHOSE}; add that to its read pattern"
    if session.client.target.uses_token and (why := _why_token_cannot_bind(session, vhost)):
        return why
    try:
        with closing(Nodes(session)) as nodes:
            _survey(nodes, vhost.name)
    except BrokerError as error:
        return f"{str(error).rstrip('.')}; give an address that leads to every node, once all are running"
    return None


def _why_token_cannot_bind(session: Session, vhost: Key) -> str | None:
    """No list shows what a token may do, so the broker is asked."""
    from rabbit_setup._amqp.errors import AccessRefusedError
    from rabbit_setup._amqp.requests import rehearse_bind

    binding = Holding(vhost.sibling("queue", uuid.uuid4().hex)).catch_binding
    try:
        with closing(session.open_amqp(vhost.name, "check")) as amqp:
            rehearse_bind(amqp, FIREHOSE, binding["destination"], binding["routing_key"])
    except AccessRefusedError:
        return (
            f"the token may not bind to {FIREHOSE}; give it the scope read:*/{FIREHOSE}/*, "
            f"and let it write to {MOVE_PREFIX}*"
        )
    except BrokerError as error:
        return f"the token's access to {FIREHOSE} cannot be checked: {str(error).rstrip('.')}"
    return None


def _survey(nodes: Nodes, vhost: str) -> list[tuple[Door, bool]]:
    """Each door, and whether the vhost is traced behind it. A balancer will not do if its nodes differ."""
    for doors in nodes.doors():
        states = [_traced(door, vhost) for door in doors]
        if all(len(state) == 1 for state in states):
            return [(door, state.pop()) for door, state in zip(doors, states, strict=True)]
    raise BrokerError("the nodes do not agree on whether the vhost is traced")


def _traced(door: Door, vhost: str) -> set[bool]:
    def ask(client: ApiClient) -> bool:
        return bool(client.get("vhosts", vhost, query=VHOST.list_query).get("tracing"))

    return set(in_parallel(ask, door.clients))


class Firehose:
    """Of one vhost, for all the replacements of one run."""

    def __init__(self, session: Session, vhost: Key) -> None:
        self._session, self._vhost = session, vhost
        self._record = vhost.sibling("exchange", TRACE_RECORD)
        self._holders: set[Key] = set()
        self._checked_at: float | None = None

    def hold(self, queue: Key) -> None:
        """Returns once every node traces the vhost.

        Call it again before relying on that: a restart ends it.
        """
        names, clock = Holding(queue), self._session.clock
        if queue not in self._holders:
            # As its own alternate exchange, it gets none from a policy, which would take all the other
            # traces.
            picker = plain_exchange(names.catch, "headers", alternate=names.catch.name)
            by_key = make_binding(names.catch.name, names.caught, "", {"routing_keys": [queue.name]})
            create(self._session, [picker, by_key])
        with self._session.lock(self._record):
            self._holders.add(queue)
            if self._checked_at is None or clock.now() - self._checked_at > _RECHECK_SECONDS:
                with self._alone(), closing(Nodes(self._session)) as nodes:
                    self._switch_on(nodes)
                self._checked_at = clock.now()

    def release(self, queue: Key | None = None) -> None:
        """The last to let go, of any run, switches it off."""
        own = [Resource(Holding(queue).catch, {})] if queue else []
        with self._session.lock(self._record):
            self._holders -= {queue}
            if self._holders:
                delete(self._session.client, own)
                return
            self._checked_at = None
            with self._alone():
                rows = self._session.client.rows(
                    "exchanges", self._vhost.name, query="disable_stats=true&columns=name"
                )
                catches = {
                    r["name"]
                    for r in rows
                    if r["name"].startswith(MOVE_PREFIX) and r["name"].endswith(CATCH_SUFFIX)
                }
                if not catches - {resource.key.name for resource in own}:
                    self._switch_off()
                delete(self._session.client, own)

    def _switch_on(self, nodes: Nodes) -> None:
        if self._recorded() is None:
            untraced = [
                node for door, is_on in _survey(nodes, self._vhost.name) if not is_on for node in door.nodes
            ]
            if not untraced:
                return
            arguments = {_ARGUMENT: canonical({"format": _FORMAT, "untraced": untraced})}
            record = EXCHANGE.from_file({"type": "fanout", "arguments": arguments})
            create(self._session, [Resource(self._record, record)])
        for door in next(nodes.doors()):
            self._set(door, is_on=True)

    def _switch_off(self) -> None:
        if (untraced := self._recorded()) is None:
            return
        with closing(Nodes(self._session)) as nodes:
            for doors in nodes.doors():
                ours = [door for door in doors if untraced.intersection(door.nodes)]
                if all(untraced.issuperset(door.nodes) for door in ours):
                    for door in ours:
                        self._set(door, is_on=False)
                    break
        delete(self._session.client, [Resource(self._record, {})])

    def _set(self, door: Door, *, is_on: bool) -> None:
        for _ in range(3):
            if _traced(door, self._vhost.name) == {is_on}:
                return
            self._session.change_vhost(self._vhost.name, {"tracing": is_on}, door.clients)
        raise BrokerError(
            f"The tracing of {quoted(self._vhost.name)} does not switch on "
            f"{listed(map(printable, door.nodes))}."
        )

    def _recorded(self) -> set[str] | None:
        try:
            row = self._session.client.get(*EXCHANGE.path(self._record), query=EXCHANGE.list_query)
            document = json.loads(row["arguments"][_ARGUMENT])
            if document["format"] == _FORMAT:
                return set(document["untraced"])
        except NotFoundError:
            return None
        except (ValueError, TypeError, KeyError):
            pass
        raise BrokerError(f"{quoted(TRACE_RECORD)} has a record that this version cannot read.")

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Among all runs. The lock is an exclusive queue, which goes when the process does."""
        from rabbit_setup._amqp.errors import LockedError
        from rabbit_setup._amqp.requests import delete_queue, take_lock

        session, name = self._session, f"{TRACE_RECORD}.lock"
        with ExitStack() as stack:
            # A trace is ended even when the run's own connection has failed.
            if not (amqp := session.amqp(self._vhost.name)).is_open:
                amqp = stack.enter_context(closing(session.open_amqp(self._vhost.name, "trace")))
            deadline = session.clock.now() + _LOCK_SECONDS
            while True:
                try:
                    take_lock(amqp, name)
                    break
                except LockedError:
                    if session.clock.now() > deadline:
                        raise
                    session.clock.wait(0.05, "for another run to switch the tracing")
            try:
                yield
            finally:
                with suppress(BrokerError):
                    delete_queue(amqp, name)
