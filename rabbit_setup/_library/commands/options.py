"""The options of the commands that publish or consume."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, urlsplit

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.connection import ConnectionSettings
from rabbit_setup._model.errors import UsageError
from rabbit_setup._terminal.options import seconds

if TYPE_CHECKING:
    from rabbit_setup._amqp.endpoint import Url
    from rabbit_setup._library.options import ConnectionOptions

AmqpUrls = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="The broker; repeat it for standbys. Or RABBIT_SETUP_AMQP_URL."),
]


@dataclass(frozen=True, repr=False)
class AmqpOptions(BrokerOptions):
    amqp_url: AmqpUrls = None  # type: ignore[assignment]
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait for each answer.")] = (
        "10s"
    )
    vhost: Annotated[str | None, typer.Option(metavar="NAME", help="Replace the AMQP URL's vhost.")] = None

    def connection_options(self) -> "ConnectionOptions":
        return {
            "timeout": seconds(self.timeout, "--timeout"),
            "ca_file": self.ca_file,
            "cert_file": self.cert_file,
            "key_file": self.key_file,
        }

    def urls(self, *, must_work_offline: bool = False) -> "list[Url]":
        """Without an AMQP URL, the management API is asked for one."""
        from rabbit_setup._amqp.endpoint import Endpoint
        from rabbit_setup._management.target import resolve

        given = self.overrides()
        if "amqp_url" not in given:
            if must_work_offline:
                raise UsageError("With a spool, give --amqp-url: a broker that is down cannot tell its port.")
            return [self._discovered_url()]
        urls: list[Url] = []
        for url in self.amqp_url or [given["amqp_url"]]:
            vhost = Endpoint(url).vhost if self.vhost is None else self.vhost
            if self.cert_file and not self.user:  # a URL with no user then logs in by its certificate
                urls.append(urlsplit(url)._replace(path=f"/{quote(vhost, safe='')}").geturl())
            else:
                urls.append(
                    replace(resolve(ConnectionSettings(), given), amqp_url=url).lasting_amqp_url(vhost, {})
                )
        return urls

    def _discovered_url(self) -> "Url":
        from rabbit_setup._management.reader import read_ports

        vhost = self.vhost or "/"
        with self.sessions() as sessions:
            [session] = sessions.values()
            session.open_amqp(vhost, "check").close()  # proves that it is the same cluster
            return session.client.target.lasting_amqp_url(vhost, read_ports(session.client))
