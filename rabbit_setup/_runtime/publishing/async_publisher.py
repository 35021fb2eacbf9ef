"""The publisher for asyncio."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar, Unpack

from rabbit_setup._runtime.events import Event
from rabbit_setup._runtime.publishing.drafts import MessageOptions
from rabbit_setup._runtime.publishing.publisher import Publisher
from rabbit_setup._runtime.publishing.reports import Outage, Receipt
from rabbit_setup._runtime.publishing.settings import PublisherOptions

T = TypeVar("T")

_CALLS_AT_ONCE = 64


class AsyncPublisher:
    """`Publisher`, with calls to await. `on_fallback` may be a coroutine function.

    Calls wait for brokers and the disk on threads of their own, so an outage holds up neither the loop
    nor its default executor. A call that is cancelled may still publish.
    """

    def __init__(self, urls: str | Sequence[str], **options: Unpack[PublisherOptions]) -> None:
        self._on_fallback = options.get("on_fallback")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process id, since a fork keeps no threads
        if self._on_fallback:
            options["on_fallback"] = self._give_notice
        self._publisher = Publisher(urls, **options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def publish(
        self, exchange: str, routing_key: str, body: object, **options: Unpack[MessageOptions]
    ) -> Receipt:
        return await self._call(lambda: self._publisher.publish(exchange, routing_key, body, **options))

    async def publish_many(
        self, exchange: str, routing_key: str, bodies: Iterable[object], **options: Unpack[MessageOptions]
    ) -> list[Receipt]:
        return await self._call(
            lambda: self._publisher.publish_many(exchange, routing_key, bodies, **options)
        )

    async def send(self, event: Event, **options: Unpack[MessageOptions]) -> Receipt:
        return await self._call(lambda: self._publisher.send(event, **options))

    async def drain(self) -> int:
        return await self._call(self._publisher.drain)

    async def close(self) -> None:
        """Calls that are under way finish first."""
        if pool := self._pools.pop(os.getpid(), None):
            await asyncio.to_thread(pool.shutdown)
        await asyncio.to_thread(self._publisher.close)

    async def _call(self, function: Callable[[], T]) -> T:
        self._loop = asyncio.get_running_loop()
        process = os.getpid()
        if process not in self._pools:
            self._pools[process] = ThreadPoolExecutor(_CALLS_AT_ONCE, "publisher")
        return await self._loop.run_in_executor(self._pools[process], function)

    def _give_notice(self, outage: Outage) -> None:
        assert self._on_fallback
        result = self._on_fallback(outage)
        if inspect.isawaitable(result):
            assert self._loop, "an outage begins with a call"
            asyncio.run_coroutine_threadsafe(_awaited(result), self._loop).result()


async def _awaited(awaitable: Awaitable[object]) -> None:
    await awaitable
