"""A new kind is a module and a schema entry: here both are added to a copy of the package."""

import json
import shutil

import pytest
import yaml

from rabbit_setup._kinds import KINDS
from tests.support.commands import ROOT
from tests.support.project import command_process

# The broker has no such thing, so a cap is stored as a policy.
MODULE = """
from rabbit_setup._kinds.base import Kind, Request
from rabbit_setup._model.resource import Key, Resource

class CapKind(Kind):
    name, section, endpoint, order = "cap", "caps", "policies", 85
    defaults = {"pattern": "^none$", "length": 1}
    pattern_fields = ("pattern",)

    def from_wire(self, connection, row):
        attributes = {"pattern": row["pattern"], "length": row["definition"]["max-length"]}
        return Resource(Key(connection, self.name, row["vhost"], row["name"]), attributes)

    def write(self, wanted, live):
        body = {"pattern": wanted["pattern"], "definition": {"max-length": wanted["length"]}}
        return [Request("PUT", self.path(wanted.key), body)]

CAP = CapKind()
"""
FIELDS = {"pattern": {"x-read": "text"}, "length": {"x-read": "integer", "minimum": 1}}


@pytest.fixture
def run(tmp_path):
    for folder in ("rabbit_setup", "schemas"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "rabbit_setup/_kinds/cap.py").write_text(MODULE)
    path = tmp_path / "schemas/topology.schema.json"
    schema = json.loads(path.read_text())
    entry = {"properties": FIELDS, "additionalProperties": False}
    schema["$defs"]["vhost"]["properties"]["caps"] = {"additionalProperties": entry}
    path.write_text(json.dumps(schema))
    return lambda *arguments: command_process(*arguments, cwd=tmp_path)


def write(path, vhost, **caps):
    path.write_text(json.dumps({"vhosts": {vhost: {"caps": caps}}}))
    return path


def test_the_order_of_creation():
    assert list(KINDS) == [
        *("vhost", "user", "global_parameter", "permission", "exchange", "topic_permission"),
        *("operator_policy", "policy", "queue", "binding", "parameter"),
    ]


def test_it_is_merged_linted_compared_and_converted(run, tmp_path):
    one = write(tmp_path / "one.yml", "v", a={"length": 5})
    two = write(tmp_path / "two.yml", "v", b={"pattern": "("})

    findings = json.loads(run("lint", one, two, "--format", "json").out)["diagnostics"]
    compared = run("plan", write(two, "v", a={"length": 6}), "--against", one).out
    definitions = json.loads(run("convert", one, "--to", "definitions").out)

    assert [finding["rule"] for finding in findings] == ["invalid-pattern"]
    assert '~ cap "a"' in compared
    assert definitions["caps"] == [{"vhost": "v", "name": "a", "pattern": "^none$", "length": 5}]


def test_it_is_saved_applied_and_exported(run, tmp_path, broker, vhost):
    path, url = write(tmp_path / "one.yml", vhost, a={"length": 5}), ("--url", broker.url)

    assert run("plan", path, "--out", "plan.json", *url).code == 0
    assert run("apply", "--plan", "plan.json", "--yes", *url).code == 0

    assert broker.get("policies", vhost, "a")["definition"] == {"max-length": 5}
    assert run("plan", path, "--detailed-exitcode", *url).code == 0
    exported = yaml.safe_load(run("export", "--vhost", vhost, *url).out)
    assert exported["vhosts"][vhost]["caps"] == {"a": {"length": 5}}
