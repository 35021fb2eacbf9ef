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
from rabbit_setup._cli.help import _HAZARDS
from tests.support.commands import ROOT
from tests.support.project import command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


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
    "page",
    [ROOT / "CONTRIBUTING.md", *(page for page in PAGES if page.name != "lint.md")],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_topologies_have_no_errors_and_python_compiles_and_links_resolve(page, tmp_path):
    for block in blocks(page, "yaml"):
        # A file with a name is one of several, and tests/manual runs them together.
        if re.search("^vhosts:", block, re.MULTILINE) and not re.match(r"# \S+\.yml\n", block):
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

    assert f"queue/{vhost}/thumbnails" in run(blocks(ROOT / "docs/guides/python.md", "python")[0])
    assert command("plan", tmp_path / "rabbit-setup", "--url", broker.url, "--detailed-exitcode").code == 0
    assert run(blocks(PAGES[0], "python")[0]) == "1 {'id': 42}\n"


def test_the_reference_names_each_form_of_a_key():
    keys = (ROOT / "docs/reference/keys.md").read_text()
    assert "| `error_queue` | boolean or text |" in keys
    assert "| `routing_key` | text or a list | One key, a list" in keys
    assert "| `routing_key` | text | Default: empty." in keys


def test_the_generated_reference_is_up_to_date():
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/reference", "--check"], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr


def test_every_hazard_is_explained():
    headings = re.findall(r"^### (.*)", (ROOT / "docs/concepts/hazards.md").read_text(), re.MULTILINE)

    assert sorted(headings) == sorted(_HAZARDS)


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    others = [page.relative_to(index.parent) for page in PAGES[1:] if page != index]

    assert [page for page in others if f"({page})" not in index.read_text()] == []
