"""Each message's effect on a database exactly once.

The logic is written once, as coroutines that await a driver's result only if it is awaitable. With a plain
driver they never pause, so they can be run without an event loop.
"""

import asyncio
import hashlib
import inspect
import os
import re
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

from rabbit_setup._library.errors import AlreadyHandled, NeedsLoop, Park, Stop
from rabbit_setup._library.message import Message
from rabbit_setup._model.errors import UsageError

_TABLE_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)?", re.ASCII)


class Idempotent:
    """A processor that records the message's key in the transaction of the handler's own writes.

    `connect` gives a DB-API connection, or for AsyncWorker an async one. The handler writes through
    `connection` and does not commit. A message whose key is already there is acked without the handler.
    `key` defaults to the message's type and id, and counts within one queue. Create the table yourself:

        CREATE TABLE rabbit_setup_handled (
            message_key CHAR(64) PRIMARY KEY, handled_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP)
    """

    def __init__(
        self,
        connect: Callable[[], Any],
        *,
        key: Callable[[Message], str | int | None] | None = None,
        table: str = "rabbit_setup_handled",
    ) -> None:
        if not _TABLE_NAME.fullmatch(table):
            raise UsageError("table must be a plain SQL name, with or without its schema.")
        self._connect = connect
        self._key = key
        self._table = table
        self._is_proved_transactional = False
        self._one_task_at_a_time = asyncio.Lock()
        self._current: ContextVar[Any] = ContextVar("connection")

    @property
    def connection(self) -> Any:
        """The connection of the message that this thread or task is handling."""
        try:
            return self._current.get()
        except LookupError:
            raise Stop(
                "There is no transaction here. Add the Idempotent to the worker's processors."
            ) from None

    def __call__(self, message: Message) -> "_EitherWay":
        return _EitherWay(lambda in_loop: self._transaction(message, in_loop))

    @asynccontextmanager
    async def _transaction(self, message: Message, in_loop: bool) -> AsyncIterator[None]:
        key = self._key(message) if self._key else message.id
        if key is None or key == "":
            raise Park("The message has no id or key, so a duplicate of it could not be recognised.")
        async with AsyncExitStack() as stack:
            connection = self._connect()
            if inspect.isawaitable(connection):
                if not in_loop:
                    if inspect.iscoroutine(connection):
                        connection.close()
                    raise NeedsLoop("An async database connection needs AsyncWorker.")
                connection = await connection
            stack.push_async_callback(_discard, connection)
            if in_loop and not inspect.iscoroutinefunction(connection.commit):
                # Waiting for another task's row lock, a plain driver would block the loop for good.
                await stack.enter_async_context(self._one_task_at_a_time)
                stack.push_async_callback(_roll_back, connection)
            await self._prove_transactional(connection)
            plain = _digest(message.queue, key)
            digest = plain if self._key else _digest(plain, f"type\0{message.type or ''}")
            await self._record(connection, digest)
            if digest != plain and await self._has(connection, plain):  # 0.2 stored ids with no type
                raise AlreadyHandled("its id is already recorded")
            stack.callback(self._current.reset, self._current.set(connection))
            yield
            # After an error that the handler caught, a commit may roll back and still report success.
            if not await self._has(connection, digest):
                raise Park("The transaction was rolled back while the handler ran, so its writes are gone.")
            await _result(connection.commit())

    async def _record(self, connection: Any, digest: str) -> None:
        try:
            await self._insert(connection, digest)
        except Exception:
            # Drivers name their errors differently, and other constraints raise the same one. So look.
            is_duplicate = False
            with suppress(Exception):
                is_duplicate = await self._is_committed(connection, digest)
            if is_duplicate:
                raise AlreadyHandled("its key is already recorded") from None
            raise

    async def _prove_transactional(self, connection: Any) -> None:
        """With autocommit, a key would outlive its handler's failure, and the retry would be dropped."""
        if self._is_proved_transactional:
            return
        digest = os.urandom(32).hex()
        await self._insert(connection, digest)
        if await self._is_committed(connection, digest):
            await _execute(connection, f"DELETE FROM {self._table} WHERE message_key = '{digest}'")
            raise Stop("The database connection does not roll back. Idempotent needs autocommit off.")
        await _result(connection.rollback())
        self._is_proved_transactional = True

    # A digest is hex digits, so it can stand in the statement, and no driver's placeholder style matters.

    async def _insert(self, connection: Any, digest: str) -> None:
        await _execute(connection, f"INSERT INTO {self._table} (message_key) VALUES ('{digest}')")

    async def _is_committed(self, connection: Any, digest: str) -> bool:
        await _result(connection.rollback())
        return await self._has(connection, digest)

    async def _has(self, connection: Any, digest: str) -> bool:
        cursor = await _execute(connection, f"SELECT 1 FROM {self._table} WHERE message_key = '{digest}'")
        return bool(await _result(cursor.fetchall()))


class _EitherWay:
    """An async context manager that also serves a plain `with`, provided that it never pauses."""

    def __init__(self, make: Callable[[bool], Any]) -> None:
        self._make = make

    async def __aenter__(self) -> None:
        self._context = self._make(True)
        await self._context.__aenter__()

    async def __aexit__(self, *error: Any) -> None:
        await self._context.__aexit__(*error)

    def __enter__(self) -> None:
        self._context = self._make(False)
        _run_without_pausing(self._context.__aenter__())

    def __exit__(self, *error: Any) -> None:
        _run_without_pausing(self._context.__aexit__(*error))


def _run_without_pausing(coroutine: Coroutine[Any, Any, Any]) -> None:
    with suppress(StopIteration):
        coroutine.send(None)
        raise Stop("An async database connection needs AsyncWorker.")


def _digest(queue: str, key: str | int) -> str:
    return hashlib.sha256(f"{queue}\0{key}".encode(errors="surrogatepass")).hexdigest()


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def _execute(connection: Any, statement: str) -> Any:
    cursor = await _result(connection.cursor())
    await _result(cursor.execute(statement))
    return cursor


async def _roll_back(connection: Any) -> None:
    with suppress(Exception):  # a broken connection commits nothing, and must not hide the first error
        await _result(connection.rollback())


async def _discard(connection: Any) -> None:
    await _roll_back(connection)
    with suppress(Exception):
        await _result(connection.close())
