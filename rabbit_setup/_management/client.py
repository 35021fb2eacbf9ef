"""One pooled HTTP client per broker."""

import base64
import json
import logging
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from rabbit_setup._kinds.base import Request
from rabbit_setup._management import failures
from rabbit_setup._management.proxies import proxy_for
from rabbit_setup._management.target import Target
from rabbit_setup._model.errors import BrokerError, UsageError
from rabbit_setup._model.resource import canonical, secrets_in
from rabbit_setup._model.text import quoted

_log = logging.getLogger(__name__)

PARALLEL_READS = 32
_BACKOFF_SECONDS = (0.1, 0.5, 1.5, 3.0)
_LONGEST_RETRY_AFTER = 10
_PASSING_STATUSES = (429, 500, 502, 503, 504)
# The broker closes a connection that has been idle for 5 s.
_LIMITS = httpx.Limits(
    max_connections=PARALLEL_READS, max_keepalive_connections=PARALLEL_READS, keepalive_expiry=4
)

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], width: int = PARALLEL_READS
) -> list[Result]:
    """The results in order. The first failure is raised, and what has not started is dropped.

    A ThreadPoolExecutor would not do: the program waits for its threads at exit, even under `in_background`.
    """
    jobs: list[tuple[Item, Future[Result]]] = [(item, Future()) for item in items]
    waiting = iter(jobs)

    def take_jobs() -> None:
        for item, future in waiting:
            _settle(future, partial(work, item))

    try:
        for _ in jobs[:width]:
            in_background(take_jobs)
        return [future.result() for _, future in jobs]
    finally:
        wait([future for _, future in jobs if not future.cancel()])


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """If nobody waits for the result, the program ends without it."""
    future: Future[Result] = Future()
    threading.Thread(target=_settle, args=(future, work), daemon=True).start()
    return future


def _settle(future: Future[Result], work: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def _tls_context(target: Target) -> ssl.SSLContext:
    for path in filter(None, (target.ca_file, target.cert_file, target.key_file)):
        if not Path(path).is_file():
            raise BrokerError(f"There is no certificate or key file {quoted(path)}.")
    try:
        context = ssl.create_default_context(cafile=target.ca_file)
    except OSError:
        raise BrokerError(
            f"{quoted(str(target.ca_file))} holds no readable certificate in PEM form."
        ) from None
    try:
        if target.cert_file:
            context.load_cert_chain(target.cert_file, target.key_file, password="")
    except OSError as error:
        fault = (
            "does not match its key"
            if "MISMATCH" in str(error)
            else "and its key must be PEM, with no passphrase"
        )
        raise BrokerError(f"The client certificate {quoted(str(target.cert_file))} {fault}.") from None
    return context


def _pause(seconds: float, cause: str) -> None:
    _log.debug("Waiting %g s to try again after %s", seconds, cause)
    time.sleep(seconds)


class ApiClient:
    """Every request that we send is safe to repeat, so passing failures are retried."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._has_answered = False
        proxy, verify = proxy_for(target.url), _tls_context(target) if target.is_tls else False
        try:
            self._http = httpx.Client(
                # Some endpoints answer 406 to "Accept: application/json".
                headers={**target.headers, "Content-Type": "application/json"},
                verify=verify,
                proxy=proxy,
                trust_env=False,
                timeout=target.timeout,
                limits=_LIMITS,
            )
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise failures.unusable_proxy(proxy or "", error) from None

    def close(self) -> None:
        self._http.close()

    def use_password(self, password: str) -> None:
        self.target = replace(self.target, password=password)

    def get(self, *path: str, query: str = "") -> Any:
        reply = self._exchange(Request("GET", path, query=query))
        try:
            return json.loads(reply.content)
        except ValueError:
            raise failures.not_the_api(self.target, reply.status_code) from None

    def rows(self, *path: str, query: str = "") -> list[dict[str, Any]]:
        """A list endpoint. An answer that is no list is an error, never an empty list."""
        rows = self.get(*path, query=query)
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise failures.not_the_api(self.target, 200)
        return rows

    def peek(self, vhost: str, queue: str) -> bool:
        """Whether the queue has a ready message. If it has, this counts as a delivery of it."""
        asked = {"count": 1, "ackmode": "ack_requeue_true", "encoding": "base64", "truncate": 1}
        reply = self._exchange(Request("POST", ("queues", vhost, queue, "get"), asked))
        return reply.content.strip() != b"[]"

    def health(self, *check: str) -> dict[str, Any]:
        """The result of a health check. A failed one has status 503, and is an answer like any other."""
        reply = self._exchange(Request("GET", ("health", "checks", *check)), expected=503)
        try:
            return dict(json.loads(reply.content))
        except (ValueError, TypeError):
            raise failures.from_reply(reply, self.target, []) from None

    def send(self, request: Request) -> None:
        """Deleting what is already gone is no failure. Success proves nothing until it is read back."""
        try:
            self._exchange(request)
        except failures.NotFoundError:
            if request.method != "DELETE":
                raise

    def require_intact_slashes(self) -> None:
        """A proxy that decodes %2F would send a request to another object, or to those of every vhost."""
        if not self._keeps_slashes:
            raise failures.mangles_slashes(self.target)

    @cached_property
    def _keeps_slashes(self) -> bool:
        """RabbitMQ refuses this path, though never with a page of HTML. Decoded, it is /whoami."""
        reply = self._answer("GET", f"{self.target.url}/api/whoami%2F", None, None)
        if reply.is_success:
            return b'"tags"' not in reply.content
        return reply.status_code != 404 or b"<html" not in reply.content.lower()

    def _authorization(self, token: str | None) -> str:
        if token:
            return f"Bearer {token}"
        login = f"{self.target.user}:{self.target.password}"
        return f"Basic {base64.b64encode(login.encode(errors='surrogateescape')).decode()}"

    def _exchange(self, request: Request, expected: int | None = None) -> httpx.Response:
        # These would be collapsed, and the request would reach the parent: a whole vhost, say.
        if unreachable := {"", ".", ".."}.intersection(request.path):
            raise BrokerError(f"No URL can name an object called {quoted(unreachable.pop())}.")
        secrets = [secret.value for secret in secrets_in(request.body)]
        if None in secrets:
            raise BrokerError("A secret that this request needs is not set.")
        if "/" in "".join(request.path):
            self.require_intact_slashes()
        url = f"{self.target.url}/api/{'/'.join([quote(part, safe='') for part in request.path])}"
        url += f"?{request.query}" if request.query else ""
        body = None if request.body is None else canonical(request.body)
        reply = self._answer(request.method, url, body, expected)
        if not reply.is_success and reply.status_code != expected:
            raise failures.from_reply(reply, self.target, list(filter(None, secrets)))
        self._has_answered = True
        return reply

    def _answer(self, method: str, url: str, body: str | None, expected: int | None) -> httpx.Response:
        def send(token: str | None) -> httpx.Response:
            _log.debug("%s %s", method, url)
            start, headers = time.monotonic(), {"Authorization": self._authorization(token)}
            reply = self._http.request(method, url, content=body, headers=headers)
            _log.debug("%s %s: %d after %.3f s", method, url, reply.status_code, time.monotonic() - start)
            return reply

        def attempt() -> httpx.Response:
            reply = send(token := self.target.current_token())
            command = self.target.token_command
            if command and reply.status_code == 401:
                is_login = isinstance(failures.from_reply(reply, self.target, []), failures.LoginError)
                if is_login and (renewed := command.token(refused=token)) != token:
                    return send(renewed)
            return reply

        return self._with_retries(attempt, expected)

    def _with_retries(self, attempt: Callable[[], httpx.Response], expected: int | None) -> httpx.Response:
        pauses = list(_BACKOFF_SECONDS)
        while True:
            try:
                reply = attempt()
            except httpx.InvalidURL:
                raise UsageError("The management URL has characters that no URL has.") from None
            except httpx.HTTPError as error:
                failure = failures.from_transport(error, self.target)
                # A wrong address should fail at once, and a stall should not be sat out five times.
                is_wrong_address = isinstance(error, httpx.ConnectError) and not self._has_answered
                if not pauses or is_wrong_address or not isinstance(failure, failures.UnreachableError):
                    raise failure from None
                _pause(pauses.pop(0), type(error).__name__)
                if isinstance(error, httpx.TimeoutException):
                    pauses.clear()
                continue
            if not pauses or reply.status_code == expected or reply.status_code not in _PASSING_STATUSES:
                return reply
            asked = reply.headers.get("Retry-After", "")
            least = min(int(asked), _LONGEST_RETRY_AFTER) if asked.isdecimal() else 0
            _pause(max(pauses.pop(0), least), f"HTTP {reply.status_code}")
