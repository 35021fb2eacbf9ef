"""Where a broker is and how to log in."""

import copy
import inspect
import os
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import pika

from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import printable, quoted

File = str | os.PathLike[str]
Url = str | Callable[[], str]
Urls = Url | Sequence[Url]

_FORM = "amqp[s]://user:password@host:port/vhost"
_LARGEST_BODY = 512 * 2**20  # the most that RabbitMQ can be configured to accept


class Endpoint:
    """A checked AMQP URL with its certificates. It prints without the login.

    A URL that is a function is called now, to learn the vhost, and again before each connection.
    """

    def __init__(
        self,
        url: Url,
        *,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
    ) -> None:
        if inspect.iscoroutinefunction(url):
            raise UsageError("A function that gives a URL cannot be async. It is called on a thread.")
        self._url = url
        self.renewed_url = url if isinstance(url, RenewedUrl) else None
        self._files = ca_file, cert_file, key_file
        self._read()
        self.vhost: str = self._parameters.virtual_host

    def __str__(self) -> str:
        return f"{printable(self._parameters.host)}:{self._parameters.port} (vhost {quoted(self.vhost)})"

    def parameters(self, name: str, timeout: float) -> pika.URLParameters:
        parameters = copy.copy(self._read() if callable(self._url) else self._parameters)
        if parameters.virtual_host != self.vhost:  # a spool's entries would go to the wrong one
            raise UsageError(f"The URL function now names another vhost, {quoted(parameters.virtual_host)}.")
        parameters.client_properties = {**(parameters.client_properties or {}), "connection_name": name}
        parameters.socket_timeout = parameters.stack_timeout = timeout
        parameters.max_inbound_message_body_size = _LARGEST_BODY
        return parameters

    def _read(self) -> pika.URLParameters:
        try:
            url = str(self._url() if callable(self._url) else self._url).strip()
        except Exception as error:
            text = printable(redact(str(error)))
            raise UsageError(f"The URL function raised {type(error).__name__}: {text}") from None
        parameters = _parse(url)
        if any(self._files):
            if parameters.ssl_options is None:
                place = f"{printable(parameters.host)}:{parameters.port}"
                raise UsageError(f"Certificates are given, but the URL of {place} is not amqps://.")
            parameters.ssl_options = pika.SSLOptions(_tls_context(*self._files))
        if self._files[1] and urlsplit(url).username is None:
            parameters.credentials = pika.credentials.ExternalCredentials()
        self._parameters: pika.URLParameters = parameters
        return parameters


def endpoints(
    urls: Urls, ca_file: File | None, cert_file: File | None, key_file: File | None
) -> list[Endpoint]:
    if not urls:
        raise UsageError(f"Give at least one AMQP URL, in the form {_FORM}.")
    return [
        Endpoint(url, ca_file=ca_file, cert_file=cert_file, key_file=key_file)
        for url in ([urls] if isinstance(urls, str) or callable(urls) else urls)
    ]


def _parse(url: str) -> pika.URLParameters:
    # No message here quotes the URL or pika's error: a malformed one can hold its password anywhere.
    if not url.lower().startswith(("amqp://", "amqps://")):
        raise UsageError(f"An AMQP URL has the form {_FORM}.")
    try:
        parts = urlsplit(url)
        if parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
            if parts.path == "//":
                return pika.URLParameters(parts._replace(path="/").geturl())
            if parts.path.count("/") <= 1:
                return pika.URLParameters(url)
    except (ValueError, TypeError, SyntaxError, OSError):
        pass
    raise UsageError(
        f"The AMQP URL is malformed. Its form is {_FORM}, with an option such as ?heartbeat=30 after it. "
        "Percent-encode any / ? # or @ in the password and the vhost (/ is %2F)."
    )


def _tls_context(ca_file: File | None, cert_file: File | None, key_file: File | None) -> ssl.SSLContext:
    if key_file and not cert_file:
        raise UsageError("A key file needs its certificate file.")
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise UsageError(f"Cannot use the CA file {ca_file}: {error.strerror}") from None
    if cert_file:
        try:
            # The empty password stops OpenSSL from asking for one on the terminal.
            context.load_cert_chain(cert_file, key_file, password="")
        except OSError as error:
            files = f"{cert_file} with the key in {key_file or cert_file}"
            raise UsageError(f"Cannot use the client certificate {files}: {error.strerror}") from None
    return context


@dataclass(frozen=True, repr=False)
class RenewedUrl:
    """A URL function whose password is a token. It is called often, so it must remember its answer."""

    current: Callable[[], str]

    def __call__(self) -> str:
        return self.current()
