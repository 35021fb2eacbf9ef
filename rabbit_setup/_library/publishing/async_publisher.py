"""The publisher for asyncio."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Self, TypeVar, Unpack

from rabbit_setup._amqp.endpoint import Urls
from rabbit_setup._amqp.messages import Outgoing
from rabbit_setup._library.errors import PublishError, PublishResult
from rabbit_setup._library.events import Event
from rabbit_setup._library.publishing.builder import (
    MessageBuilder,
    MessageOptions,
    Publication,
    event_arguments,
)
from rabbit_setup._library.publishing.publisher import Publisher
from rabbit_setup._library.publishing.settings import PublisherOptions
from rabbit_setup._library.reports import Health, Outage, Receipt

T = TypeVar("T")
_GroupKey = tuple[asyncio.AbstractEventLoop, str]

_CALLS_AT_ONCE = 64


class AsyncPublisher:
    """`Publisher`, with calls to await. `on_fallback` may be a coroutine function.

    Calls wait for brokers and the disk on threads of their own, so an outage holds up neither the loop
    nor its default executor. A call that is cancelled may still publish.
    """

    def __init__(self, urls: Urls, **options: Unpack[PublisherOptions]) -> None:
        self._on_fallback = options.get("on_fallback")
        self._groups: dict[_GroupKey, tuple[list[Outgoing], asyncio.Task[list[PublishResult]]]] = {}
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
        message = self._publisher._message(MessageBuilder(exchange, routing_key, options), body)
        # Tasks that publish in the same turn of the loop share one trip to a thread, and keep their order.
        key = asyncio.get_running_loop(), message.exchange
        if key not in self._groups:
            self._groups[key] = [], asyncio.create_task(self._send_group(key))
        messages, results = self._groups[key]
        place = len(messages)
        messages.append(message)
        result = (await asyncio.shield(results))[place]
        if isinstance(result, PublishError):
            raise result
        return result

    async def publish_many(
        self, exchange: str, routing_key: str, bodies: Iterable[object], **options: Unpack[MessageOptions]
    ) -> list[Receipt]:
        return await self._call(
            lambda: self._publisher.publish_many(exchange, routing_key, bodies, **options)
        )

    async def publish_batch(self, publications: Iterable[Publication]) -> list[Receipt]:
        return await self._call(lambda: self._publisher.publish_batch(publications))

    async def send(
        self, event: Event, *, routing_key: str | None = None, **options: Unpack[MessageOptions]
    ) -> Receipt:
        exchange, routing_key, body, options = event_arguments(event, routing_key, options)
        return await self.publish(exchange, routing_key, body, **options)

    async def health(self) -> Health:
        # Not on our own threads: in an outage, which is when it matters, they may all be waiting.
        return await asyncio.to_thread(self._publisher.health)

    async def drain(self) -> int:
        return await self._call(self._publisher.drain)

    async def close(self) -> None:
        """Calls that are under way finish first."""
        await asyncio.sleep(0)  # lets a group that is gathering start
        if pool := self._pools.pop(os.getpid(), None):
            await asyncio.to_thread(pool.shutdown)
        await asyncio.to_thread(self._publisher.close)

    async def _send_group(self, key: _GroupKey) -> list[PublishResult]:
        messages, _ = self._groups.pop(key)
        return await self._call(lambda: list(self._publisher._pipeline(messages)))

    def _call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        self._loop = asyncio.get_running_loop()
        process = os.getpid()
        if process not in self._pools:
            self._pools[process] = ThreadPoolExecutor(_CALLS_AT_ONCE, "publisher")
        return self._loop.run_in_executor(self._pools[process], copy_context().run, function)

    def _give_notice(self, outage: Outage) -> None:
        assert self._on_fallback
        result = self._on_fallback(outage)
        if inspect.isawaitable(result):
            assert self._loop, "an outage begins with a call"
            asyncio.run_coroutine_threadsafe(_awaited(result), self._loop).result()


async def _awaited(awaitable: Awaitable[object]) -> None:
    await awaitable
