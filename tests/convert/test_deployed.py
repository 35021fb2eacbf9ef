"""Definitions as deployments keep them: in wrappers and folders, and with placeholders."""

import base64
import json
from pathlib import Path

import pytest
import yaml

from rabbit_setup import Broker, TopologyError, load
from tests.support.project import command

ROWS = {"vhosts": [{"name": "v"}], "queues": [{"vhost": "v", "name": "q", "durable": False}]}
TREE = {"vhosts": {"v": {"queues": {"q": {"durable": False}}}}}
TEXT = json.dumps(ROWS, indent=1)
ENCODED = base64.encodebytes(TEXT.encode()).decode()


def manifest(kind, **body):
    copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"queues": [{"name": "old"}]})}
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "mq", "annotations": copy}, **body}


@pytest.mark.parametrize(
    "wrapper",
    [
        manifest("ConfigMap", data={"enabled_plugins": "[rabbitmq_management].", "definitions.json": TEXT}),
        manifest("ConfigMap", binaryData={"definitions.json": ENCODED}),
        manifest("Secret", data={"password": "aHVudGVyMmh1bnRlcjI=", "load_definition.json": ENCODED}),
        manifest("Secret", stringData={"load_definition.json": TEXT}),
        manifest("List", items=[manifest("ConfigMap", data={"definitions.json": TEXT})]),
        {"extraSecrets": {"load-definition": {"load_definition.json": TEXT}}, "replicaCount": 3},
        {"rabbitmq": {"definitions": ROWS}},
        {"services": {"mq": {"image": "rabbitmq"}}, "configs": {"definitions": {"content": TEXT}}},
    ],
)
def test_definitions_inside_another_file_convert(write, wrapper):
    result = command("convert", write("w.yml", yaml.dump(wrapper)))
    assert result.tree == TREE
    assert result.err == "" if "kind" in wrapper else "only the definitions inside" in result.err


def test_a_fault_inside_a_wrapper_is_placed_within_its_key(write):
    result = command(
        "convert", write("w.yml", yaml.dump(manifest("ConfigMap", data={"d.json": TEXT[:-1] + ",}"})))
    )
    assert (result.code, result.err.partition(" error")[0]) == (1, "w.yml[d.json]:14:2:")


@pytest.mark.parametrize(
    "content",
    [
        manifest("ConfigMap", data={"rabbitmq.conf": "a = b"}),
        {"rabbit_version": "4.2.5", "queues": []},
        {"queues": [{"vhost": "v", "nmae": "q"}]},
        {"queues": [{"vhost": "v", "name": ".."}]},
    ],
)
def test_converting_to_nothing_fails_and_writes_nothing(write, content):
    result = command("convert", write("d.json", content), "-o", "t.yml")
    assert (result.code, Path("t.yml").exists()) == (1, False)
    assert "no object to convert" in result.err


def test_a_folder_converts_as_a_broker_imports_it(broker, vhost, write):
    def rows(number):
        here = {"vhost": vhost, "name": "it"}
        return {
            "vhosts": [{"name": vhost}],
            "queues": [here | {"arguments": {"x-max-length": number}}],
            "policies": [here | {"pattern": "^it$", "definition": {"max-length": number}}],
        }

    limit = {"vhost": vhost, "component": "vhost-limits", "name": "limits", "value": {"max-queues": 9}}
    rights = {vhost: {"configure": "", "write": "^a", "read": "^b"}}
    user = {"name": vhost, "password": "hunter2", "administrator": True, "permissions": rights}
    Path("defs").mkdir()
    write("defs/package.json", {"name": "deploy"})
    for name, content in {"1": rows(1) | {"parameters": [limit]}, "2": rows(2) | {"users": [user]}}.items():
        write(f"defs/{name}.json", content)
        broker.post("definitions", body=content)

    result = command("convert", "defs", "--with-secrets")
    assert result.tree["users"][vhost]["tags"] == broker.get("users", vhost)["tags"] == ["administrator"]
    assert result.tree["vhosts"][vhost].keys() == {"limits", "queues", "policies", "permissions"}
    assert (result.err.count("declared differently"), result.err.count("package.json")) == (2, 1)
    with Broker(broker.url) as ours:
        assert ours.plan(load(write("t.yml", result.out))).changes == ()


def template(vhost, password):
    upstream = {"uri": f"amqp://u:{password}@old.example/{vhost}"}
    return {
        "users": [{"name": "admin", "password": password, "tags": ""}],
        "queues": [{"vhost": vhost, "name": f"{vhost}.orders"}],
        "topic_permissions": [
            {"vhost": vhost, "user": "admin", "exchange": "e", "write": "^{username}$", "read": "a{2}"}
        ],
        "parameters": [{"vhost": vhost, "component": "federation-upstream", "name": "u", "value": upstream}],
    }


@pytest.mark.parametrize(
    "form",
    ["${%s}", "$%s", "{{ %s }}", "{{%s}}", "{{ .Values.%s }}", "$(%s)", "<%%= @%s %%>", "#{%s}#"],
)
def test_placeholders_become_variables(write, form):
    path = write("d.json", template(form % "THE_VHOST", form % "THE_PASSWORD"))
    filled = load(write("filled.json", template("shop", "hunter2")))
    result = command("convert", path)
    assert result.tree["users"]["admin"]["password"] == "${THE_PASSWORD}"
    assert result.err.count("note: The placeholder") == len(result.err.splitlines()) == 2
    assert command("convert", path, "-o", "folder").code == 0
    for same in (path, write("t.yml", result.out), "folder"):
        assert load(same, variables={"THE_VHOST": "shop", "THE_PASSWORD": "hunter2"}) == filled
        with pytest.raises(TopologyError, match="THE_VHOST is not set"):
            load(same)


def test_placeholders_in_the_other_formats(write):
    queue = {
        "apiVersion": "rabbitmq.com/v1beta1",
        "kind": "Queue",
        "spec": {"name": "{{ name }}", "vhost": "v"},
    }
    for content in (queue, {"v": {"queues": {"${name}": {"durable": True}}}}):
        assert list(command("convert", write("d.yml", content)).tree["vhosts"]["v"]["queues"]) == ["${name}"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"queues": [{"vhost": "v", "name": "{{ name | lower }}"}]}', "{{ name | lower }}"),
        ('{"queues": [{"vhost": "v", "name": "q", "durable": {{ durable }} }]}', "{{ durable }}"),
        ('{"queues": [{"vhost": "v", "name": "q", "arguments": {"x-expires": ${TTL}}}]}', "${TTL}"),
        ('{"queues": [{% for q in queues %}]}', "{% for q in queues %}"),
        ("""{"users": [{"name": "u", "password": "{{ pw | default('hunter2') }}"}]}""", "{{ pw | default("),
    ],
)
def test_a_placeholder_that_no_variable_can_replace_is_an_error_that_names_it(write, text, named):
    for words in ("convert", "lint"):
        result = command(words, write("d.json.j2", text))
        assert result.code == 1
        assert f'placeholder "{named}' in result.out + result.err
        assert "hunter2" not in result.out + result.err


@pytest.mark.parametrize("password", ["${PW:-hunter2}", "a{{hunter2}}b", "$hunter2"])
def test_a_password_that_looks_like_a_placeholder_stays_secret(write, password):
    result = command("convert", write("d.json", {"users": [{"name": "u", "password": password}]}))
    assert result.tree["users"]["u"]["password"] == "${MQ_U_PASSWORD}"
    assert "hunter2" not in result.out + result.err


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ({"users": [{"name": "u", "password": "a", "password_hash": "abcd"}]}, "password_hash is kept"),
        (
            {"users": [{"name": "u", "password_hash": "abcd", "hashing_algorithm": "sha256"}]},
            "names no module",
        ),
        ({"exchanges": [{"vhost": "v", "name": "e"}]}, "it lacks type"),
        ({"permissions": [{"vhost": "v", "user": "u", "read": ".*"}]}, "it lacks configure, write"),
    ],
)
def test_what_an_import_would_not_take_is_reported(write, rows, words):
    result = command("convert", write("d.json", rows))
    assert (result.code, words in result.err) == (0, True)


@pytest.mark.parametrize(
    ("name", "written"),
    [("__NAME__", "${NAME}"), ("a__B__c", "a__B__c"), ("$SYS.broker", "$SYS.broker"), ("$${X}", "$${X}")],
)
def test_names_at_the_edge_of_being_a_placeholder(write, name, written):
    result = command("convert", write("d.json", {"queues": [{"vhost": "v", "name": name}]}))
    assert list(result.tree["vhosts"]["v"]["queues"]) == [written]


@pytest.mark.parametrize(
    ("written", "shown"),
    [('${passwords["app"]}', "${passwords["), ('a-{{ env "PW" | default "hunter2" }}', "{{ env ")],
)
def test_a_placeholder_whose_quotes_break_the_json_is_named(tmp_path, written, shown):
    path = tmp_path / "definitions.json"
    path.write_text('{"users": [{"name": "${USER}", "password": "' + written + '"}]}')
    result = command("convert", path)
    assert (result.code, f'the placeholder "{shown}…"' in result.err) == (1, True)
    assert "hunter2" not in result.err
