"""The options that every `errors` command takes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import pairs, seconds

if TYPE_CHECKING:
    from rabbit_setup._errors.message_filter import MessageFilter
    from rabbit_setup._errors.sources import ParkingQueue

WorkQueue = Annotated[
    bool,
    typer.Option("--work-queue", help="Look at --queue itself, although that marks messages as redelivered."),
]
Limit = Annotated[int | None, typer.Option(metavar="N", min=1, help="At most this many, from the head.")]


def _option(flag: str, metavar: str, help: str) -> object:
    return typer.Option(flag, metavar=metavar, help=help)


@dataclass(frozen=True)
class ParkedOptions:
    queue: Annotated[
        str | None,
        _option("--queue", "NAME", "A work queue, its error queue, unroutable, or a dead-letter queue."),
    ] = None
    exceptions: Annotated[
        list[str] | None,
        _option("--exception", "TYPE", "Only this exception, or death reason. Takes * and ?."),
    ] = None
    types: Annotated[
        list[str] | None, _option("--type", "TYPE", "Only this message type. Takes * and ?.")
    ] = None
    routing_keys: Annotated[
        list[str] | None, _option("--routing-key", "KEY", "Only this original routing key. Takes * and ?.")
    ] = None
    ids: Annotated[list[str] | None, _option("--id", "ID", "Only this message id.")] = None
    correlation_ids: Annotated[
        list[str] | None, _option("--correlation-id", "ID", "Only this correlation id.")
    ] = None
    headers: Annotated[
        list[str] | None, _option("--header", "KEY=VALUE", "Only if a header has this value.")
    ] = None
    bodies: Annotated[list[str] | None, _option("--body", "TEXT", "Only if the body holds this text.")] = None
    older_than: Annotated[
        str | None, _option("--older-than", "DURATION", "Only if parked this long ago.")
    ] = None
    newer_than: Annotated[str | None, _option("--newer-than", "DURATION", "Only if parked since then.")] = (
        None
    )

    def selection(self) -> "MessageFilter":
        from rabbit_setup._errors.message_filter import MessageFilter

        headers: dict[str, list[str]] = {}
        for item in self.headers or ():
            ((name, value),) = pairs([item], "--header").items()
            headers.setdefault(name, []).append(value)
        # An unset shell variable would otherwise have a discard take everything.
        if "" in (self.bodies or ()):
            raise UsageError("--body needs some text.")
        return MessageFilter(
            causes=self.exceptions or (),
            types=self.types or (),
            routing_keys=self.routing_keys or (),
            ids=self.ids or (),
            correlation_ids=self.correlation_ids or (),
            headers=headers,
            bodies=tuple(map(os.fsencode, self.bodies or ())),
            older_than=None if self.older_than is None else seconds(self.older_than, "--older-than"),
            newer_than=None if self.newer_than is None else seconds(self.newer_than, "--newer-than"),
        )

    @contextmanager
    def sources(
        self, files: FileOptions, broker: BrokerOptions, *, is_work: bool = False
    ) -> "Iterator[list[ParkingQueue]]":
        from rabbit_setup._errors.sources import find_sources

        if is_work and self.queue is None:
            raise UsageError("--work-queue needs --queue.")
        declared = files.load_if_any()
        with broker.sessions(declared.connections if declared else None) as sessions:
            sources = find_sources(sessions, declared, files.vhost, self.queue, is_work=is_work)
            if not sources:
                where = "The files have" if declared else "This vhost has"
                raise RabbitSetupError(
                    f"{where} no error queue. Name a dead-letter queue with --queue, and its --vhost."
                )
            yield sources
