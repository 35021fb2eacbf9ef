"""A connection with an I/O thread of its own, so that heartbeats go on whatever its users are doing."""

import logging
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

from pika import exceptions
from pika.adapters.utils.connection_workflow import AMQPConnectorStackTimeout

from rabbit_setup._amqp.endpoint import Endpoint, RenewedUrl
from rabbit_setup._amqp.errors import LoginRefusedError, UnavailableError
from rabbit_setup._amqp.io_thread import IoThread
from rabbit_setup._amqp.transport import Loop, Transport
from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.text import printable

_log = logging.getLogger(__name__)

_TOKEN_GLANCE_SECONDS = 0.5
T = TypeVar("T")

_GLANCE_SECONDS = 0.1
_LOGIN_REFUSAL_CODES = (403, 530)


class Connection:
    """Open once constructed, and never reopened. Any thread may use it.

    `timeout` is the deadline for opening, for closing and for each answer. Missing it ends the connection.
    """

    transport: Transport

    def __init__(self, endpoint: Endpoint, *, name: str = "rabbit-setup", timeout: float = 30) -> None:
        _log.debug("AMQP connection to %s: opening", endpoint)
        self.endpoint = endpoint
        self.name = name
        self.timeout = timeout
        self.server_properties: dict[str, Any] = {}
        """Such as `cluster_name` and `version`."""
        self.frame_max = 0
        self.alarm: str | None = None
        """Why the broker has stopped reading from this connection, while it has."""
        self._failure: str | None = None
        self._error_class = UnavailableError
        self._lock = threading.Lock()
        self._promises: set[Future[Any]] = set()
        try:
            self._loop = Loop()
        except OSError as error:  # out of file descriptors
            self._failure = _explain(error, timeout)
            raise self.error() from None
        opened: Future[None] = self.promise()
        self._thread = IoThread(target=self._run, args=[opened], name=f"{name} I/O", daemon=True)
        self._thread.start()
        try:
            self.wait(opened)
        except BaseException:
            self.abort("opening was interrupted")
            raise
        if endpoint.renewed_url:
            _keep_logged_in(self, endpoint.renewed_url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return self._failure is None

    def error(self) -> UnavailableError:
        return self._error_class(f"AMQP connection to {self.endpoint}: {self._failure or 'it is closing'}")

    def close(self) -> None:
        """Close politely if the broker lets us. Whatever is unacknowledged returns to its queue."""
        if self.is_open and not self.alarm:
            self.call_soon(self.transport.close)
            self._thread.join(self.timeout)
        self.abort("it was closed")

    def abort(self, reason: str) -> None:
        """End at once, and fail everything that is waiting."""
        self._fail(reason)
        with self._lock:
            if self._thread.is_alive():
                self._loop.add_callback_threadsafe(lambda: self.transport.abort(self.error()))

    def call_soon(self, task: Callable[[], object]) -> None:
        """Run the task on the I/O thread, unless the connection ends first."""

        def run() -> None:
            if self.is_open and self.transport.is_open:
                task()

        with self._lock:
            if self.is_open:
                self._loop.add_callback_threadsafe(run)

    def call_now(self, task: Callable[[], object]) -> None:
        """As `call_soon`, but on this thread if the I/O thread is idle, which saves the time to wake it."""
        if not self._loop.turn.acquire(blocking=False):
            return self.call_soon(task)
        try:
            if self._loop.has_tasks or not (self.is_open and self.transport.is_open):
                return self.call_soon(task)
            task()
            if self.transport.has_unsent:
                self.call_soon(lambda: None)  # wakes it
        except BaseException:  # such as Ctrl-C; half a frame may have left
            self.abort("a write was interrupted")
            raise
        finally:
            self._loop.turn.release()

    def promise(self) -> Future[Any]:
        """A future for `keep` to complete. It fails with UnavailableError if the connection ends first."""
        future: Future[Any] = Future()
        with self._lock:
            if self.is_open:
                self._promises.add(future)
                return future
        future.set_exception(self.error())
        return future

    def keep(self, promise: Future[T], result: T | Exception) -> None:
        with self._lock:
            if promise not in self._promises:
                return
            self._promises.remove(promise)
        if isinstance(result, Exception):
            promise.set_exception(result)
        else:
            promise.set_result(result)

    def wait(self, promise: Future[T], timeout: float | None = None) -> T:
        try:
            return promise.result(self.timeout if timeout is None else timeout)
        except TimeoutError:
            silence = f"no answer within {self.timeout:g} s"
            self.abort(f"blocked by an alarm ({self.alarm})" if self.alarm else silence)
            raise self.error() from None

    def outlast_alarm(self, promise: Future[Any], keep_waiting: Callable[[], bool]) -> None:
        """Give the promise its usual time, not counting the time that an alarm lasts."""
        deadline = time.monotonic() + self.timeout
        while not wait([promise], _GLANCE_SECONDS).done and time.monotonic() < deadline:
            if self.alarm:
                if not keep_waiting():
                    return
                deadline = time.monotonic() + self.timeout

    def _fail_with(self, error: BaseException) -> None:
        cause = _root_cause(error)
        is_refusal = (
            isinstance(cause, exceptions.ConnectionClosed) and cause.reply_code in _LOGIN_REFUSAL_CODES
        )
        self._fail(_explain(cause, self.timeout), LoginRefusedError if is_refusal else UnavailableError)

    def _fail(self, reason: str, error_class: type[UnavailableError] = UnavailableError) -> None:
        with self._lock:
            if self._failure is None:
                self._error_class, self._failure = error_class, reason
            broken, self._promises = self._promises, set()
        for promise in broken:
            promise.set_exception(self.error())

    def _run(self, opened: Future[None]) -> None:
        def on_open(_: object) -> None:
            self.server_properties = dict(self.transport.server_properties or {})
            self.frame_max = self.transport.params.frame_max
            self.transport.add_on_connection_blocked_callback(self._on_alarm)
            self.transport.add_on_connection_unblocked_callback(self._on_alarm)
            self._watch_for_standstill(time.monotonic())
            self.keep(opened, None)

        def on_end(_: object, error: BaseException) -> None:
            self._fail_with(error)
            _log.debug("%s", self.error())
            self._loop.stop()

        try:
            parameters = self.endpoint.parameters(self.name, self.timeout)
            self.transport = Transport(parameters, on_open, on_end, on_end, custom_ioloop=self._loop)
            self._loop.start()
        except Exception as error:
            # The socket must not outlive its thread: the broker would hold our unacknowledged messages.
            self._fail_with(error)
            with suppress(Exception):
                with self._loop.turn:
                    self.transport.abort(error)
                self._loop.process_timeouts()
        finally:
            with self._lock:
                self._loop.close()

    def _watch_for_standstill(self, due: float) -> None:
        """Nothing else tells why the broker drops a process that could send no heartbeats."""
        now, heartbeat = time.monotonic(), self.transport.params.heartbeat
        if isinstance(heartbeat, int) and 0 < heartbeat < now - due:
            _log.warning(
                "This process stood still for %.0f s, longer than the heartbeat of %d s, so %s may drop it. "
                "Code that holds Python's interpreter lock does that: run it in another process, or raise "
                "?heartbeat= in the URL.",
                *(now - due, heartbeat, self.endpoint),
            )
        self._loop.call_later(1, lambda: self._watch_for_standstill(now + 1))

    def _on_alarm(self, _: object, frame: Any) -> None:
        self.alarm = getattr(frame.method, "reason", None)
        _log.debug("AMQP connection to %s: blocked by %s", self.endpoint, printable(self.alarm or "nothing"))


def _keep_logged_in(connection: Connection, url: RenewedUrl) -> None:
    """On a thread of its own, since a new token can take longer to get than a heartbeat may wait."""

    def renew() -> None:
        sent = getattr(connection.transport.params.credentials, "password", "")
        while connection.is_open:
            # If no token is to be had, the broker ends the connection, and its user hears of that.
            with suppress(RabbitSetupError):
                if (token := unquote(urlsplit(url()).password or "")) != sent:
                    _log.debug("AMQP connection to %s: sending a new token", connection.endpoint)
                    connection.call_soon(partial(connection.transport.update_secret, token, "renewed"))
                    sent = token
            time.sleep(_TOKEN_GLANCE_SECONDS)

    threading.Thread(target=renew, name=f"{connection.name} token", daemon=True).start()


def _root_cause(error: BaseException) -> BaseException:
    """pika wraps it in several layers."""
    while isinstance(inner := _wrapped(error), BaseException):
        if isinstance(error, exceptions.IncompatibleProtocolError):
            break
        error = inner
    return error


def _explain(error: BaseException, timeout: float) -> str:
    match error:
        case exceptions.ConnectionClosedByClient():
            return "it was closed"
        case exceptions.ConnectionClosed(reply_code=541):
            return (
                f"the broker answered 541 {printable(str(error.reply_text))}. Its log says why. "
                "One cause is an AMQP 1.0 message with a UUID as an application property, "
                "which RabbitMQ 4.2 cannot convert. That message stays in its queue: "
                "take it out with an AMQP 1.0 client"
            )
        case exceptions.ConnectionClosed():
            return f"the broker answered {error.reply_code} {printable(str(error.reply_text))}"
        # pika's own timer ends a handshake by closing the connection, which it reports as an abort.
        case TimeoutError() | AMQPConnectorStackTimeout() | exceptions.ConnectionOpenAborted():
            return f"no answer within {timeout:g} s"
        case exceptions.AMQPHeartbeatTimeout():
            return "the broker's heartbeats stopped"
        case exceptions.AuthenticationError():
            return "the broker does not offer this way to log in; put a user and password in the URL"
        case exceptions.IncompatibleProtocolError() | exceptions.FrameTooLargeError():
            return (
                "it hung up, or its answer is not AMQP; check the port, amqp:// against amqps://, any client "
                "certificate, and that a load balancer there has a broker behind it"
            )
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted ({error.verify_message})"
        case ssl.SSLError():
            return f"TLS failed ({error.reason or error}); check the port and the client certificate"
        case UsageError():
            return str(error)
        case OSError():
            return str(error.strerror or error)
        case exceptions.StreamLostError():
            return "the other side closed it"
    return printable(repr(error))


def _wrapped(error: BaseException) -> object:
    attempts = getattr(error, "exceptions", None)
    if attempts:
        return attempts[-1]
    return getattr(error, "exception", None) or error.__cause__ or next(iter(error.args), None)
