"""Every page of `--help` is readable, and its examples can be typed."""

import re
import shlex
import subprocess
import sys

import pytest
import typer

from rabbit_setup._cli import build_app
from rabbit_setup._cli.commands import COMMANDS
from rabbit_setup._model.plan import HAZARDS
from tests.support.project import command

ROOT = typer.main.get_command(build_app())


def paths(group, path=()):
    yield path
    for name, child in getattr(group, "commands", {}).items():
        yield from paths(child, (*path, name))


def resolve(words):
    """The command that a line names, and the words that are left for it."""
    found, words = ROOT, list(words)
    while words and getattr(found, "commands", None):
        found = found.commands[words.pop(0)]
    return found, words


@pytest.fixture
def page(monkeypatch):
    """The blocks of a page, by their first line."""
    monkeypatch.setenv("COLUMNS", "80")

    def blocks(*path):
        result = command(*path, "--help")
        assert result.code == 0
        return {block.splitlines()[0]: block.splitlines()[1:] for block in result.out.split("\n\n")}

    return blocks


def terms(lines):
    return [re.split("  +", line.strip())[0] for line in lines if re.match(r"  \S", line)]


@pytest.mark.parametrize("path", list(paths(ROOT)), ids=" ".join)
def test_a_page_has_each_flag_once_in_short_lists_and_examples_that_parse(page, path):
    blocks = page(*path)
    examples = [line for line in blocks.pop("Examples:") if not line.startswith("  #")]

    assert examples
    for line in (part for example in examples for part in example.split("&&")):
        program, *words = shlex.split(re.split(" [|<>] ", line)[0])
        assert (program, *words[: len(path)]) == ("rabbit-setup", *path)
        found, rest = resolve(words)
        found.make_context(line, rest)

    lists = [terms(lines) for lines in blocks.values()]
    shown = re.findall(r"--[\w-]+", " ".join(term for listed in lists for term in listed))
    options = [option for option in resolve(path)[0].params if not getattr(option, "hidden", False)]
    flags = [flag for option in options for flag in option.opts if flag.startswith("--")]
    assert sorted(shown) == sorted([*flags, "--help"])
    assert max(map(len, lists)) <= 12
    lines = [line for first, rest in blocks.items() for line in (first, *rest)]
    assert [line for line in lines if len(line) >= 80 or re.search(r"\[\[|<\w|\w-$", line)] == []


def test_the_first_page_gives_each_command_a_whole_sentence(page):
    text = "\n".join(line for lines in page().values() for line in lines)
    summaries = dict(re.findall(r"^  ([a-z]+)  +(.*)", re.sub("\n   +", " ", text), re.MULTILINE))

    assert tuple(summaries) == tuple(COMMANDS)
    assert [summary for summary in summaries.values() if not re.fullmatch(r"[^.]+\.", summary)] == []


@pytest.mark.parametrize("name", ["plan", "apply", "destroy"])
def test_the_hazards_follow_allow(page, name):
    assert sorted(terms(page(name)["Hazards, for --allow:"])) == sorted(HAZARDS)


def test_a_missing_subcommand_gets_the_choices():
    result = command("sandbox")

    assert result.code == 64
    assert "Choose one of up, down, status." in result.err


def test_an_ordinary_run_does_not_import_the_help(tmp_path):
    script = "import sys; from rabbit_setup._cli import run; run(sys.argv[1:]); print(*sys.modules)"

    def imports_help(*words):
        printed = subprocess.check_output([sys.executable, "-c", script, *words], text=True)
        return "rabbit_setup._cli.help" in printed.split()

    assert imports_help("init", "--help")
    assert not imports_help("init", tmp_path)
