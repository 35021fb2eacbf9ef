"""Graphs, annotations, SARIF and Markdown, in which any name stays text."""

import json
import re
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from rabbit_setup._sandbox.install import conda_prefix
from tests.support.commands import ROOT
from tests.support.project import command

NAMES = [
    'say "hi"',
    "a[b]{c}(d)",
    "a|b",
    "100%0A",
    "::error::x",
    "<b>&amp;",
    "end\\",
    "```",
    "_a_ *b* @c",
    "%%{x}%%",
    "[a](b)",
]
FILE = "a, b:c%.yml"
FIRST = ROOT / "examples/first.yml"


@pytest.fixture(autouse=True)
def awkward(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    queues = {
        name: {"type": "quorum", "bindings": [{"exchange": "amq.direct", "routing_key": name}]}
        for name in NAMES
    }
    (tmp_path / FILE).write_text(json.dumps({"vhosts": {NAMES[0]: {"queues": queues}}}, indent=1))
    (tmp_path / "empty.yml").touch()


def test_annotations_are_one_line_each():
    *lines, totals = command("lint", FILE, "--format", "github").out.splitlines()
    assert totals == f"0 errors, {len(NAMES)} warnings."
    for name, line in zip(NAMES, lines, strict=True):
        _, head, text = line.split("::", 2)
        properties = dict(pair.split("=") for pair in head.removeprefix("warning ").split(","))
        assert (unquote(properties["file"]), properties["title"]) == (FILE, "delivery-limit-drops")
        assert f'"{name}"' in unquote(text)


def test_sarif_has_rules_and_places_relative_to_the_checkout(tmp_path):
    result = command("lint", tmp_path / FILE, "--format", "sarif", "--strict")
    (run,) = result.json()["runs"]
    assert (result.code, result.json()["version"]) == (1, "2.1.0")
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["delivery-limit-drops"]
    for name, found in zip(NAMES, run["results"], strict=True):
        place = found["locations"][0]["physicalLocation"]
        assert place["artifactLocation"]["uri"] == "a%2C%20b%3Ac%25.yml"
        assert (
            json.dumps(name) in (tmp_path / FILE).read_text().splitlines()[place["region"]["startLine"] - 1]
        )
        # Python's format strings double their braces as SARIF does.
        assert name.replace("[a]", r"\[a\]") in found["message"]["text"].format()


@pytest.mark.server
def test_graphviz_draws_each_name_as_it_is():
    dot = conda_prefix("graphviz", "14") / "bin/dot"
    subprocess.run([dot, "-c"], check=True)
    source = command("graph", FILE, "--format", "dot").out
    drawn = subprocess.run([dot, "-Tsvg"], input=source.encode(), capture_output=True, check=True).stdout
    texts = [element.text for element in ElementTree.fromstring(drawn).iterfind(".//{*}text")]
    assert [texts.count(name) for name in NAMES] == [2] * len(NAMES)


def labels(mermaid):
    return [
        re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label.partition("<br/>")[0])
        for label in re.findall(r'^ +n\d+[\[{]+"(.*)"', mermaid, re.MULTILINE)
    ]


def test_mermaid_labels_hold_no_syntax():
    text = command("graph", FILE).out
    assert labels(text) == [*NAMES, "amq.direct"]
    assert all(re.fullmatch(r"([\w .,-]|#\d+;|<br/>)*", label) for label in re.findall(r'"(.*?)"', text))


def test_markdown_keeps_names_inside_code():
    text = command("plan", "empty.yml", "--against", FILE, "--format", "markdown").out
    blocks = MarkdownIt().parse(text)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    spans = " ".join(token.content for token in inline if token.type == "code_inline")
    fences = {block.info: block.content for block in blocks if block.type == "fence"}
    assert list(fences) == ["text", "mermaid", "diff"]
    assert all(name in spans and name in fences["diff"] for name in NAMES)


def test_ladders_are_folded_unless_asked():
    assert sorted(labels(command("graph", FIRST).out)) == ["audit", "thumbnails", "unroutable", "uploads"]
    near = labels(command("graph", FIRST, "--queue", "thumbnails", "--full").out)
    assert {"uploads", "thumbnails.retry.3.3s", "thumbnails.error"} <= set(near)
    assert "audit" not in near
    assert sorted(labels(command("graph", FIRST, "--queue", "audit").out)) == ["audit", "uploads"]
    assert command("graph", FIRST, "--queue", "audti").code == 64


@pytest.mark.parametrize(
    ("queues", "name_length", "warns"), [(500, 3, False), (501, 3, True), (250, 200, True)]
)
def test_a_graph_that_mermaid_would_not_draw_comes_with_a_warning(tmp_path, queues, name_length, warns):
    path, bound = tmp_path / "large.yml", {"bindings": [{"exchange": "x"}]}
    vhost = {
        "exchanges": {"x": {"type": "fanout"}},
        "queues": {f"q{number:0{name_length}}": bound for number in range(queues)},
    }
    path.write_text(json.dumps({"vhosts": {"v": vhost}}))
    result = command("graph", path)
    assert (result.code, result.out.count("-->"), "--format dot" in result.err) == (0, queues, warns)
    assert command("graph", path, "--format", "dot").err == ""
