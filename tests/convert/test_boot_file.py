"""`convert --to definitions`."""

import json
from pathlib import Path

from rabbit_setup import Broker, load
from tests.support.project import command

DEFINITIONS = Path(__file__).parent / "fixtures" / "definitions.json"
TOPOLOGY = """
users:
  NAME: {password: "${PASSWORD}", tags: [administrator], limits: {max-channels: 9}}
vhosts:
  NAME:
    description: Café
    default_queue_type: classic
    limits: {max-queues: 9}
    exchanges:
      amq.fanout: {bindings: [{exchange: amq.topic}]}
    queues:
      q: {retry: [1s]}
    operator_policies:
      cap: {pattern: ^other, apply_to: queues, definition: {max-length: 5}}
    parameters:
      federation-upstream: {up: {uri: "amqp:///NAME"}}
    permissions:
      NAME: {consume: [q]}
    topic_permissions:
      NAME: {amq.topic: {write: ^a, read: ^b}}
"""


def test_each_version_imports_it_and_the_password_works(each_broker, vhost, write):
    path = write("t.yml", TOPOLOGY.replace("NAME", vhost))
    result = command("convert", path, "--to", "definitions", "--var", "PASSWORD=hunter2")
    assert (result.code, result.err) == (0, "")
    assert "hunter2" not in result.out
    assert command("convert", path, "--to", "definitions", "--var", "PASSWORD=hunter2") == result

    each_broker.post("definitions", body=json.loads(result.out))
    assert each_broker.request("GET", "whoami", login=f"{vhost}:hunter2")["name"] == vhost
    with Broker(each_broker.url) as ours:
        assert ours.plan(load(path, variables={"PASSWORD": "hunter2"})).changes == ()
    assert command("convert", write("d.json", result.out)).tree["vhosts"][vhost]["queues"] == {
        "q": {"retry": ["1s"]}
    }


def test_definitions_survive_both_directions(write):
    topology = write("t.yml", command("convert", DEFINITIONS, "--with-secrets").out)
    result = command("convert", topology, "--to", "definitions")
    assert load(write("d.json", result.out)) == load(DEFINITIONS)
    assert "No user is an administrator" in result.err


def test_what_would_keep_a_broker_from_booting_is_refused(write):
    text = """users: {u: {password: "${NOT_SET_ANYWHERE}"}}
vhosts:
  v:
    queues: {q: {bindings: [{exchange: missing}]}}
    permissions: {nobody: {read: .*}}
"""
    result = command("convert", write("t.yml", text), "--to", "definitions")
    assert (result.code, result.out) == (1, "")
    errors = sorted(line for line in result.err.splitlines() if ": error: " in line)
    for line, (number, name) in zip(
        errors, ((1, "NOT_SET_ANYWHERE"), (4, '"missing"'), (5, '"nobody"')), strict=True
    ):
        assert line.startswith(f"t.yml:{number}:")
        assert name in line


def test_a_password_in_clear_must_be_asked_for(write):
    path = write("t.yml", "vhosts: {v: {parameters: {shovel: {s: {src-uri: 'amqp://u:hunter2@a.example'}}}}}")
    refused = command("convert", path, "--to", "definitions")
    assert (refused.code, refused.out) == (1, "")
    assert "--with-secrets" in refused.err
    assert "hunter2" not in refused.err
    assert "hunter2" in command("convert", path, "--to", "definitions", "--with-secrets").out


def test_definitions_are_for_one_cluster(write):
    path = write("t.yml", "connections: {a: {}, b: {}}\nvhosts: {one: {connection: a}, two: {connection: b}}")
    assert "--connection" in command("convert", path, "--to", "definitions").err
    chosen = json.loads(command("convert", path, "--to", "definitions", "--connection", "b").out)
    assert [row["name"] for row in chosen["vhosts"]] == ["two"]
