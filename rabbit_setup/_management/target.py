"""The address and login of one broker, from the files and whatever overrides them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, quote, unquote, urlsplit

from rabbit_setup._management.proxies import checked_headers
from rabbit_setup._management.tokens import TokenCommand, checked_token
from rabbit_setup._model.connection import HEADER_PREFIX, LOGINS, ConnectionSettings
from rabbit_setup._model.errors import BrokerError, UsageError
from rabbit_setup._model.text import listed, quoted

if TYPE_CHECKING:
    from rabbit_setup._amqp.endpoint import Url

DEFAULT_TIMEOUT = 30.0
_USUAL_PORTS = (None, 80, 443, 15671, 15672)
_FILES = ("ca_file", "cert_file", "key_file")
_ENCODING_CURE = 'In a password, write "@" as %40, "/" as %2F, "#" as %23 and "?" as %3F.'


@dataclass(frozen=True)
class Target:
    url: str
    """Up to the path prefix, with no login."""
    host: str
    user: str = "guest"
    password: str = field(default="guest", repr=False)
    token: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    amqp_url: str | None = field(default=None, repr=False)
    timeout: float = DEFAULT_TIMEOUT
    token_command: TokenCommand | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def uses_token(self) -> bool:
        return bool(self.token or self.token_command)

    def current_token(self) -> str | None:
        return self.token_command.token() if self.token_command else self.token

    @property
    def is_tls(self) -> bool:
        return self.url.startswith("https:")

    def lasting_amqp_url(self, vhost: str, ports: Mapping[str, int]) -> "Url":
        """For connections that may outlive a token."""
        from rabbit_setup._amqp.endpoint import RenewedUrl

        url = partial(self.amqp_url_for, vhost, ports)
        return RenewedUrl(url) if self.token_command else url()

    def amqp_url_for(self, vhost: str, ports: Mapping[str, int]) -> str:
        """`ports` are those that the broker advertises, by protocol.

        A login that came over TLS is never sent in the clear unless `amqp_url` asks for that.
        """
        login = f"{quote(self.user, safe='')}:{quote(self.current_token() or self.password, safe='')}"
        if self.amqp_url:
            parts = _split(self.amqp_url, ("amqp", "amqps"), "The AMQP URL")
            place = parts.netloc if parts.username is not None else f"{login}@{parts.netloc}"
            return parts._replace(netloc=place, path=f"/{quote(vhost, safe='')}").geturl()
        if not ports and urlsplit(self.url).port not in _USUAL_PORTS:
            raise BrokerError(f"{self.url} does not tell this login its AMQP port. Give --amqp-url.")
        if self.is_tls or ("amqp/ssl" in ports and "amqp" not in ports):
            scheme, port = "amqps", ports.get("amqp/ssl", None if ports else 5671)
        else:
            scheme, port = "amqp", ports.get("amqp", None if ports else 5672)
        if port is None:
            raise BrokerError(f"{self.url} advertises no {scheme} port. Give --amqp-url.")
        return f"{scheme}://{login}@{_bracketed(self.host)}:{port}/{quote(vhost, safe='')}"


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host and not host.startswith("[") else host


def _split(url: str, schemes: tuple[str, ...], what: str) -> SplitResult:
    """The messages never repeat the URL: in a malformed one, nobody can tell where the password is."""
    try:
        parts = urlsplit(url.strip())
        parts.port  # noqa: B018 - reading it checks it
    except ValueError:
        raise UsageError(f"{what} has no valid host and port. {_ENCODING_CURE}") from None
    if parts.scheme not in schemes or not parts.hostname:
        raise UsageError(f"{what} must start with {' or '.join(f'{s}://' for s in schemes)} and name a host.")
    if "@" in parts.path + parts.query + parts.fragment:
        raise UsageError(f'{what} has an "@" after its host. {_ENCODING_CURE}')
    return parts


def _from_files(connection: ConnectionSettings, replaced: set[str]) -> dict[str, str]:
    settings = {}
    for key, secret in connection.settings.items():
        if key in replaced or (secret.value is None and key == "amqp_url"):
            continue
        if secret.value is None:
            raise BrokerError(
                f"The connection {quoted(connection.name)} needs {listed(secret.unset)}, which is not set."
            )
        folder = connection.folders.get(key)
        settings[key] = str(Path(folder, Path(secret.value).expanduser())) if folder else secret.value
    return settings


def resolve(
    connection: ConnectionSettings, overrides: Mapping[str, str], timeout: float = DEFAULT_TIMEOUT
) -> Target:
    """`overrides` has the file's keys. Its `url` replaces the whole connection; the others replace a part.

    It alone can give a `token_command`: files and saved plans come from pull requests.
    """
    replaced = set(overrides) | (LOGINS if LOGINS & set(overrides) else set())
    if {"host", "port"} & set(overrides):
        replaced.add("amqp_url")
    settings = {**({} if "url" in overrides else _from_files(connection, replaced)), **overrides}
    parts = _split(settings.get("url", "http://127.0.0.1:15672"), ("http", "https"), "The management URL")
    host, port = settings.get("host", parts.hostname or ""), settings.get("port", str(parts.port or ""))
    if port and not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        raise UsageError("The management port must be a number from 1 to 65535.")
    if not host or any(character in host for character in "/@?# ") or host.count(":") == 1:
        raise UsageError("The host must be a name or an address alone. For more, give a url.")
    prefix = parts.path.rstrip("/").removesuffix("/api")
    return Target(
        url=f"{parts.scheme}://{_bracketed(host)}{f':{port}' if port else ''}{prefix}",
        host=host,
        user=settings.get("user", unquote(parts.username or "guest")),
        password=settings.get("password", "guest" if parts.password is None else unquote(parts.password)),
        timeout=timeout,
        token=checked_token(settings.get("token", "").strip()) or None,
        token_command=TokenCommand(overrides["token_command"]) if "token_command" in overrides else None,
        headers=checked_headers(
            {k.removeprefix(HEADER_PREFIX): v for k, v in settings.items() if k.startswith(HEADER_PREFIX)}
        ),
        **{key: settings.get(key) for key in ("amqp_url", *_FILES)},
    )
