"""`errors list|show|export|replay|discard`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TextIO

import typer

from rabbit_setup._errors.options import Limit, ParkedOptions, WorkQueue
from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.text import counted
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import MessageHazard, TextOrJson, Yes
from rabbit_setup._terminal.output import EXIT_FAILED, EXIT_PARTLY_APPLIED, confirm, print_json, say

if TYPE_CHECKING:
    from rabbit_setup._errors.browse import Coverage
    from rabbit_setup._errors.parked import Parked
    from rabbit_setup._errors.settle import QueueOutcome, SettleRequest
    from rabbit_setup._errors.sources import ParkingQueue

DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what it would take, and change nothing.")]
AnyQueue = Annotated[
    bool, typer.Option("--any-queue", help="Go ahead although nothing shows that --queue holds dead letters.")
]
Allow = Annotated[
    list[MessageHazard] | None,
    typer.Option(
        help=(
            "Go ahead although a TTL, a limit or a low delivery limit could drop messages, "
            "or a copy alter them."
        )
    ),
]

command = typer.Typer(
    help="""Inspect, replay or discard messages that have failed.

    A message that fails its last attempt is parked: it waits in an error queue until you deal with it.

    Example: rabbit-setup errors list  # See what has failed, and why

    Example: rabbit-setup errors replay --queue thumbnails  # Try those messages again
    """
)


@command.command("list")
def list_(
    parked: ParkedOptions,
    files: FileOptions,
    broker: BrokerOptions,
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="Count by cause, type, routing-key, exception-text, hour, day or header:NAME.",
        ),
    ] = None,
    output_format: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--format", help="The form of the output.")
    ] = "text",
    work_queue: WorkQueue = False,
    any_queue: AnyQueue = False,
) -> int:
    """Count parked messages by queue, cause and type, with the oldest age.

    Example: rabbit-setup errors list --newer-than 7d --format markdown
    """
    from rabbit_setup._errors.browse import browse
    from rabbit_setup._errors.output import summary_json, summary_markdown, summary_text
    from rabbit_setup._errors.summary import Summary

    selection, summary = parked.selection(), Summary(group_by or ())
    with _to_look_at(parked, files, broker, work_queue, any_queue) as sources:
        coverages = browse(sources, selection, summary.add)
    if output_format == "json":
        print_json(summary_json(summary, coverages, selection.now))
    else:
        print(
            (summary_text if output_format == "text" else summary_markdown)(summary, coverages, selection.now)
        )
    return _exit_code(coverages)


@command.command()
def show(
    parked: ParkedOptions,
    files: FileOptions,
    broker: BrokerOptions,
    limit: Limit = 10,
    work_queue: WorkQueue = False,
    any_queue: AnyQueue = False,
    output_format: TextOrJson = "text",
) -> int:
    """Show messages with their cause, history, headers and body. It removes nothing.

    Example: rabbit-setup errors show --queue thumbnails --exception TimeoutError --limit 3
    """
    from rabbit_setup._errors.browse import browse
    from rabbit_setup._errors.output import caveats, coverage_json
    from rabbit_setup._errors.show import message_json, message_text

    # Printed afterwards: a pager would keep the messages from everyone else for as long as it stays open.
    found: list[tuple[ParkingQueue, Parked]] = []
    selection = parked.selection()
    with _to_look_at(parked, files, broker, work_queue, any_queue) as sources:
        coverages = browse(sources, selection, lambda *entry: found.append(entry), limit)
    if output_format == "json":
        print_json(
            {
                "messages": [message_json(*entry) for entry in found],
                "queues": list(map(coverage_json, coverages)),
            }
        )
    else:
        for entry in found:
            print(message_text(*entry, selection.now), end="\n\n")
        total = counted(sum(coverage.total or 0 for coverage in coverages), "parked message")
        print("\n".join([f"Showed {len(found):,} of {total}.", *caveats(coverages)]))
    return _exit_code(coverages)


@command.command()
def export(
    parked: ParkedOptions,
    files: FileOptions,
    broker: BrokerOptions,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here. It must not exist.")
    ] = None,
    limit: Limit = None,
    work_queue: WorkQueue = False,
    any_queue: AnyQueue = False,
) -> int:
    """Write messages as JSON Lines, bodies included. It removes nothing, and exits 3 if it is partial.

    Example: rabbit-setup errors export --queue thumbnails -o thumbnails.jsonl
    """
    from rabbit_setup._errors.browse import browse
    from rabbit_setup._errors.export_record import EXPORT_FORMAT, record
    from rabbit_setup._errors.output import caveats

    def write(source: "ParkingQueue", message: "Parked") -> None:
        file.write(json.dumps({"format": EXPORT_FORMAT, **record(source, message)}) + "\n")

    selection = parked.selection()
    with _to_look_at(parked, files, broker, work_queue, any_queue) as sources, _destination(output) as file:
        coverages = browse(sources, selection, write, limit)
        exported = sum(coverage.matched for coverage in coverages)
        if not exported and _exit_code(coverages):
            raise RabbitSetupError("\n".join(caveats(coverages)))
    say("\n".join([f"Exported {counted(exported, 'message')}.", *caveats(coverages)]))
    return EXIT_PARTLY_APPLIED if caveats(coverages) else 0


@command.command()
def replay(
    parked: ParkedOptions,
    files: FileOptions,
    broker: BrokerOptions,
    limit: Limit = None,
    rate: Annotated[
        float | None, typer.Option(metavar="N", min=0.1, max=1e6, help="Messages a second.")
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="QUEUE", help="Send the messages to this queue, wherever they failed."),
    ] = None,
    from_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Send the messages of this export, with your edits.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    any_queue: AnyQueue = False,
    allow: Allow = None,
    output_format: TextOrJson = "text",
) -> int:
    """Return messages to the queue that failed them, for a new round of attempts. It asks on a terminal.

    Example: rabbit-setup errors replay --queue thumbnails --exception TimeoutError --rate 50
    """
    from rabbit_setup._errors.settle import SettleRequest

    request = SettleRequest("replay", parked.selection(), limit, rate, to, any_queue, allowed=allow or ())
    asks = not yes and sys.stdin.isatty()
    if from_file:
        from rabbit_setup._errors.replay_file_command import replay_file

        return replay_file(
            from_file,
            request,
            parked.queue,
            files,
            broker,
            dry_run=dry_run,
            asks=asks,
            output_format=output_format,
        )
    if to is not None and parked.queue is None:
        raise UsageError("--to needs --queue, the queue that holds the messages.")
    with parked.sources(files, broker) as sources:
        outcomes = _settle(sources, request, dry_run, asks)
    return _report(outcomes, request, dry_run, output_format)


@command.command()
def discard(
    parked: ParkedOptions,
    files: FileOptions,
    broker: BrokerOptions,
    limit: Limit = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    any_queue: AnyQueue = False,
    allow: Allow = None,
    output_format: TextOrJson = "text",
) -> int:
    """Delete messages for good. It asks on a terminal, and needs --yes elsewhere.

    Example: rabbit-setup errors discard --queue thumbnails --older-than 30d
    """
    from rabbit_setup._errors.settle import SettleRequest

    if not (yes or dry_run or sys.stdin.isatty()):
        raise RabbitSetupError(
            "Nothing was discarded: there is no terminal to ask on. Add --yes, or --dry-run."
        )
    request = SettleRequest("discard", parked.selection(), limit, any_queue=any_queue, allowed=allow or ())
    with parked.sources(files, broker) as sources:
        outcomes = _settle(sources, request, dry_run, asks=not yes)
    return _report(outcomes, request, dry_run, output_format)


@contextmanager
def _to_look_at(
    parked: ParkedOptions, files: FileOptions, broker: BrokerOptions, is_work: bool, any_queue: bool
) -> "Iterator[list[ParkingQueue]]":
    from rabbit_setup._errors.work_queue_guard import require_consent_to_look

    with parked.sources(files, broker, is_work=is_work) as sources:
        for source in () if any_queue else sources:
            require_consent_to_look(source)
        yield sources


def _exit_code(coverages: "Sequence[Coverage]") -> int:
    return EXIT_FAILED if any(coverage.failure for coverage in coverages) else 0


def _destination(path: Path | None) -> AbstractContextManager[TextIO]:
    from rabbit_setup._errors.export_file import new_file

    return nullcontext(sys.stdout) if path is None or str(path) == "-" else new_file(path)


def _settle(
    sources: "list[ParkingQueue]", request: "SettleRequest", dry_run: bool, asks: bool
) -> "list[QueueOutcome]":
    from rabbit_setup._errors.output import outcomes_text
    from rabbit_setup._errors.settle import settle
    from rabbit_setup._errors.work_queue_guard import require_dead_letters
    from rabbit_setup._terminal.progress import progress_bar

    for source in sources:
        require_dead_letters(source, request)
    if dry_run or asks:
        preview = list(settle(sources, request, is_preview=True))
        if dry_run or not any(outcome.taken or outcome.is_partial for outcome in preview):
            return preview
        say(outcomes_text(preview, f"Would {request.action}"))
        if not confirm(f"{request.action.title()} them?"):
            raise typer.Abort
        shown = {o.source.key: o.total or 0 for o in preview if not o.failure and (o.taken or o.is_partial)}
        sources, request = (
            [source for source in sources if source.key in shown],
            replace(request, previewed=shown),
        )
    with progress_bar() as report:
        return list(settle(sources, replace(request, on_progress=report)))


def _report(
    outcomes: "list[QueueOutcome]", request: "SettleRequest", dry_run: bool, output_format: str
) -> int:
    from rabbit_setup._errors.output import outcome_json, outcomes_text

    if output_format == "json":
        print_json(
            {"action": request.action, "dry_run": dry_run, "queues": list(map(outcome_json, outcomes))}
        )
    else:
        print(
            outcomes_text(outcomes, f"Would {request.action}" if dry_run else f"{request.action.title()}ed")
        )
    if not any(outcome.failure or outcome.stranded or outcome.spared for outcome in outcomes):
        return 0
    has_written = not dry_run and any(outcome.taken or outcome.rotated for outcome in outcomes)
    return EXIT_PARTLY_APPLIED if has_written else EXIT_FAILED
