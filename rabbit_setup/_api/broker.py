"""`Broker`."""

import os
from collections.abc import Iterable, Mapping
from typing import Self

from rabbit_setup._apply.applying import apply_plan
from rabbit_setup._management.session import Session
from rabbit_setup._management.target import DEFAULT_TIMEOUT, resolve
from rabbit_setup._model.connection import HEADER_PREFIX, ConnectionSettings
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Topology
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.planning import Goal, make_plan
from rabbit_setup._plan.plans import Plan
from rabbit_setup._scope.team_scope import load_scope


class Broker:
    """One cluster's management API, such as `https://deploy:secret@mq.example.com/prefix`."""

    def __init__(
        self,
        url: str,
        *,
        user: str | None = None,
        password: str | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        cert_file: str | os.PathLike[str] | None = None,
        key_file: str | os.PathLike[str] | None = None,
        amqp_url: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        headers: Mapping[str, str] | None = None,
        token_command: str | None = None,
    ) -> None:
        login = {"url": url, "user": user, "password": password, "token": token, "amqp_url": amqp_url}
        login["token_command"] = token_command
        login |= {HEADER_PREFIX + name: value for name, value in (headers or {}).items()}
        files = {"ca_file": ca_file, "cert_file": cert_file, "key_file": key_file}
        given = {key: os.fspath(value) for key, value in {**login, **files}.items() if value is not None}
        self._session = Session(resolve(ConnectionSettings(), given, timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Broker {self._session.client.target.url}>"

    def close(self) -> None:
        self._session.client.close()

    def plan(
        self,
        topology: Topology,
        *,
        prune: bool = False,
        destroy: bool = False,
        only: Iterable[str] | None = None,
        connection: str | None = None,
        vhost: str | None = None,
        scope: str | os.PathLike[str] | None = None,
    ) -> Plan:
        """What `apply` would do. Where the files use several connections, say which one this broker is.

        With `destroy`, the plan deletes what the files declare, or `only` the objects at these addresses.
        `scope` is the path of a scope file. What goes beyond it is an error among the plan's diagnostics.
        """
        goal = Goal(
            prune=prune, destroy=destroy, only=None if only is None else _each(only), scope=load_scope(scope)
        )
        if (prune and destroy) or (only is not None and not destroy):
            raise UsageError("only= goes with destroy=True, and prune= does not.")
        declared = topology._declared.narrowed(connection, vhost)
        name, *others = declared.connections
        if others:
            known = listed(map(quoted, declared.connections))
            raise UsageError(f"The files use several connections ({known}). Choose one with connection=.")
        return Plan(
            make_plan(declared, {name: self._session.named(name)}, goal),
            scope=goal.scope,
            inputs=declared.inputs,
        )

    def apply(
        self,
        plan: Plan,
        *,
        allow: Iterable[str] = (),
        wait: float = 0,
        scope: str | os.PathLike[str] | None = None,
    ) -> None:
        """Make the changes and read them back.

        `allow` holds hazards, each as `name` or `name=address`. `wait` is how many seconds the consumers
        of a queue that is replaced get to leave or, with `interrupts-consumers`, to come back (then 60 if not
        given). Raises RefusedError or PartialApplyError.
        """
        sessions = {name: self._session.named(name) for name in plan._changeset.clusters}
        apply_plan(plan._within(load_scope(scope)), sessions, Consent(_each(allow)), wait)

    def destroy(
        self,
        topology: Topology,
        *,
        only: Iterable[str] | None = None,
        allow: Iterable[str] = (),
        connection: str | None = None,
        vhost: str | None = None,
        scope: str | os.PathLike[str] | None = None,
    ) -> None:
        """Delete what the files declare. To see that first, use `plan` with `destroy=True`."""
        self.apply(
            self.plan(topology, destroy=True, only=only, connection=connection, vhost=vhost, scope=scope),
            allow=allow,
        )

    def export(
        self,
        *,
        vhost: str | None = None,
        with_secrets: bool = False,
        exclude: Iterable[str] = (),
        declared_by_app: Iterable[str] = (),
    ) -> str:
        """The broker as a topology file. The last two are globs for queues and exchanges."""
        from rabbit_setup._convert.export import export_text
        from rabbit_setup._convert.selection import Selection

        session = self._session.named(self._session.connection)
        selection = Selection(_each(exclude), _each(declared_by_app))
        return export_text(session, selection, vhost=vhost, with_secrets=with_secrets)


def _each(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
