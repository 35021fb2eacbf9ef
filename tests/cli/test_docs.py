"""The examples in the manual work, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
import textwrap

import pytest
import typer

from rabbit_setup import lint, load
from rabbit_setup._cli import build_app
from tests.support.commands import ROOT
from tests.support.project import command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return list(map(textwrap.dedent, found))


def subcommand_and_rest(group, words):
    while getattr(group, "commands", None):
        group, words = group.commands[words[0]], words[1:]
    return group, words


def examples_in_help(group):
    for child in getattr(group, "commands", {}).values():
        assert "Example:" in child.help, child.name
        yield from re.findall(r"Example: (.*)", child.help)
        yield from examples_in_help(child)


def test_every_command_line_in_the_manual_and_in_help_parses():
    root = typer.main.get_command(build_app())
    shown = [
        block.replace("\\\n", " ") for page in PAGES for block in blocks(page, "(?:sh|console|shell|bash)")
    ]
    text = "\n".join([*shown, *examples_in_help(root)])
    lines = re.findall(r"(?:^|\$ |&& |\| )rabbit-setup ([a-z][^\n|<>&#]*)", text, re.MULTILINE)
    assert len(lines) > 50
    for line in lines:
        subcommand, words = subcommand_and_rest(root, shlex.split(line))
        subcommand.make_context(line, words)


# The page of lint rules is full of faults on purpose, and has tests of its own.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name != "lint.md"], ids=lambda page: page.name
)
def test_topologies_have_no_errors_and_python_compiles_and_links_resolve(page, tmp_path):
    for block in blocks(page, "yaml"):
        if re.search("^vhosts:", block, re.MULTILINE):
            (tmp_path / "example.yml").write_text(block)
            assert [
                str(found) for found in lint(load(tmp_path / "example.yml")) if found.severity == "error"
            ] == []
    for block in blocks(page, "python"):
        compile(block, page.name, "exec", flags=0x2000)  # top-level await
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_readme_and_the_library_example_run(broker, vhost, tmp_path):
    def localised(block):
        block = re.sub(r'"amqps?://[^"]*"', repr(broker.amqp_url(vhost)), block)
        return re.sub(r'"https://[^"]*"', repr(broker.url), block)

    def run(block):
        script = [sys.executable, "-c", localised(block)]
        return subprocess.run(
            script, cwd=tmp_path, capture_output=True, text=True, check=True, timeout=200
        ).stdout

    (tmp_path / "rabbit-setup").mkdir()
    (tmp_path / "rabbit-setup/media.yml").write_text(
        blocks(PAGES[0], "yaml")[0].replace("  media:", f"  {vhost}:")
    )

    assert f"queue/{vhost}/thumbnails" in run(blocks(ROOT / "docs/plan-and-apply.md", "python")[0])
    assert command("plan", tmp_path / "rabbit-setup", "--url", broker.url, "--detailed-exitcode").code == 0
    assert run(blocks(PAGES[0], "python")[0]) == "1 {'id': 42}\n"


def test_the_reference_is_the_schemas():
    printed = subprocess.run(
        [sys.executable, ROOT / "scripts/reference"], capture_output=True, text=True, check=True
    )

    assert printed.stdout == (ROOT / "docs/reference.md").read_text()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
