"""The `graph` command."""

from typing import Annotated, Literal

import typer

from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.output import say


def command(
    files: FileOptions,
    output_format: Annotated[
        Literal["mermaid", "dot"], typer.Option("--format", help="The form of the output.")
    ] = "mermaid",
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this queue and its neighbours.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Draw each retry queue and other generated object.")
    ] = False,
) -> None:
    """Draw the topology, with no broker.

    Example: rabbit-setup graph --queue thumbnails  # One queue and its neighbours, in Mermaid

    Example: rabbit-setup graph --vhost shop --format dot | dot -Tsvg > shop.svg  # A picture, by Graphviz
    """
    from rabbit_setup._explain.graph import graph_of
    from rabbit_setup._explain.graph_formats import MERMAID_CHARACTERS, MERMAID_EDGES, dot, mermaid
    from rabbit_setup._explain.route import locate, router_for

    router = router_for(files.load())
    centre = None if queue is None else router.resources[locate(router, "queue", queue)]
    graph = graph_of(router, full=full or bool(centre and centre.generated_by))
    if centre:
        ladder = [key for key in graph.nodes if (r := router.find(key)) and r.generated_by == centre.key]
        graph = graph.around([centre.key, *ladder])
    text = dot(graph) if output_format == "dot" else mermaid(graph)
    print(text)
    if output_format == "mermaid" and (len(graph.edges) > MERMAID_EDGES or len(text) > MERMAID_CHARACTERS):
        say("warning: Too large for Mermaid to draw. Narrow it with --vhost or --queue, or use --format dot.")
