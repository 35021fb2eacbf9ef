"""The options of every command that talks to the management API."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from rabbit_setup._model.connection import DEFAULT_CONNECTION, HEADER_PREFIX, LOGINS, ConnectionSettings
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import seconds
from rabbit_setup._terminal.output import say

if TYPE_CHECKING:
    from rabbit_setup._management.session import Reading, Session
    from rabbit_setup._model.inputs import Allowance
    from rabbit_setup._model.topology import Declared

_FROM_ENVIRONMENT = ("url", "password", "token", "token_command", "amqp_url")
_PARTS = ("host", "port", "user", "ca_file", "cert_file", "key_file")


def _option(metavar: str, help: str, *flags: str) -> object:
    return typer.Option(*flags, metavar=metavar, help=help)


def header_settings(lines: Iterable[str]) -> dict[str, str]:
    """As curl takes them. The message does not repeat the line, which holds a secret."""
    split = [line.partition(":") for line in lines if line.strip()]
    if not all(value.strip() for _, _, value in split):
        raise UsageError('An HTTP header is given as "NAME: VALUE", and in a shell it needs those quotes.')
    return {HEADER_PREFIX + name.strip().lower(): value for name, _, value in split}


def from_environment(prefix: str, keys: Iterable[str], flags: Mapping[str, str]) -> dict[str, str]:
    """The settings in the environment that no flag replaces or contradicts."""
    found = {key: value for key in keys if (value := os.environ.get(prefix + key.upper()))}
    beaten = set(flags)
    if flags.keys() & {"host", "port"} or flags.get("url") not in (None, found.get("url")):
        beaten.add("amqp_url")  # it may be another broker's
    if flags.keys() & LOGINS or re.search("://[^/]*:[^/]*@", flags.get("url", "")):
        beaten |= LOGINS
    if "amqp_url" in found and (login := re.search("://([^/:]*)[^/]*@", found["amqp_url"])):
        if "user" in flags:
            found["amqp_url"] = found["amqp_url"].replace(login[0], "://", 1)
        elif password := flags.get("password") or flags.get("token"):
            found["amqp_url"] = found["amqp_url"].replace(
                login[0], f"://{login[1]}:{quote(password, safe='')}@", 1
            )
    return {key: value for key, value in found.items() if key not in beaten}


def _whole_headers(lines: list[str] | None) -> list[str] | None:
    """Checked at once: a value that the shell split off would be taken for a path, and printed."""
    try:
        header_settings(lines or [])
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None
    return lines


@dataclass(frozen=True, repr=False)
class BrokerOptions:
    sandbox: Annotated[
        bool, typer.Option("--sandbox", help="Use a local throwaway broker, started if need be.")
    ] = False
    url: Annotated[
        str | None,
        _option("URL", "The management API, instead of the files' connection. Or RABBIT_SETUP_URL.", "--url"),
    ] = None
    host: Annotated[str | None, _option("HOST", "Replace the connection's host.", "--host")] = None
    port: Annotated[str | None, _option("PORT", "Replace the connection's management port.", "--port")] = None
    user: Annotated[str | None, _option("NAME", "Log in as this user.", "--user", "-u")] = None
    password: Annotated[
        str | None,
        _option("TEXT", "Log in with this password. Or RABBIT_SETUP_PASSWORD.", "--password", "-p"),
    ] = None
    token: Annotated[str | None, _option("TEXT", "Log in with a bearer token. Or RABBIT_SETUP_TOKEN.")] = None
    token_command: Annotated[
        str | None,
        _option("COMMAND", "Prints a token, and is run again as it expires. Or RABBIT_SETUP_TOKEN_COMMAND."),
    ] = None
    http_header: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:VALUE",
            help="Send this to a proxy in front of the API. Or RABBIT_SETUP_HTTP_HEADERS.",
            callback=_whole_headers,
        ),
    ] = None
    ca_file: Annotated[str | None, _option("FILE", "Trust this private CA.")] = None
    cert_file: Annotated[str | None, _option("FILE", "Present this client certificate.")] = None
    key_file: Annotated[str | None, _option("FILE", "The key of that certificate.")] = None
    amqp_url: Annotated[
        str | None, _option("URL", "Where AMQP is, if not on the same host. Or RABBIT_SETUP_AMQP_URL.")
    ] = None
    timeout: Annotated[str, _option("DURATION", "How long to wait for each answer.")] = "30s"

    def _flags(self) -> dict[str, str]:
        keys = (*_FROM_ENVIRONMENT, *_PARTS)
        return {key: getattr(self, key) for key in keys if getattr(self, key) is not None}

    def inherited(self) -> dict[str, str]:
        return {} if self.sandbox else from_environment("RABBIT_SETUP_", _FROM_ENVIRONMENT, self._flags())

    def overrides(self) -> dict[str, str]:
        """What replaces the files' connection, or parts of it, by the file's keys."""
        given = self._flags()
        if "token_command" in given and given.keys() & {"token", "password"}:
            raise UsageError("--token-command goes with neither --token nor --password.")
        given |= header_settings(self.http_header or [])
        if not self.sandbox:
            headers = header_settings(os.environ.get("RABBIT_SETUP_HTTP_HEADERS", "").splitlines())
            return self.inherited() | headers | given
        # The environment may point at production, so the sandbox takes nothing from it.
        if elsewhere := given.keys() & {"url", "host", "port", "amqp_url"}:
            raise UsageError(f"--sandbox and --{elsewhere.pop().replace('_', '-')} name different brokers.")
        from rabbit_setup._sandbox.sandbox import Sandbox

        node = Sandbox().up(say=say)[0]
        return {"url": node.url, "amqp_url": f"amqp://127.0.0.1:{node.amqp_port}"} | given

    @contextmanager
    def with_files(
        self, files: FileOptions, read: "Reading[object]", allowance: "Allowance | None" = None
    ) -> "Iterator[tuple[Declared, dict[str, Session]]]":
        """The topology and its sessions, each of which has begun to `read` the declared vhosts.

        Where the address is not in the files, that begins before they are checked.
        """
        with ExitStack() as stack:
            sessions: dict[str, Session] = {}

            def begin_early(vhosts: Collection[str]) -> None:
                if not (sessions or self.sandbox) and "url" in self.overrides():
                    sessions.update(stack.enter_context(self.sessions()))
                    sessions[DEFAULT_CONNECTION].begin(read, vhosts)

            declared = files.load(allowance, begin_early)
            sessions = sessions or stack.enter_context(self.sessions(declared.connections))
            for name, session in sessions.items():
                session.begin(read, {key.name for key in declared.scopes if key.connection == name})
            yield declared, sessions

    @contextmanager
    def sessions(
        self, connections: Mapping[str, ConnectionSettings] | None = None
    ) -> "Iterator[dict[str, Session]]":
        """A session for each of a topology's connections, by name. With no files, one named `default`."""
        from rabbit_setup._management.session import Session
        from rabbit_setup._management.target import resolve

        connections = connections or {DEFAULT_CONNECTION: ConnectionSettings()}
        overrides, timeout = self.overrides(), seconds(self.timeout, "--timeout")
        if not timeout:
            raise UsageError("--timeout must be above zero.")
        if len(connections) > 1 and overrides.keys() & {"url", "host", "port", "amqp_url"}:
            raise UsageError(
                f"The files use several connections ({listed(map(quoted, connections))}), "
                "and one address cannot stand for them all. Choose one with --connection."
            )
        with ExitStack() as stack:
            yield {
                name: stack.enter_context(Session(resolve(connection, overrides, timeout), name))
                for name, connection in connections.items()
            }
