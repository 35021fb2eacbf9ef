"""`publish`."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._library.commands.options import AmqpOptions
from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.text import printable
from rabbit_setup._terminal.options import TextOrJson, pairs, seconds
from rabbit_setup._terminal.output import EXIT_PARTLY_APPLIED, print_json, say

if TYPE_CHECKING:
    from rabbit_setup._library.reports import Receipt


def command(
    broker: AmqpOptions,
    exchange: Annotated[str, typer.Option(metavar="NAME", help='The exchange; "" is the default one.')],
    body: Annotated[str | None, typer.Argument(help="The body. Default: standard input.")] = None,
    routing_key: Annotated[str, typer.Option(metavar="KEY", help="The routing key.")] = "",
    as_json: Annotated[
        bool, typer.Option("--json", help="Check that the body is JSON, and mark it so.")
    ] = False,
    lines: Annotated[bool, typer.Option("--lines", help="Send each line as a message.")] = False,
    envelope: Annotated[
        bool, typer.Option("--envelope", help="Wrap the JSON in an object with headers and body.")
    ] = False,
    header: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A header, as text.")] = None,
    message_type: Annotated[str | None, typer.Option("--type", metavar="NAME", help="The AMQP type.")] = None,
    message_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The message's id. Default: a random one.")
    ] = None,
    delay: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Deliver this much later. The exchange needs max_delay."),
    ] = None,
    spool: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep messages here if no broker takes them.")
    ] = None,
    output_format: TextOrJson = "text",
) -> int:
    """Publish a message, and wait until the broker confirms it.

    With --spool, a message that no broker takes is kept on disk, for `rabbit-setup spool drain` to send.

    Example: rabbit-setup publish --sandbox --vhost media --exchange uploads --routing-key picture.new
    --json '{"id": 42}'  # Send one JSON message

    Example: rabbit-setup publish --amqp-url amqp://app:secret@mq.example.com/media --exchange uploads
    --lines < events.txt  # Send each line of a file
    """
    from rabbit_setup._library.bodies import JSON, envelope_of
    from rabbit_setup._library.errors import PublishError
    from rabbit_setup._library.publishing.builder import MessageOptions
    from rabbit_setup._library.publishing.publisher import Publisher

    if lines and message_id:
        raise UsageError("--lines gives each message its own id, so it cannot have --message-id.")
    options = MessageOptions(headers=pairs(header, "--header"), type=message_type, message_id=message_id)
    if delay is not None:
        options["delay"] = seconds(delay, "--delay")
    if as_json:
        options["content_type"] = JSON
    urls = broker.urls(must_work_offline=spool is not None)
    bodies = _bodies(body, lines=lines, as_json=as_json or envelope, parsed=envelope)
    if not bodies:
        say("The input has no lines, so nothing is sent.")
    if envelope:
        bodies = [envelope_of(value, exchange, routing_key) for value in bodies]
    with Publisher(urls, spool=spool, **broker.connection_options()) as publisher:
        try:
            if lines:
                _report(publisher.publish_many(exchange, routing_key, bodies, **options), output_format)
            else:
                _report([publisher.publish(exchange, routing_key, bodies[0], **options)], output_format)
        except PublishError as error:
            if not any(error.receipts):
                raise
            _report(error.receipts, output_format)
            say(f"error: {error}")
            return EXIT_PARTLY_APPLIED
    return 0


def _bodies(argument: str | None, *, lines: bool, as_json: bool, parsed: bool) -> Sequence[object]:
    """All are checked before any is sent."""
    data = sys.stdin.buffer.read() if argument is None else os.fsencode(argument)
    if argument is None and not (lines or as_json):
        return [data]
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise RabbitSetupError(
            f"The input is not UTF-8 at byte {error.start + 1:,}. Save it as UTF-8."
        ) from None
    # Not splitlines: it also breaks at characters that JSON allows inside a string.
    pieces = text.replace("\r\n", "\n").replace("\r", "\n").split("\n") if lines else [text]
    bodies = []
    for number, piece in enumerate(pieces, 1):
        if piece.strip() or not lines:
            value = _parse(piece, number) if as_json else None
            bodies.append(value if parsed else piece)
    return bodies


def _parse(text: str, first_line: int) -> object:
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        problem = f"line {first_line + error.lineno - 1}, column {error.colno}: {error.msg}"
    except (ValueError, RecursionError) as error:
        problem = f"line {first_line}: {error}"
    raise RabbitSetupError(f"Nothing was sent. The body is not JSON at {problem}.")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _report(receipts: "Sequence[Receipt | None]", output_format: str) -> None:
    rows = [(r.status, r.message_id) if r else ("failed", None) for r in receipts]
    if output_format == "json":
        print_json({"messages": [{"status": status, "message_id": name} for status, name in rows]})
    else:
        for status, name in rows:
            print(f"{status} {printable(name)}" if name else status)
