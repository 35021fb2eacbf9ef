"""Export, from real brokers."""

import json

import pytest
import yaml

from rabbit_setup import Broker, load
from tests.support.project import command

FULL = dict.fromkeys(("configure", "write", "read"), ".*")
MEDIA = """
users:
  NAME-worker: {password: "${PASSWORD}", tags: [management]}
vhosts:
  NAME:
    default_queue_type: classic
    unroutable: true
    exchanges:
      uploads: {type: topic}
    queues:
      thumbnails:
        arguments: {x-message-ttl: 10m}
        retry: [1s, 5s]
        bindings: [{exchange: uploads, routing_key: [picture.*, video.*]}]
    parameters:
      federation-upstream:
        up:
          expires: 1h
          uri: "amqp://NAME-worker:${PASSWORD}@127.0.0.1:PORT/NAME"
    permissions:
      NAME-worker: {consume: [thumbnails], publish: [uploads]}
"""


def apply(broker, path, **variables):
    with Broker(broker.url) as ours:
        ours.apply(ours.plan(load(path, variables=variables)))


def changes(url, *paths, **variables):
    with Broker(url) as ours:
        return [change.address for change in ours.plan(load(*paths, variables=variables)).changes]


def login_url(broker, user):
    return f"http://{user}:pw@127.0.0.1:{broker.node.http_port}"


def test_an_export_reads_as_the_file_was_written_and_plans_empty(each_broker, vhost, write):
    text = MEDIA.replace("NAME", vhost).replace("PORT", str(each_broker.node.amqp_port))
    apply(each_broker, write("t.yml", text), PASSWORD="hunter2")

    result = command("export", "--url", each_broker.url, "--vhost", vhost)
    variables = [f"MQ_{vhost.upper()}_WORKER_PASSWORD", f"MQ_{vhost.upper()}_UP_URI_PASSWORD"]
    for variable in variables:
        text = text.replace("${PASSWORD}", f"${{{variable}}}", 1)
        assert f"  {variable}: the password" in result.err
    assert result.out.partition("rabbitmq:")[2] == ' "{}.{}"'.format(*each_broker.version) + text
    assert "hunter2" not in result.out + result.err

    path = write("export.yml", result.out)
    assert changes(each_broker.url, path) == []
    assert changes(each_broker.url, path, **dict.fromkeys(variables, "hunter2")) == []
    assert len(changes(each_broker.url, path, **dict.fromkeys(variables, "other"))) == 2

    with Broker(each_broker.url) as ours:
        assert ours.export(vhost=vhost) == result.out
        backup = ours.export(vhost=vhost, with_secrets=True)
    assert each_broker.get("users", f"{vhost}-worker")["password_hash"] in backup
    assert ":hunter2@" in backup
    assert changes(each_broker.url, write("backup.yml", backup)) == []


def test_what_the_broker_or_a_connection_owns_is_left_out(broker, vhost):
    broker.put("vhosts", vhost)
    broker.put("queues", vhost, "rabbit-setup.move.q", body={"durable": True})
    with broker.channel(vhost) as channel:
        for name, is_exclusive in (("", False), ("mine", True), ("kept", False)):
            queue = channel.queue_declare(name, durable=True, exclusive=is_exclusive).method.queue
            channel.queue_bind(queue, "amq.topic", "k")
        result = command("export", "--url", broker.url, "--vhost", vhost)
    queues = {"kept": {"bindings": [{"exchange": "amq.topic", "routing_key": "k"}]}}
    assert result.tree == {
        "rabbitmq": broker.release,
        "vhosts": {vhost: {"default_queue_type": "classic", "queues": queues}},
    }
    assert 'Left out for "guest"' in result.err


def test_retired_wait_queues_are_passed_by(broker, vhost, write):
    text = f"vhosts: {{{vhost}: {{queues: {{q: {{type: classic, retry: RETRY}}}}}}}}"
    apply(broker, write("t.yml", text.replace("RETRY", "[1h, 2h]")))
    for wait in ("q.retry.1.1h", "q.retry.2.2h"):
        broker.publish(vhost, "", wait, [b"waiting"])
    apply(broker, write("t.yml", text.replace("RETRY", "[3h]")))
    assert broker.ready(vhost, "q.retry.1.1h") == broker.ready(vhost, "q.retry.2.2h") == 1

    result = command("export", "--url", broker.url, "--vhost", vhost)
    assert result.tree["vhosts"][vhost] == {
        "default_queue_type": "classic",
        "queues": {"q": {"retry": ["3h"]}},
    }


def test_what_no_file_can_say_is_reported_in_the_file_too(broker, vhost, write):
    broker.put("vhosts", vhost)
    queues = {"..": {}, "text": {"x-quorum-target-group-size": "5"}, "fine": {}}
    broker.post(
        "definitions", vhost, body={"queues": [{"name": n, "arguments": a} for n, a in queues.items()]}
    )
    broker.post("bindings", vhost, "e", "amq.topic", "q", "text")
    broker.put("policies", vhost, "a\nb: c", body={"pattern": "^$", "definition": {"max-length": 1}})

    result = command("export", "--url", broker.url, "--vhost", vhost)
    assert result.tree["vhosts"][vhost] == {"default_queue_type": "classic", "queues": {"fine": {}}}
    for what in ('queue ".."', 'queue "text"', 'binding "amq.topic" -> "text"', 'policy "a\\nb: c"'):
        assert f"# The {what}" in result.out
        assert f"warning: The {what}" in result.err
    assert changes(broker.url, write("t.yml", result.out)) == []


@pytest.mark.parametrize(
    ("tag", "unseen"), [("management", "any vhost in which"), ("monitoring", "the inside of")]
)
def test_a_team_is_told_what_its_login_could_not_see(broker, vhost, write, tag, unseen):
    broker.put("vhosts", vhost)
    broker.put("users", vhost, body={"password": "pw", "tags": tag})
    broker.put("permissions", vhost, vhost, body=FULL)
    broker.put("queues", vhost, "q", body={"durable": True})

    result = command("export", "--url", login_url(broker, vhost))
    assert result.tree["vhosts"] == {vhost: {"default_queue_type": "classic", "queues": {"q": {}}}}
    for text in (result.out, result.err):
        assert (
            "could not see: users, global parameters, permissions, topic permissions, parameters, " + unseen
            in text
        )
    assert changes(login_url(broker, vhost), write("t.yml", result.out)) == []


def test_a_vhosts_file_does_not_declare_the_administrator_who_made_it(broker, vhost):
    broker.put("users", vhost, body={"password": "pw", "tags": "administrator"})
    broker.request("PUT", "vhosts", vhost, body={}, login=f"{vhost}:pw")

    own = command("export", "--url", login_url(broker, vhost), "--vhost", vhost)
    assert own.tree == {"rabbitmq": broker.release, "vhosts": {vhost: {"default_queue_type": "classic"}}}
    assert f'Left out for "{vhost}"' in own.err
    assert command("export", "--url", broker.url, "--vhost", vhost).tree["vhosts"][vhost]["permissions"] == {
        vhost: FULL
    }


def test_a_whole_broker_plans_empty_without_its_stock_account(own_broker, vhost, write):
    own_broker.put("vhosts", vhost)
    own_broker.put("users", vhost, body={"password": "pw", "tags": ""})
    tree = command("export", "--url", own_broker.url).tree
    assert vhost in tree["users"].keys() & tree["vhosts"].keys()
    assert "guest" not in tree["users"]
    assert "internal_cluster_id" not in tree.get("global_parameters", {})
    assert command("export", "--url", own_broker.url, "-o", "out/").code == 0
    assert changes(own_broker.url, "out") == []


def test_unmanaged_adds_up_with_the_files(broker, vhost, write):
    files = write(
        "t.yml",
        f"""connections: {{production: {{url: "${{URL}}"}}}}
vhosts:
  label:
    name: {vhost}
    default_queue_type: quorum
    ignore: {{queues: [tmp.*]}}
    queues: {{declared: {{type: classic}}}}
""",
    )
    overlay = write("overlay.yml", "vhosts: {label: {exchanges: {laid-over: {}}}}")
    with Broker(broker.url) as ours:
        ours.apply(ours.plan(load(files, overlays=[overlay])))
    export = (
        "export",
        "--unmanaged",
        files,
        "--overlay",
        overlay,
        "--var",
        f"URL={broker.url}",
        "--vhost",
        vhost,
    )
    assert "The files lack nothing that the broker has." in command(*export).err

    for queue in ("drift", "tmp.1"):
        broker.put("queues", vhost, queue, body={"durable": True, "arguments": {"x-queue-type": "classic"}})
    for queue in ("drift", "tmp.1", "declared"):
        broker.post("bindings", vhost, "e", "amq.topic", "q", queue, body={"routing_key": "#"})
    result = command(*export)
    drift = {"type": "classic", "bindings": [{"exchange": "amq.topic", "routing_key": "#"}]}
    assert result.tree == {"vhosts": {"label": {"queues": {"drift": drift}}}}
    assert "t.yml:7:" in result.err
    assert 'destination: {exchange: amq.topic, routing_key: "#"}' in result.err
    assert changes(broker.url, files, write("drift.yml", result.out)) == []
    assert "adds to t.yml and cannot replace it" in command(*export, "-o", files, "--overwrite").err


def test_a_topology_is_copied_from_3_13_to_4_2(start_broker, broker, vhost, write, objects_of):
    old = start_broker("shared", "3.13")
    text = MEDIA.replace("NAME", vhost).replace("PORT", str(broker.node.amqp_port))
    try:
        apply(old, write("t.yml", text), PASSWORD="hunter2")
        old.put("policies", vhost, "mirror", body={"pattern": "^legacy", "definition": {"ha-mode": "all"}})
        assert (
            command("export", "--url", old.url, "--vhost", vhost, "--with-secrets", "-o", "copy.yml").code
            == 0
        )
        old.delete("policies", vhost, "mirror")
        original = objects_of(old, vhost)
    finally:
        old.wipe(vhost)

    def errors(*options):
        found = json.loads(command("lint", "copy.yml", "--format", "json", *options).out)["diagnostics"]
        return [one["message"] for one in found if one["severity"] == "error"]

    assert errors() == []
    (error,) = errors("--rabbitmq", "4.2")
    assert "ha-mode" in error

    overlay = write("4.2.yml", f"vhosts: {{{vhost}: {{policies: {{mirror: null}}}}}}")
    assert command("apply", "copy.yml", "--overlay", overlay, "--url", broker.url, "--yes").code == 0
    # The two versions list a vhost differently.
    copy = objects_of(broker, vhost)
    if broker.version >= (4, 3):  # it adds a queue's type, and leaves out an exchange's `internal`
        for objects, section, key in ((copy, "queues", "type"), (original, "exchanges", "internal")):
            rows = ({k: v for k, v in json.loads(row).items() if k != key} for row in objects[section])
            objects[section] = sorted(json.dumps(row, sort_keys=True) for row in rows)
    assert copy | {"vhosts": None} == original | {"vhosts": None}


def test_wrong_use_says_the_cure(broker, unique):
    missing = command("export", "--url", broker.url, "--vhost", unique)
    assert (missing.code, missing.out, missing.err) == (
        1,
        "",
        f'error: The broker has no vhost "{unique}".\n',
    )
    path = command("export", "--url", broker.url, "out.yml")
    assert path.code == 64
    assert "use -o" in path.err


def test_retry_in_the_export_of_a_plain_vhost_is_said_to_give_a_classic_queue(project):
    project.write(queues={"old": {}}).apply()
    exported = yaml.safe_load(command("export", "--url", project.url, "--vhost", project.vhost).out)
    sections = exported["vhosts"][project.vhost]
    sections["queues"]["new"] = {"retry": ["1s"]}

    assert '"new" will be classic, by the vhost' in project.write(**sections).run("plan").err
