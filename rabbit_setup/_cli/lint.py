"""`lint`."""

from typing import Annotated

import typer

from rabbit_setup._cli.files import FileOptions
from rabbit_setup._cli.options import TextOrJson, with_option_groups
from rabbit_setup._cli.output import EXIT_FAILED, print_json


@with_option_groups
def command(
    files: FileOptions,
    output_format: TextOrJson = "text",
    rabbitmq: Annotated[str | None, typer.Option(metavar="VERSION", help="The version to check for.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> int:
    """Check the files, with no broker and no secrets.

    Example: rabbit-setup lint rabbit-setup/ --rabbitmq 4.2 --strict
    """
    from rabbit_setup._api.files import version_option
    from rabbit_setup._lint import check
    from rabbit_setup._model.diagnostic import has_errors
    from rabbit_setup._render.diagnostics import diagnostic_json, diagnostics_text, totals

    version = version_option(rabbitmq)
    declared = files.read()
    if not has_errors(declared.diagnostics):
        declared = declared.narrowed(files.connection, files.vhost)
    findings = check(declared, version)
    if output_format == "json":
        print_json({"diagnostics": list(map(diagnostic_json, findings))})
    else:
        print(
            f"{diagnostics_text(findings, declared.sources)}\n\n{totals(findings)}"
            if findings
            else "No problems."
        )
    return EXIT_FAILED if has_errors(findings) or (strict and findings) else 0
