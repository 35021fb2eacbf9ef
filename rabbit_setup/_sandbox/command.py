"""`sandbox up|down|status`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._terminal.options import TextOrJson
from rabbit_setup._terminal.output import EXIT_FAILED, print_json, say

if TYPE_CHECKING:
    from rabbit_setup._sandbox.node import Node

command = typer.Typer(help="Run a throwaway RabbitMQ on this machine.\n\nExample: rabbit-setup sandbox up")


@command.command()
def up(
    rabbitmq: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The RabbitMQ version to install. Default: 4.2.")
    ] = None,
    nodes: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=7, help="Make a cluster of this many nodes, up to 7."),
    ] = None,
    server: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Run this installed rabbitmq-server instead.")
    ] = None,
    output_format: TextOrJson = "text",
) -> None:
    """Start the sandbox, installing RabbitMQ from conda-forge on first use.

    Example: rabbit-setup sandbox up --rabbitmq 3.13
    """
    from rabbit_setup._sandbox.sandbox import Sandbox

    _describe(Sandbox().up(rabbitmq, nodes=nodes, server=server, say=say), output_format)


@command.command()
def down() -> None:
    """Stop the sandbox and delete its data.

    Example: rabbit-setup sandbox down
    """
    from rabbit_setup._sandbox.sandbox import Sandbox

    print("The sandbox is stopped and its data deleted." if Sandbox().down() else "No sandbox is running.")


@command.command()
def status(output_format: TextOrJson = "text") -> int:
    """Show the sandbox's version and ports. Exits 1 if it is not running.

    Example: rabbit-setup sandbox status --format json
    """
    from rabbit_setup._sandbox.sandbox import Sandbox

    nodes = Sandbox().nodes()
    _describe(nodes, output_format)
    return 0 if any(node.is_running() for node in nodes) else EXIT_FAILED


def _describe(nodes: "list[Node]", output_format: str) -> None:
    from rabbit_setup._sandbox.node import HOST

    rows = [
        {
            "name": node.name,
            "running": node.is_running(),
            "rabbitmq": (node.overview() or {}).get("rabbitmq_version") if node.is_running() else None,
            "url": f"http://{HOST}:{node.http_port}",
            "amqp_url": f"amqp://{HOST}:{node.amqp_port}",
            "prometheus_url": f"http://{HOST}:{node.prometheus_port}/metrics",
        }
        for node in nodes
    ]
    running = any(row["running"] for row in rows)
    if output_format == "json":
        print_json({"running": running, "nodes": rows})
    elif not running:
        print("No sandbox is running. Start one with: rabbit-setup sandbox up")
    else:
        for row in rows:
            if not row["running"]:
                print(f"{row['name']} is stopped.")
                continue
            print(f"RabbitMQ {row['rabbitmq'] or '(not answering)'} is running as {row['name']}.")
            print(f"  Management page  {row['url']}\n  AMQP             {row['amqp_url']}")
        print("Log in with RabbitMQ's default account, guest. Stop it with: rabbit-setup sandbox down")
