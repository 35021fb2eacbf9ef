"""The `route` command."""

import math
from typing import Annotated

import typer

from rabbit_setup._model.errors import UsageError
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import TextOrJson, pairs, seconds
from rabbit_setup._terminal.output import print_json


def command(
    files: FileOptions,
    exchange: Annotated[
        str, typer.Option(metavar="NAME", help='Where it is published; "" is the default exchange.')
    ],
    routing_key: Annotated[str, typer.Option(metavar="KEY", help="Its routing key.")] = "",
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help='A header. 1 is a number and true a boolean; "1" is text.'),
    ] = None,
    delay: Annotated[str | None, typer.Option(metavar="DURATION", help="Its delay, such as 36h.")] = None,
    output_format: TextOrJson = "text",
    rabbitmq: Annotated[str | None, typer.Option(metavar="VERSION", help="The version to assume.")] = None,
) -> None:
    """Show where a message would go, and why, with no broker.

    Example: rabbit-setup route --exchange uploads --routing-key picture.new  # Follow a routing key

    Example: rabbit-setup route --exchange reports --header format=pdf  # Follow a header
    """
    from rabbit_setup._explain.route import locate, router_for, waits
    from rabbit_setup._explain.route_output import route_json, route_text
    from rabbit_setup._routing.messages import RoutedMessage

    headers = {name: _typed(text) for name, text in pairs(header, "--header").items()}
    router = router_for(files.load(), rabbitmq)
    trace = router.trace(RoutedMessage(locate(router, "exchange", exchange), routing_key, headers))
    queues = waits(router, trace.message, math.ceil(seconds(delay, "--delay"))) if delay else []
    if output_format == "json":
        print_json(route_json(router, trace, queues))
    else:
        print(route_text(router, trace, queues))


def _typed(text: str) -> object:
    """As the same text would be read among a binding's arguments."""
    from rabbit_setup._files.problems import BadValueError
    from rabbit_setup._files.scalars import untyped

    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1]
    try:
        return untyped(text)
    except BadValueError as error:
        raise UsageError(f"--header: {error.message} {error.help}") from None
