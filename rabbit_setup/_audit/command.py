"""`audit`."""

from typing import Annotated, Literal

import typer

from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._terminal.output import EXIT_FAILED, print_json


def command(
    broker: BrokerOptions,
    vhost: Annotated[str | None, typer.Option(metavar="NAME", help="Only this vhost.")] = None,
    rabbitmq: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Also check that it is ready for this version.")
    ] = None,
    output_format: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--format", help="The form of the output.")
    ] = "text",
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> int:
    """Find lost messages, stuck queues and unused objects on a broker. It needs no files, and only reads.

    Example: rabbit-setup audit --url https://admin@mq.example.com --rabbitmq 4.2
    """
    from rabbit_setup._audit.output import audit_json, audit_markdown, audit_text
    from rabbit_setup._audit.run import audit
    from rabbit_setup._model.version import version_option

    target = version_option(rabbitmq)
    with broker.sessions() as sessions:
        (session,) = sessions.values()
        report = audit(session, vhost=vhost, target=target)
    if output_format == "json":
        print_json(audit_json(report))
    else:
        print((audit_text if output_format == "text" else audit_markdown)(report))
    return EXIT_FAILED if report.count("error") or (strict and report.count("warning")) else 0
