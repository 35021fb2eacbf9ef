"""`spool list|drain|discard|salvage`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rabbit_setup._library.commands.options import AmqpOptions
from rabbit_setup._model.errors import RabbitSetupError
from rabbit_setup._model.text import counted, listed, printable, quoted
from rabbit_setup._terminal.options import TextOrJson
from rabbit_setup._terminal.output import EXIT_FAILED, EXIT_PARTLY_APPLIED, print_json, say

if TYPE_CHECKING:
    from rabbit_setup._library.publishing.spool import Spool, SpoolEntry

command = typer.Typer(
    help="""Inspect or send the messages that a publisher has kept on disk.

    A spool is the folder in which a publisher keeps messages while no broker takes them. One that a broker
    then refuses is set aside: it stays there until you retry or discard it.

    Example: rabbit-setup spool list spool/
    """
)

Folder = Annotated[Path, typer.Argument(help="The folder that the publisher has as its spool.")]


@command.command("list")
def list_entries(folder: Folder, output_format: TextOrJson = "text") -> None:
    """Show what waits in the spool, and what a broker refused.

    Example: rabbit-setup spool list spool/ --format json
    """
    spool = _existing(folder)
    depth = spool.depth()
    damaged = _report_damage(spool)
    if output_format == "json":
        print_json({**depth._asdict(), "entries": list(map(_row, spool.entries())), "damaged": damaged})
        return
    for row in map(_row, spool.entries()):
        vhost, exchange, key = (quoted(row[part]) for part in ("vhost", "exchange", "routing_key"))
        place = f"vhost {vhost}, exchange {exchange}, routing key {key}"
        print(f"{row['entry']:>6}  {row['published']}  {place}, {counted(row['bytes'], 'byte')}")
        if row["refusal"]:
            print(f"        set aside: {printable(row['refusal'])}")
    print(f"{depth.waiting:,} waiting, {depth.set_aside:,} set aside.")


@command.command()
def drain(
    folder: Folder,
    broker: AmqpOptions,
    retry_refused: Annotated[
        bool, typer.Option("--retry-refused", help="Also try what was set aside.")
    ] = False,
    from_vhost: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also send what was spooled for this misspelt vhost.")
    ] = None,
) -> int:
    """Send what waits for the broker's vhost. Exits 0 only if the spool is then empty.

    Example: rabbit-setup spool drain spool/ --amqp-url amqp://app:secret@mq.example.com/media
    """
    from rabbit_setup._amqp.endpoint import Endpoint
    from rabbit_setup._library.publishing.publisher import Publisher

    spool, urls = _existing(folder), broker.urls()
    vhosts = {Endpoint(url).vhost for url in urls}
    if from_vhost is not None and not spool.change_vhost(from_vhost, Endpoint(urls[0]).vhost):
        say(f"No entry is for vhost {quoted(from_vhost)}.")
    for vhost in vhosts if retry_refused else ():
        spool.restore_set_aside(vhost)
    with Publisher(urls, spool=folder, **broker.connection_options()) as publisher:
        count = publisher.drain()
    depth = spool.depth()
    print(f"Sent {counted(count, 'message')}. {depth.waiting:,} waiting, {depth.set_aside:,} set aside.")
    if others := {entry.vhost for entry in spool.entries()} - vhosts:
        say(f"Some are for other vhosts ({listed(map(quoted, sorted(others)))}). Drain each with --vhost.")
        say("If one is misspelt, --from-vhost NAME sends its messages to this vhost.")
    if depth.set_aside:
        say("`spool list` says why they were refused. Cure that, and drain with --retry-refused.")
    is_empty = not (_report_damage(spool) or any(depth))
    return 0 if is_empty else EXIT_PARTLY_APPLIED if count else EXIT_FAILED


@command.command()
def discard(
    folder: Folder,
    entries: Annotated[list[int], typer.Argument(min=1, max=2**63 - 1, help="Numbers from `spool list`.")],
) -> None:
    """Delete entries that were set aside, for good.

    Example: rabbit-setup spool discard spool/ 17 18
    """
    _existing(folder).discard_set_aside(set(entries))
    print(f"Discarded {counted(len(set(entries)), 'message')}.")


@command.command()
def salvage(folder: Folder) -> None:
    """Put what can be read of a damaged spool back among the waiting messages.

    Example: rabbit-setup spool salvage spool/
    """
    from rabbit_setup._library.publishing.salvage import salvage

    _require_spool(folder)
    is_sound = True
    for kept, count in salvage(folder):
        is_sound = False
        print(f"Saved {counted(count, 'message')}. The damaged file is kept as {printable(str(kept))}.")
    if is_sound:
        print("Nothing is damaged.")
    else:
        say("Messages on destroyed pages are not counted. An open publisher or `spool drain` sends the rest.")


def _report_damage(spool: "Spool") -> list[str]:
    from rabbit_setup._library.publishing.spool_file import damaged_files

    names = [path.name for path in damaged_files(spool.folder)]
    if names:
        say(f"Not counted: the messages in {listed(map(printable, names))}. {printable(spool.file.cure)}")
    return names


def _require_spool(folder: Path) -> None:
    from rabbit_setup._library.publishing.spool_file import FILE_NAME, damaged_files

    if not ((folder / FILE_NAME).is_file() or damaged_files(folder)):
        raise RabbitSetupError(
            f"{printable(str(folder))} is no spool. Give the folder that holds {FILE_NAME}."
        )


def _existing(folder: Path) -> "Spool":
    from rabbit_setup._library.publishing.spool import Spool

    _require_spool(folder)
    return Spool(folder)


def _row(entry: "SpoolEntry") -> dict[str, Any]:
    message = entry.message
    return {
        "entry": entry.id,
        "published": datetime.fromtimestamp(message.properties.timestamp or 0, UTC).isoformat(),
        "vhost": entry.vhost,
        "exchange": message.destination,
        "routing_key": message.routing_key,
        "message_id": message.properties.message_id,
        "bytes": len(message.body),
        "refusal": entry.refusal.text if entry.refusal else None,
    }
