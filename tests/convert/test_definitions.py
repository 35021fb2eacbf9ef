"""Definitions JSON: converted, and read directly by the other commands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from rabbit_setup import Broker, load
from tests.support.project import command

FIXTURES = Path(__file__).parent / "fixtures"
DEFINITIONS = FIXTURES / "definitions.json"


def test_the_conversion_is_the_committed_export_of_format_1():
    assert command("convert", DEFINITIONS).out == (FIXTURES / "export-1.yml").read_text(encoding="utf-8")
    assert len(load(FIXTURES / "export-1.yml")._declared.resources) == 16


def test_importing_and_applying_the_conversion_leave_equal_objects(broker, vhost, write, objects_of):
    text = DEFINITIONS.read_text(encoding="utf-8").replace('"shop', f'"{vhost}')
    path = write("definitions.json", text)
    broker.post("definitions", body=json.loads(text))
    imported = objects_of(broker, vhost)
    assert len(imported["bindings"]) == 5

    topology = load(write("secret.yml", command("convert", path, "--with-secrets").out))
    with Broker(broker.url) as ours:
        for same in (topology, load(path), load(write("plain.yml", command("convert", path).out))):
            assert ours.plan(same).changes == ()
        broker.wipe(vhost)
        ours.apply(ours.plan(topology))
    assert objects_of(broker, vhost) == imported


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({}, {}),
        ({"default_queue_type": "undefined", "description": "undefined", "limits": []}, {}),
        ({"metadata": {"default_queue_type": "undefined"}}, {}),
        (
            {"limits": {"max-queues": "5", "max-connections": 7.0}},
            {"limits": {"max-queues": 5, "max-connections": 7}},
        ),
        ({"metadata": None, "tags": "b, a"}, {"tags": ["a", "b"]}),
        (
            {"default_queue_type": "quorum", "metadata": {"tags": "a"}},
            {"tags": ["a"], "default_queue_type": "quorum"},
        ),
        ({"description": "beside", "metadata": {"description": "within"}}, {"description": "within"}),
    ],
)
def test_vhosts_as_each_version_writes_them(write, row, expected):
    result = command("convert", write("d.json", {"vhosts": [{"name": "v", **row}]}))
    assert (result.tree["vhosts"], result.err) == ({"v": expected}, "")


@pytest.mark.parametrize(("version", "algorithm"), [("3.0.4", "md5"), ("3.6.0", None)])
def test_an_old_hash_has_the_algorithm_of_its_time(write, version, algorithm):
    path = write(
        "d.json",
        {"rabbit_version": version, "users": [{"name": "u", "password_hash": "abcd", "tags": "a,b"}]},
    )
    user = command("convert", path, "--with-secrets").tree["users"]["u"]
    assert (user.get("hashing_algorithm"), user["tags"]) == (algorithm, ["a", "b"])


def test_a_file_of_one_vhost_goes_where_it_is_told(write):
    rows = {"queues": [{"name": "q", "arguments": []}]}
    unnamed = command("convert", write("a.json", rows))
    assert unnamed.tree["vhosts"] == {"/": {"queues": {"q": {}}}}
    assert "names no vhost" in unnamed.err

    named = write("b.json", {"original_vhost_name": "old", "limits": {"max-queues": 3}, **rows})
    expected = {"limits": {"max-queues": 3}, "queues": {"q": {}}}
    assert command("convert", named).tree["vhosts"] == {"old": expected}
    assert command("convert", named, "--vhost", "new").tree["vhosts"] == {"new": expected}


def test_vhost_narrows_a_file_of_a_cluster():
    assert list(command("convert", DEFINITIONS, "--vhost", "shop").tree["users"]) == ["shop-app"]
    wrong = command("convert", DEFINITIONS, "--vhost", "shp")
    assert (wrong.code, wrong.out) == (64, "")
    assert 'It has "shop"' in wrong.err


def test_secrets_become_variables(write):
    uris = [
        "amqp://u:hunter2@a.example/v",
        "amqp://u:hunter2/@@b.example",
        "amqp://c.example?password=hunter2",
        "amqp://",
    ]
    rows = {
        "users": [{"name": name, "password": "hunter2"} for name in ("a-b", "a_b", "é")],
        "parameters": [
            {"vhost": "v", "component": "federation-upstream", "name": "up", "value": {"uri": uris}}
        ],
        "global_parameters": [
            {"name": "hook", "value": {"api-key": "hunter2", "note": "at https://u:hunter2@d.example"}}
        ],
    }
    path = write("d.json", rows)
    result = command("convert", path)
    assert "hunter2" not in result.out + result.err
    assert len({user["password"] for user in result.tree["users"].values()}) == 3
    assert result.tree["vhosts"]["v"]["parameters"]["federation-upstream"]["up"]["uri"] == [
        "amqp://u:${MQ_V_UP_URI_1_PASSWORD}@a.example/v",
        "${MQ_V_UP_URI_2}",
        "amqp://c.example?password=${MQ_V_UP_URI_3_PASSWORD}",
        "amqp://",
    ]
    variables = {
        line.split(":")[0].strip(): "hunter2" for line in result.err.splitlines() if line.startswith("  MQ_")
    }
    assert load(write("t.yml", result.out), variables=variables | {"MQ_V_UP_URI_2": uris[1]}) == load(path)


FAULTY = """{
 "vhosts": [{"name": "v", "tracing": true, "metadata": {"protected_from_deletion": true}}],
 "global_parameters": [{"name": "internal_cluster_id", "value": "x"}],
 "queues": [
  {"vhost": "v", "name": "q", "durabel": false},
  {"vhost": "v", "name": "q", "durable": false},
  {"vhost": "v", "name": ".."},
  {"vhost": "v", "name": "amq.gen-1"},
  {"vhost": "v"},
  {"vhost": "v", "name": "typed", "type": "quorum"},
  {"vhost": "v", "name": "text", "arguments": {"x-message-ttl": "5"}}
 ],
 "bindings": [
  {"vhost": "v", "source": "amq.topic", "destination": "amq.gen-1", "destination_type": "queue"},
  {"vhost": "v", "source": "amq.topic", "destination": "gone", "destination_type": "queue"},
  {"vhost": "v", "source": "amq.topic", "destination": "lost", "destination_type": "exchange"}
 ],
 "streams": [1]
}"""


def test_whatever_is_not_carried_over_is_reported_with_its_line(write):
    result = command("convert", write("d.json", FAULTY))
    assert list(result.tree["vhosts"]["v"]["queues"]) == ["q", "text", "typed"]
    assert result.tree["vhosts"]["v"]["protected_from_deletion"] is True
    expected = {
        2: "tracing",
        3: "the broker's own",
        5: 'Did you mean "durable"',
        6: "declared differently at d.json:5",
        7: "cannot be part of a URL",
        8: "the broker's own",
        9: '"name" is missing',
        10: "the broker ignores it",
        11: '"x-message-ttl" another value or type',
        14: "the broker's own",
        15: 'queue "gone", which is not declared',
        16: 'exchange "lost", which is not declared',
        18: '"streams" is left out',
    }
    for line, (number, words) in zip(result.err.splitlines(), expected.items(), strict=True):
        assert line.startswith(f"d.json:{number}:")
        assert words in line


def findings(path):
    return json.loads(command("lint", path, "--format", "json").out)["diagnostics"]


def test_lint_names_a_binding_to_nothing_before_and_after_converting(write):
    path = write("d.json", FAULTY)
    for linted in (path, write("t.yml", command("convert", path).out)):
        errors = [found for found in findings(linted) if found["severity"] == "error"]
        for name, line in (("gone", 15), ("lost", 16)):
            lines = {found["line"] for found in errors if f'"{name}"' in found["message"]}
            assert lines == {line} if linted == path else lines


def test_lint_points_into_the_json(write):
    text = DEFINITIONS.read_text(encoding="utf-8").replace("x-weight", "x-mesage-ttl")
    (found,) = [d for d in findings(write("d.json", text)) if "x-mesage-ttl" in d["message"]]
    assert text.splitlines()[found["line"] - 1][found["column"] - 1 :].startswith('"x-mesage-ttl"')


def test_graph_takes_definitions():
    result = command("graph", DEFINITIONS)
    assert result.code == 0
    assert "billing" in result.out


def test_json_that_yaml_parsers_refuse_is_read(write):
    name = "🐇 \x7f\x85\u2028 ${x}"
    for ensure_ascii in (True, False):
        text = json.dumps({"queues": [{"vhost": "v", "name": name}]}, indent="\t", ensure_ascii=ensure_ascii)
        assert [queue.key.name for queue in load(write("d.json", text))._declared.of_kind("queue")] == [name]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"queues": [\n  {"name": "q"},\n]}', "trailing commas"),
        ('{"queues": [],\n "queues": []}', 'd.json:2:2: error: "queues" is already given'),
        ('{"queues": [\n{"name": "café"}]}'.encode("cp1252"), "d.json:2:14: error: This is not UTF-8"),
        ('{"queues": [{"name": "\\ud83d"}]}', "half of a \\u pair"),
        ('{"queues": ' + "[" * 65 + "]" * 65 + "}", "deeper than 64"),
        ('{"queues": ' + "[" * 200_000, "deeper than 64"),
        ("{}", "This is not definitions JSON"),
        ("\n", "The input is empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_says_why(write, content, expected):
    result = command("convert", write("d.json", content))
    assert (result.code, result.out) == (1, "")
    assert expected in result.err


def test_a_topology_in_json_is_still_a_topology(write):
    path = write("t.json", {"vhosts": {"v": {"queues": {"q": {"retry": ["1s"]}}}}})
    assert load(path) == load(write("t.yml", "vhosts: {v: {queues: {q: {retry: [1s]}}}}"))
    assert "load as they are" in command("convert", path).err


def test_loading_yaml_imports_no_converter():
    script = "import sys, rabbit_setup; rabbit_setup.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script, FIXTURES / "export-1.yml"], text=True
    ).split()
    assert "rabbit_setup._files" in modules
    assert "rabbit_setup._convert.input_formats" not in modules
