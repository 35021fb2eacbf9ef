"""The `lint` command."""

import json
from typing import Annotated, Literal

import typer

from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import ScopeFile
from rabbit_setup._terminal.output import EXIT_FAILED, print_json, print_workflow_commands


def command(
    files: FileOptions,
    output_format: Annotated[
        Literal["text", "json", "github", "gitlab", "sarif"],
        typer.Option("--format", help="The form of the output."),
    ] = "text",
    rabbitmq: Annotated[str | None, typer.Option(metavar="VERSION", help="The version to check for.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    scope: ScopeFile = None,
) -> int:
    """Check the files for mistakes. It needs no broker and no secrets.

    Example: rabbit-setup lint  # Check rabbit-setup.yml, or the folder rabbit-setup/

    Example: rabbit-setup lint rabbit-setup/ --rabbitmq 4.2 --strict --format github
    # In CI, with annotations on the pull request
    """
    from rabbit_setup._lint import check_within
    from rabbit_setup._lint.code_scanning import annotation, code_quality, sarif
    from rabbit_setup._lint.rules import all_rules
    from rabbit_setup._model.diagnostic import has_errors
    from rabbit_setup._model.version import version_option
    from rabbit_setup._scope.team_scope import allowance_of, load_scope
    from rabbit_setup._terminal.diagnostics import diagnostic_json, diagnostics_text, totals

    version = version_option(rabbitmq)
    limit = load_scope(scope)
    declared = files.read(allowance_of(limit))
    if not has_errors(declared.diagnostics):
        declared = declared.narrowed(files.connection, files.vhost)
    findings = check_within(declared, version, limit)
    if output_format == "json":
        print_json({"diagnostics": list(map(diagnostic_json, findings))})
    elif output_format == "sarif":
        from importlib import metadata

        summaries = {rule.id: rule.summary for rule in all_rules().values()}
        print(json.dumps(sarif(findings, summaries, metadata.version("rabbit-setup")), indent=2))
    elif output_format == "gitlab":
        print(json.dumps(code_quality(findings), indent=2))
    elif output_format == "github":
        print_workflow_commands(map(annotation, findings))
        print(totals(findings))
    else:
        print(
            f"{diagnostics_text(findings, declared.sources)}\n\n{totals(findings)}"
            if findings
            else "No problems."
        )
    return EXIT_FAILED if has_errors(findings) or (strict and findings) else 0
