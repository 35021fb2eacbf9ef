"""`generate prometheus|keda`."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import pairs
from rabbit_setup._terminal.output import say

if TYPE_CHECKING:
    from rabbit_setup._model.topology import Declared

_LABEL_NAME = re.compile(r"(?!(?:vhost|queue)$)[A-Za-z_][A-Za-z0-9_]*")

command = typer.Typer(
    help="Write Prometheus alert rules or KEDA scalers from the files.\n\n"
    "Example: rabbit-setup generate prometheus"
)


@command.command()
def prometheus(
    files: FileOptions,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Only series with this label, such as the job."),
    ] = None,
    detailed: Annotated[
        bool, typer.Option("--detailed", help="Use the rabbitmq_detailed_* series of /metrics/detailed.")
    ] = False,
) -> None:
    """Print the alerts as rules over RabbitMQ's Prometheus plugin.

    Example: rabbit-setup generate prometheus --label job=rabbitmq > rabbitmq.rules.yml
    """
    from rabbit_setup._monitoring.prometheus import prometheus_rules

    labels = pairs(label, "--label")
    if faulty := [name for name in labels if not _LABEL_NAME.fullmatch(name)]:
        raise UsageError(f"--label takes a label's name other than vhost and queue, not {quoted(faulty[0])}.")
    rules, left_out = prometheus_rules(_one_cluster(files.load()), labels, detailed=detailed)
    for sentence in left_out:
        say(f"warning: No rule for {sentence} Use `rabbit-setup check` for it.")
    _print_yaml("prometheus", [rules], [f"No rule for {sentence}" for sentence in left_out])


@command.command()
def keda(
    files: FileOptions,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="The Kubernetes namespace.")] = None,
    deployment: Annotated[
        list[str] | None,
        typer.Option(metavar="QUEUE=NAME", help="A queue's Deployment. Default: vhost-queue."),
    ] = None,
    authentication: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A TriggerAuthentication that gives the management URL."),
    ] = None,
    # Command lines of 0.2 have it. These are now always counted.
    unacknowledged: Annotated[bool, typer.Option("--unacknowledged", hidden=True)] = False,
) -> None:
    """Print `workers` as KEDA ScaledObjects.

    Example: rabbit-setup generate keda --deployment thumbnails=thumbnailer > scaled-objects.yml
    """
    from rabbit_setup._model.workers import declared_budgets, declared_workers
    from rabbit_setup._monitoring.keda import scaled_objects

    whole = replace(files, connection=None, vhost=None).load()
    workers = declared_workers(_one_cluster(whole.narrowed(files.connection, files.vhost)))
    if not workers:
        raise RabbitSetupError("No queue has `workers`, so there is nothing to scale.")
    for budget in declared_budgets(whole).values():
        if budget.peak > budget.limit and workers.keys() & budget.users.keys():
            raise RabbitSetupError(
                f"KEDA scales each queue alone, and would overrun the budget {quoted(budget.name)}: "
                f"{budget.sum_text()}, above {budget.limit}. Lower a max."
            )
    deployments = pairs(deployment, "--deployment")
    _print_yaml("keda", scaled_objects(workers, deployments, namespace, authentication), [])


def _one_cluster(declared: "Declared") -> "Declared":
    if len(declared.connections) > 1:
        known = listed(map(quoted, declared.connections))
        raise UsageError(f"The files use several connections ({known}). Generate for each with --connection.")
    return declared


def _print_yaml(target: str, documents: list[dict[str, object]], remarks: list[str]) -> None:
    from rabbit_setup._monitoring.manifests import manifest_text

    origin = f"Written by `rabbit-setup generate {target}`. Edit the topology files instead."
    print(manifest_text(documents, [origin, *remarks]), end="")
