"""No output holds what a CI runner would obey, and what programs read is unchanged by that."""

import json
import re
import sys

import pytest
import yaml

from rabbit_setup._terminal.output import inert_output
from tests.support.project import command

NAMES = [
    "::error::a",
    " ::stop-commands::b",
    "c##[error]",
    "d ##vso[task.complete]",
    "###teamcity[e]",
    "f##vso",
]


def commands_in(text):
    lines = re.split("[\r\n]", text)
    return [
        line for line in lines if line.lstrip().startswith("::") or re.search(r"##(\[|vso|teamcity\[)", line)
    ]


@pytest.fixture
def output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    queue = {"bindings": [{"exchange": "e"}], "alerts": {"max_depth": 5}, "arguments": {"x-mesage-ttl": 1}}
    vhost = {"exchanges": {"e": {"type": "fanout"}}, "queues": dict.fromkeys(NAMES, queue)}
    (tmp_path / "rabbit-setup.yml").write_text(json.dumps({"vhosts": {NAMES[2]: vhost}}, indent=1))
    (tmp_path / "old.yml").write_text("vhosts: {v: }")
    (tmp_path / "::error::.json").write_text(json.dumps({"queues": [{"name": name} for name in NAMES]}))

    return lambda line: command(*line.split())


def test_both_streams_are_guarded_at_every_line(capsys):
    with inert_output():
        for stream in (sys.stdout, sys.stderr):
            print("a::b\n\t::warning::c\r\u00a0\ufe0f:::d ##[e]", file=stream)
    assert set(capsys.readouterr()) == {"a::b\n\t\\u003a:warning::c\r\u00a0\ufe0f\\u003a::d #\\u0023[e]\n"}


def test_annotations_are_the_only_commands_of_lint(output):
    lines = commands_in(output("lint --format github").out)
    assert len(lines) == len(NAMES)
    assert all(
        line.startswith("::warning file=rabbit-setup.yml,") and not commands_in(line[2:]) for line in lines
    )


def test_converted_files_read_back_the_same(output):
    converted, definitions = output("convert ::error::.json").out, output("convert --to definitions").out
    assert commands_in(converted + definitions) == []
    assert sorted(yaml.safe_load(converted)["vhosts"]["/"]["queues"]) == sorted(NAMES)
    assert sorted(queue["name"] for queue in json.loads(definitions)["queues"]) == sorted(NAMES)


@pytest.mark.parametrize(
    "line",
    [
        *(f"lint --format {form}" for form in ("text", "json", "sarif")),
        *(f"plan --against old.yml --format {form}" for form in ("text", "json", "markdown")),
        *(f"graph --format {form}" for form in ("mermaid", "dot")),
        *(
            "route --exchange e",
            "generate prometheus",
            "convert ::error::.json",
            "lint ##[missing]",
            "##vso[bogus]",
        ),
    ],
)
def test_no_command_prints_one(output, line):
    result = output(line)
    text = f"{result.out}\n{result.err}"
    assert commands_in(text) == []
    assert re.search("vso|missing", text)


def test_json_and_yaml_read_back_the_same(output):
    messages = " ".join(d["message"] for d in json.loads(output("lint --format json").out)["diagnostics"])
    rules = str(yaml.safe_load(output("generate prometheus").out))
    assert [name for name in NAMES if name not in messages or name not in rules] == []
